import { isDeepStrictEqual } from 'node:util';
import { ipOfGid } from '../../src/common/addresses.js';
import type { Engine } from '../engine/addon.js';
import { type AddressVector, createAh, destroyAh } from '../protocol/commands/verbs.js';
import { Refusal } from '../protocol/refusal.js';
import { cuts, type Policy, partyOf } from '../registry/policy.js';
import { Owned } from '../sessions/context.js';
import type { Amounts } from '../sessions/resources.js';
import type { CommandTable } from '../sessions/table.js';
import type { AddressBook, Follower } from './address-book.js';
import { ProtectionDomain } from './memory.js';
import type { Path, Paths } from './paths.js';

const NOWHERE: Path = { address: { endpoint: 0n } };

function nowhere(error: unknown): Path {
  if (error instanceof Refusal) return NOWHERE;
  throw error;
}

/** Datagrams take the switch on every data plane. */
interface Routing {
  readonly book: AddressBook;
  readonly paths: Paths;
  readonly policy: Pick<Policy, 'followsPods' | 'objection'>;
  readonly engine: Pick<Engine, 'setAddressHandle' | 'removeAddressHandle'>;
  /** For a change that nobody waits for. */
  report(change: Promise<unknown>): void;
}

/** The permission to send datagrams to an address. As on hardware they go to whoever has it now, if policy allows. */
class AddressHandle extends Owned implements Follower {
  readonly kind = 'AH';
  readonly tenant: string;
  readonly ip: string;
  #isGone = false;
  #isStale = false;
  #isLookingUp = false;
  readonly #routing: Routing;
  readonly #pd: ProtectionDomain;
  readonly #vector: AddressVector;
  #path: Path;

  constructor(routing: Routing, pd: ProtectionDomain, vector: AddressVector, path: Path) {
    super(pd.client);
    this.#routing = routing;
    this.#pd = pd;
    this.#vector = vector;
    this.#path = path;
    this.tenant = pd.client.tenant;
    this.ip = ipOfGid(vector.dgid);
  }

  get charge(): Partial<Amounts> {
    return { ahs: 1 };
  }

  override get dependencies(): Owned[] {
    return [this.#pd];
  }

  /** A multicast group lies within its tenant. */
  get reaches(): string | undefined {
    return this.#path === NOWHERE ? undefined : (this.#path.target?.tenant ?? this.tenant);
  }

  override activate(): Promise<void> {
    this.#routing.book.add(this);
    return this.#setPath(this.#path);
  }

  cut(): void {
    if (this.#isLive) this.#routing.report(this.#setPath(NOWHERE));
  }

  review(): void {
    const { policy } = this.#routing;
    const { target } = this.#path;
    if (!policy.followsPods) return;
    if (target && cuts(policy.objection(partyOf(this.#pd.client.endpoint, target.sourceIp), target))) this.cut();
    else if (this.#path === NOWHERE) this.follow();
  }

  follow(): void {
    this.#isStale = true;
    if (!this.#isLookingUp) this.#routing.report(this.#lookUpAgain());
  }

  override deactivate(): Promise<void> {
    this.release();
    return this.#routing.engine.removeAddressHandle(this.#pd.client.rings, this.handle);
  }

  override release(): void {
    this.#isGone = true;
    this.#routing.book.delete(this);
  }

  get #isLive(): boolean {
    return !this.#isGone && !this.#pd.client.closed;
  }

  async #lookUpAgain(): Promise<void> {
    const { client } = this.#pd;
    this.#isLookingUp = true;
    try {
      while (this.#isStale && this.#isLive) {
        await client.nextTurn();
        this.#isStale = false;
        const path = await this.#routing.paths.find(client.endpoint, this.#vector, { cached: true }).catch(nowhere);
        if (this.#isLive && !isDeepStrictEqual(path.address, this.#path.address)) await this.#setPath(path);
      }
    } finally {
      this.#isLookingUp = false;
    }
  }

  #setPath(path: Path): Promise<void> {
    this.#path = path;
    return this.#routing.engine.setAddressHandle(this.#pd.client.rings, this.handle, this.#pd.handle, path.address);
  }
}

export function addAddressHandleCommands(table: CommandTable, routing: Routing): void {
  table.add(createAh, async (request, { client, context }) => {
    const pd = context.get(ProtectionDomain, request.pd);
    // One that is declared again follows its address as it did before, also to nowhere.
    const path = await (client.isReturning
      ? routing.paths.find(client.endpoint, request.attr, { cached: true, atOnce: true }).catch(nowhere)
      : routing.paths.find(client.endpoint, request.attr));
    return { ah: (await context.add(new AddressHandle(routing, pd, request.attr, path))).handle };
  });
  table.add(destroyAh, ({ ah }, { context }) => context.destroy(AddressHandle, ah));
}
