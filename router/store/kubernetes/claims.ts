import { isDeepStrictEqual } from 'node:util';
import { VerbwayError } from '../../../src/common/errors.js';
import type { ApiObject } from '../../../src/common/kubernetes/api.js';
import { SerialQueue } from '../../../src/common/serial-queue.js';
import { addressInUse } from '../cache.js';
import type { Ownership } from '../ownership.js';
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

/** The writes that make the API server agree with what this router owns. */
export class Claims {
  readonly #writes = new SerialQueue();

  constructor(
    private readonly addresses: Collection,
    private readonly routers: Collection,
    private readonly membership: Membership,
    private readonly ownership: Ownership,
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
      this.ownership.own(wanted);
    });
  }

  withdraw(unwanted: readonly PublishedAddress[]): Promise<void> {
    return this.#writes.run(() => {
      this.ownership.disown(unwanted);
      return this.#removeUnowned(unwanted.map(addressName));
    });
  }

  /** Makes no call when all is in order. */
  repair(): Promise<void> {
    return this.#writes.run(async () => {
      await this.#removeUnowned([...this.addresses.items.keys()]);
      for (const [name, address] of this.ownership.owned) {
        const present = this.addresses.items.get(name);
        if (this.ownership.isLost(address, this.#living(present))) continue;
        if (!present || !this.#isCurrent(present, address)) await this.#claim(address);
      }
    });
  }

  async #claim(address: PublishedAddress): Promise<void> {
    const name = addressName(address);
    const { record } = this.membership;
    if (!record) throw new Error('this router is not in the cluster at present');
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      // Nearly every address is free, or this endpoint's already, so the first attempt does not look.
      const known = this.addresses.items.get(name);
      const own = known && specOf(known).endpointId === address.endpointId ? known : undefined;
      const present = attempt === 0 ? own : await this.addresses.read(name);
      if (attempt === 0 && own && this.ownership.owned.has(name) && this.#isCurrent(own, address)) return;
      if (present) {
        if (present !== own) await this.routers.catchUpWith(routerName(specOf(present).host));
        const rival = this.ownership.rivalOf(address, this.#living(present));
        if (rival) throw addressInUse(rival);
      }
      if (present && specOf(present).host !== address.host) {
        // It is not this node's to change, and the garbage collector is about to remove it.
        await this.addresses.reach(present.metadata.resourceVersion);
        await this.addresses.until(() => this.addresses.items.get(name)?.metadata.uid !== present.metadata.uid);
        continue;
      }
      if (await this.addresses.write(name, present, address, { ownerReferences: ownedBy(record) })) return;
    }
    throw new VerbwayError('unavailable', `${address.ip} keeps changing hands in the Kubernetes API: try again`);
  }

  /** A departed router's address only awaits its removal. */
  #living(present: ApiObject | undefined): PublishedAddress | undefined {
    return present && this.routers.items.has(routerName(specOf(present).host)) ? specOf(present) : undefined;
  }

  #isCurrent(present: ApiObject, address: PublishedAddress): boolean {
    const { endpointId, host, pod } = specOf(present);
    const sameOwner = ownerUidOf(present) === this.membership.record?.metadata.uid;
    return (
      endpointId === address.endpointId && host === address.host && sameOwner && isDeepStrictEqual(pod, address.pod)
    );
  }

  async #removeUnowned(names: readonly string[]): Promise<void> {
    for (const name of names) {
      const present = this.addresses.items.get(name);
      if (present && specOf(present).host === this.membership.self.id && !this.ownership.owned.has(name))
        await this.addresses.remove(present);
    }
  }
}
