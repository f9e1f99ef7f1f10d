import type { Logger } from 'pino';
import { addressInUse } from './cache.js';
import type { PublishedAddress } from './store.js';

/** The addresses that this router should have published in a shared store, and who stands in their way. */
export class Ownership {
  readonly #owned = new Map<string, PublishedAddress>();
  readonly #complaints = new Map<string, string>();
  readonly #keyOf: (address: PublishedAddress) => string;
  readonly #log: Pick<Logger, 'error'>;

  /** `keyOf` gives an address's name in the store. */
  constructor(keyOf: (address: PublishedAddress) => string, log: Pick<Logger, 'error'>) {
    this.#keyOf = keyOf;
    this.#log = log;
  }

  get owned(): ReadonlyMap<string, PublishedAddress> {
    return this.#owned;
  }

  own(addresses: readonly PublishedAddress[]): void {
    for (const address of addresses) this.#owned.set(this.#keyOf(address), address);
  }

  /** Leaves alone one that another endpoint has since claimed. Returns the keys of the rest. */
  disown(addresses: readonly PublishedAddress[]): string[] {
    const keys = addresses
      .filter((address) => this.#owned.get(this.#keyOf(address))?.endpointId === address.endpointId)
      .map((address) => this.#keyOf(address));
    for (const key of keys) {
      this.#owned.delete(key);
      this.#complaints.delete(key);
    }
    return keys;
  }

  /**
   * Who keeps `wanted` from being claimed, given what a living router has `published` there.
   * An address of this host's that is no longer owned only awaits its removal, so it is no rival.
   */
  rivalOf(wanted: PublishedAddress, published: PublishedAddress | undefined): PublishedAddress | undefined {
    if (published && published.host !== wanted.host) return published;
    const owner = this.#owned.get(this.#keyOf(wanted));
    return owner?.endpointId === wanted.endpointId ? undefined : owner;
  }

  /** Whether another router took an owned address while this one had no lease. The operator is told once. */
  isLost(address: PublishedAddress, published: PublishedAddress | undefined): boolean {
    const rival = this.rivalOf(address, published);
    const complaint = rival && `endpoint ${address.endpointId} lost its address: ${addressInUse(rival).message}`;
    this.complain(this.#keyOf(address), complaint);
    return rival !== undefined;
  }

  /** Logs a lasting fault when it begins or changes. No message means that it has ended. */
  complain(subject: string, message: string | undefined): void {
    if (message === undefined) {
      this.#complaints.delete(subject);
    } else if (this.#complaints.get(subject) !== message) {
      this.#complaints.set(subject, message);
      this.#log.error(message);
    }
  }
}
