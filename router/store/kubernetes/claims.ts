import { VerbwayError } from '../../../src/common/errors.js';
import type { ApiObject } from '../../../src/common/kubernetes/api.js';
import { SerialQueue } from '../../../src/common/serial-queue.js';
import { addressInUse } from '../cache.js';
import type { PublishedAddress } from '../store.js';
import type { Collection } from './collection.js';
import type { Membership } from './membership.js';
import { addressName, ownedBy, routerName } from './resources.js';

const ATTEMPTS = 5;

/** The CRD's schema guarantees the shape. */
function specOf(object: ApiObject): PublishedAddress {
  return object.spec as PublishedAddress;
}

function ownerUidOf(object: ApiObject): string | undefined {
  return object.metadata.ownerReferences?.[0]?.uid;
}

/** The addresses that this router should have published, and the writes that make the API server agree. */
export class Claims {
  readonly #owned = new Map<string, PublishedAddress>();
  readonly #writes = new SerialQueue();

  constructor(
    private readonly addresses: Collection,
    private readonly routers: Collection,
    private readonly membership: Membership,
    private readonly hostId: string,
  ) {}

  /** Claims all or none. What a failure leaves behind is not owned, so `repair` removes it. */
  publish(wanted: readonly PublishedAddress[]): Promise<void> {
    return this.#writes.run(async () => {
      try {
        for (const address of wanted) await this.#claim(address);
      } catch (error) {
        if (error instanceof VerbwayError) await this.#removeUnowned(wanted.map(addressName));
        throw error;
      }
      for (const address of wanted) this.#owned.set(addressName(address), address);
    });
  }

  withdraw(unwanted: readonly PublishedAddress[]): Promise<void> {
    return this.#writes.run(() => {
      for (const address of unwanted) {
        const name = addressName(address);
        if (this.#owned.get(name)?.endpointId === address.endpointId) this.#owned.delete(name);
      }
      return this.#removeUnowned(unwanted.map(addressName));
    });
  }

  /** Makes no call when all is in order. Returns the conflicts over addresses that others took during an absence. */
  repair(): Promise<VerbwayError[]> {
    return this.#writes.run(async () => {
      await this.#removeUnowned([...this.addresses.items.keys()]);
      const conflicts: VerbwayError[] = [];
      for (const [name, address] of this.#owned) {
        const present = this.addresses.items.get(name);
        if (present && this.#isRival(specOf(present), address)) conflicts.push(addressInUse(specOf(present)));
        else if (!present || !this.#isCurrent(present, address)) await this.#claim(address);
      }
      return conflicts;
    });
  }

  async #claim(address: PublishedAddress): Promise<void> {
    const name = addressName(address);
    const { record } = this.membership;
    if (!record) throw new Error('this router is not in the cluster at present');
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      // Nearly every address is free, so the first attempt does not look.
      const present = attempt === 0 ? undefined : await this.addresses.read(name);
      if (present) {
        await this.routers.catchUp();
        if (this.#isRival(specOf(present), address)) throw addressInUse(specOf(present));
      }
      if (await this.addresses.write(name, present, address, { ownerReferences: ownedBy(record) })) return;
    }
    throw new VerbwayError('unavailable', `${address.ip} keeps changing hands in the Kubernetes API: try again`);
  }

  /** A departed router's address, or one that this router has given up, only awaits its removal. */
  #isRival(holder: PublishedAddress, wanted: PublishedAddress): boolean {
    if (holder.host !== this.hostId) return this.routers.items.has(routerName(holder.host));
    const owner = this.#owned.get(addressName(holder));
    return owner !== undefined && owner.endpointId !== wanted.endpointId;
  }

  #isCurrent(present: ApiObject, address: PublishedAddress): boolean {
    const { endpointId, host } = specOf(present);
    const sameOwner = ownerUidOf(present) === this.membership.record?.metadata.uid;
    return endpointId === address.endpointId && host === address.host && sameOwner;
  }

  async #removeUnowned(names: readonly string[]): Promise<void> {
    for (const name of names) {
      const present = this.addresses.items.get(name);
      if (present && specOf(present).host === this.hostId && !this.#owned.has(name))
        await this.addresses.remove(present);
    }
  }
}
