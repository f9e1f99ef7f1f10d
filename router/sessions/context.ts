import { type Errno, Refusal } from '../protocol/refusal.js';
import type { Account } from './account.js';
import type { Amounts } from './resources.js';

/** Users come before what they use, so this is the order of teardown. */
const KINDS = ['QP', 'MW', 'AH', 'SRQ', 'XRCD', 'MR', 'CQ', 'PD'] as const;
export type Kind = (typeof KINDS)[number];

/** How many objects are torn down in one turn of the scheduler. */
const TEARDOWN_BATCH = 64;

/** What a context needs of its client. */
export interface Holder {
  readonly account: Account;
  readonly closed: boolean;
  newHandle(): number;
  nextTurn(): Promise<void>;
}

/** Something that a context owns. `Context.add` and `Context.destroy` do the accounting. */
export abstract class Owned {
  abstract readonly kind: Kind;
  readonly handle: number;
  /** How many objects depend on this one. */
  users = 0;

  constructor(holder: Holder) {
    this.handle = holder.newHandle();
  }

  abstract get charge(): Partial<Amounts>;

  get dependencies(): Owned[] {
    return [];
  }

  /** Makes it real in the data plane. */
  async activate(): Promise<void> {}

  /** Takes it out of the data plane, and may refuse. Skipped once the client's rings have closed. */
  async deactivate(): Promise<void> {}

  /** Gives back its numbers, once the data plane no longer knows it, or never did. */
  release(): void | Promise<void> {}
}

/** One `ibv_open_device`. */
export class Context {
  readonly handle: number;
  readonly #objects = new Map<number, Owned>();
  readonly #holder: Holder;

  constructor(
    holder: Holder,
    readonly device = 0,
  ) {
    this.#holder = holder;
    this.handle = holder.newHandle();
  }

  get<T extends Owned>(type: abstract new (...args: never[]) => T, handle: number, errno: Errno = 'EINVAL'): T {
    const object = this.#objects.get(handle);
    if (object instanceof type) return object;
    const message = `${type.name} ${handle} is destroyed or belongs to another context`;
    throw new Refusal(errno, 'bad_handle', message);
  }

  async add<T extends Owned>(object: T): Promise<T> {
    const { account } = this.#holder;
    account.take(object.charge);
    try {
      await object.activate();
    } catch (error) {
      await object.release();
      account.give(object.charge);
      throw error;
    }
    for (const dependency of object.dependencies) dependency.users++;
    this.#objects.set(object.handle, object);
    return object;
  }

  /** The kernel's errno for an unknown handle is ENOENT here, and EINVAL where the object is only used. */
  async destroy(type: abstract new (...args: never[]) => Owned, handle: number): Promise<void> {
    const object = this.get(type, handle, 'ENOENT');
    if (object.users > 0) {
      const message = `this ${object.kind} still has ${object.users} user(s); destroy those first`;
      throw new Refusal('EBUSY', 'object_in_use', message);
    }
    await this.#remove(object);
  }

  /** Destroys everything, a little at a time, so that other tenants' commands are served meanwhile. */
  async clear(): Promise<void> {
    const byKind = new Map<Kind, Owned[]>(KINDS.map((kind) => [kind, []]));
    for (const object of this.#objects.values()) byKind.get(object.kind)?.push(object);
    for (const objects of byKind.values()) {
      while (objects.length > 0) {
        const batch = objects.splice(-TEARDOWN_BATCH);
        const outcomes = await Promise.allSettled(batch.map((object) => this.#remove(object)));
        const failure = outcomes.find((outcome) => outcome.status === 'rejected');
        if (failure) throw failure.reason;
        if (objects.length > 0) await this.#holder.nextTurn();
      }
    }
  }

  async #remove(object: Owned): Promise<void> {
    if (!this.#holder.closed) await object.deactivate();
    this.#objects.delete(object.handle);
    for (const dependency of object.dependencies) dependency.users--;
    await object.release();
    this.#holder.account.give(object.charge);
  }
}
