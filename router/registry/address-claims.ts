import type { Logger } from 'pino';
import { isLoopback } from '../../src/common/addresses.js';
import { messageOf } from '../../src/common/errors.js';
import type { PublishedAddress, Store } from '../store/store.js';
import type { Endpoint } from './model.js';

const RECLAIM_BATCH = 32;

function publishedAddressesOf({ id, tenant, addresses, host, pod }: Endpoint): PublishedAddress[] {
  return addresses
    .filter((ip) => !isLoopback(ip))
    .map((ip) => ({ tenant, ip, endpointId: id, host, ...(pod && { pod }) }));
}

/** Publishes the addresses of this router's endpoints. The registry runs one change at a time. */
export class AddressClaims {
  readonly #store: Store;
  readonly #log: Logger;
  readonly #unclaimed = new Map<Endpoint, string>();

  constructor(store: Store, log: Logger) {
    this.#store = store;
    this.#log = log;
  }

  /** Endpoints that exist but that nobody can reach, with the reason. */
  get unclaimed(): ReadonlyMap<Endpoint, string> {
    return this.#unclaimed;
  }

  /** For a new endpoint, which is not made if this rejects. */
  async claim(endpoint: Endpoint): Promise<void> {
    const addresses = publishedAddressesOf(endpoint);
    if (addresses.length > 0) await this.#store.publish(addresses);
  }

  /** For endpoints that exist already. Those that cannot have their addresses now are left for `retry`. */
  async reclaim(endpoints: readonly Endpoint[]): Promise<void> {
    for (let start = 0; start < endpoints.length; start += RECLAIM_BATCH) {
      await Promise.all(endpoints.slice(start, start + RECLAIM_BATCH).map((endpoint) => this.#reclaim(endpoint)));
    }
  }

  /** Calls the store only for addresses that look free. */
  retry(): Promise<void> {
    const isFree = ({ tenant, ip, endpointId }: PublishedAddress): boolean =>
      (this.#store.address(tenant, ip)?.endpointId ?? endpointId) === endpointId;
    return this.reclaim([...this.#unclaimed.keys()].filter((endpoint) => publishedAddressesOf(endpoint).every(isFree)));
  }

  async withdraw(endpoint: Endpoint): Promise<void> {
    this.#unclaimed.delete(endpoint);
    const addresses = publishedAddressesOf(endpoint);
    if (addresses.length > 0) await this.#store.withdraw(addresses);
  }

  async #reclaim(endpoint: Endpoint): Promise<void> {
    try {
      // Otherwise every batch would wait out a timeout of its own.
      if (!this.#store.health().reachable) throw new Error(`the ${this.#store.kind} store does not answer`);
      await this.claim(endpoint);
      if (this.#unclaimed.delete(endpoint))
        this.#log.info({ endpoint: endpoint.id }, 'endpoint has its addresses again');
    } catch (error) {
      const reason = messageOf(error);
      if (!this.#unclaimed.has(endpoint))
        this.#log.error({ endpoint: endpoint.id, reason }, 'endpoint has lost its addresses');
      this.#unclaimed.set(endpoint, reason);
    }
  }
}
