import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { VerbwayError } from '../../src/common/errors.js';
import { StoreCache } from './cache.js';
import type { PublishedAddress, StoreHealth } from './store.js';

const LEASE_CHECK_MS = 250;

/** A store that routers share, in which what each publishes lasts only while it renews a lease. */
export abstract class LeasedStore extends StoreCache {
  protected readonly closing = new AbortController();
  #health: StoreHealth = { reachable: false, detail: 'not connected yet' };
  #held = true;

  /** `where` names the store in messages. */
  constructor(
    protected readonly where: string,
    protected readonly log: Logger,
  ) {
    super();
  }

  health(): StoreHealth {
    return this.#health;
  }

  /** False from the moment when other routers may have given this one up. */
  protected abstract get holdsLease(): boolean;
  /** Until the next `renew`. */
  protected abstract get pauseMs(): number;
  protected abstract renew(): Promise<void>;
  /** Makes the store agree with what this router should have published. It never rejects. */
  protected abstract repair(): Promise<void>;
  /** For what a call to the store threw. Any code but `invalid` counts as an outage. */
  protected abstract explain(error: unknown): VerbwayError;

  /** Other hosts go on finding them through a restart. */
  protected addressesOn(host: string): PublishedAddress[] {
    return [...this.addresses()].filter((address) => address.host === host);
  }

  /** Renews the lease, and tells the watchers of its loss and return, until `closing`. */
  protected keepLease(): void {
    const timer = setInterval(() => this.#reportLease(), LEASE_CHECK_MS).unref();
    this.closing.signal.addEventListener('abort', () => clearInterval(timer));
    void this.#beat();
  }

  /** Runs calls to the store, and keeps the health in step with how they end. */
  protected async reaching<Result>(calls: () => Promise<Result>): Promise<Result> {
    try {
      const result = await calls();
      if (!this.#health.reachable) this.log.info(`connected to ${this.where}`);
      this.#health = { reachable: true };
      return result;
    } catch (error) {
      if (error instanceof VerbwayError) throw error;
      const failure = this.explain(error);
      if (failure.code === 'invalid') throw failure;
      if (this.#health.reachable && !this.closing.signal.aborted) this.log.warn(failure.message);
      this.#health = { reachable: false, detail: failure.message };
      throw failure;
    }
  }

  /** For a write that `repair` finishes if it fails. In an outage nobody waits for it. */
  protected bestEffort(write: Promise<void>): Promise<void> {
    const done = write.catch(() => {});
    return this.#health.reachable ? done : Promise.resolve();
  }

  async #beat(): Promise<void> {
    const { signal } = this.closing;
    for (;;) {
      await sleep(this.pauseMs, undefined, { signal, ref: false }).catch(() => {});
      if (signal.aborted) return;
      await this.reaching(() => this.renew()).catch(() => {});
      // Not awaited: a long queue of writes must not delay the next renewal.
      if (this.#health.reachable) void this.repair();
    }
  }

  #reportLease(): void {
    const held = this.holdsLease;
    if (held === this.#held) return;
    this.#held = held;
    if (held) this.log.info(`this router has a lease in ${this.where} again`);
    else this.log.warn(`this router has lost its lease in ${this.where}: new connections may not find it`);
    this.emit({ kind: 'lease', held });
  }
}
