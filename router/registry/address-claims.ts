import type { Logger } from 'pino';
import { isLoopback } from '../../src/common/addresses.js';
import { CONTAINER_LABEL } from '../../src/common/container-label.js';
import { hasCode, messageOf } from '../../src/common/errors.js';
import { addressInUse } from '../store/cache.js';
import type { PublishedAddress, Store } from '../store/store.js';
import type { Duplicates } from './duplicates.js';
import type { Endpoint } from './model.js';

const RECLAIM_BATCH = 32;

function publishedAddressesOf({ id, tenant, addresses, host, pod }: Endpoint): PublishedAddress[] {
  return addresses
    .filter((ip) => !isLoopback(ip))
    .map((ip) => ({ tenant, ip, endpointId: id, host, ...(pod && { pod }) }));
}

function namespaceKey({ id, shareKey }: Endpoint, { tenant, ip }: PublishedAddress): string {
  return `${tenant}/${ip}/${shareKey ?? id}`;
}

/** Publishes the addresses of this router's endpoints. The registry runs one change at a time. */
export class AddressClaims {
  readonly #store: Store;
  readonly #log: Logger;
  readonly #unclaimed = new Map<Endpoint, string>();
  readonly #duplicates: Duplicates;
  /** Containers' addresses, by `namespaceKey`. */
  readonly #inNamespaces = new Map<string, PublishedAddress>();

  constructor(store: Store, duplicates: Duplicates, log: Logger) {
    this.#duplicates = duplicates;
    this.#store = store;
    this.#log = log;
  }

  /** Endpoints that exist but that nobody can reach, with the reason. */
  get unclaimed(): ReadonlyMap<Endpoint, string> {
    return this.#unclaimed;
  }

  /** Whether `retry` may have something to do. */
  get isWaiting(): boolean {
    return this.#unclaimed.size > 0 || this.#duplicates.own.length > 0;
  }

  /** For a new endpoint, which is not made if this rejects. */
  async claim(endpoint: Endpoint): Promise<void> {
    const addresses = publishedAddressesOf(endpoint);
    if (CONTAINER_LABEL in endpoint.labels) await this.#claimForContainer(endpoint, addresses);
    else if (addresses.length > 0) await this.#store.publish(addresses);
  }

  /** For endpoints that exist already. Those that cannot have their addresses now are left for `retry`. */
  async reclaim(endpoints: readonly Endpoint[]): Promise<void> {
    for (let start = 0; start < endpoints.length; start += RECLAIM_BATCH) {
      await Promise.all(endpoints.slice(start, start + RECLAIM_BATCH).map((endpoint) => this.#reclaim(endpoint)));
    }
  }

  /** At the start: of the addresses that the last run left in the store, keeps only those of `endpoints`. */
  async takeOver(host: string, endpoints: readonly Endpoint[]): Promise<void> {
    const nameOf = ({ tenant, ip, endpointId }: PublishedAddress): string => `${tenant}/${ip}/${endpointId}`;
    const wanted = new Set(endpoints.flatMap(publishedAddressesOf).map(nameOf));
    const stale = [...this.#store.addresses()].filter(
      (address) => address.host === host && !wanted.has(nameOf(address)),
    );
    if (stale.length > 0) await this.#store.withdraw(stale);
    await this.reclaim(endpoints);
  }

  /** Calls the store only for addresses that look free. */
  async retry(): Promise<void> {
    const isFree = ({ tenant, ip, endpointId }: PublishedAddress): boolean =>
      (this.#store.address(tenant, ip)?.endpointId ?? endpointId) === endpointId;
    const mayClaim = (endpoint: Endpoint): boolean =>
      CONTAINER_LABEL in endpoint.labels || publishedAddressesOf(endpoint).every(isFree);
    await this.reclaim([...this.#unclaimed.keys()].filter(mayClaim));
    if (!this.#store.health().reachable) return;
    for (const address of this.#duplicates.own.filter(isFree)) await this.#publishUnlessTaken(address).catch(() => {});
  }

  async withdraw(endpoint: Endpoint): Promise<void> {
    this.#unclaimed.delete(endpoint);
    const addresses = publishedAddressesOf(endpoint);
    for (const address of addresses) {
      this.#duplicates.setOwn(address, false);
      const key = namespaceKey(endpoint, address);
      if (this.#inNamespaces.get(key)?.endpointId === endpoint.id) this.#inNamespaces.delete(key);
    }
    if (addresses.length > 0) await this.#store.withdraw(addresses);
  }

  /** A container starts whoever has its address. */
  async #claimForContainer(endpoint: Endpoint, addresses: PublishedAddress[]): Promise<void> {
    for (const address of addresses) {
      // Unless that is its own network namespace, whose endpoint the hook then shares.
      const neighbour = this.#inNamespaces.get(namespaceKey(endpoint, address));
      if (neighbour && neighbour.endpointId !== endpoint.id) throw addressInUse(neighbour);
    }
    const fresh = addresses.filter((address) => !this.#inNamespaces.has(namespaceKey(endpoint, address)));
    try {
      for (const address of addresses) await this.#publishUnlessTaken(address);
    } catch (error) {
      await this.withdraw({ ...endpoint, addresses: fresh.map(({ ip }) => ip) });
      throw error;
    }
    for (const address of addresses) this.#inNamespaces.set(namespaceKey(endpoint, address), address);
  }

  async #publishUnlessTaken(address: PublishedAddress): Promise<void> {
    try {
      await this.#store.publish([address]);
      this.#duplicates.setOwn(address, false);
    } catch (error) {
      if (!hasCode(error, 'address-in-use')) throw error;
      this.#duplicates.setOwn(address, true);
    }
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
