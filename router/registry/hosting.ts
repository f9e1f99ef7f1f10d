import type { PublishedAddress, Store } from '../store/store.js';

type Listener = (host: string, tenant: string) => void;

/**
 * Which router hosts what, by the store. Whatever another router says for an endpoint is checked against this.
 * A router that has only lost its lease keeps what nobody else has claimed, since its traffic goes on.
 */
export class Hosting {
  readonly #store: Pick<Store, 'address' | 'addresses' | 'hosts' | 'watch' | 'refresh'>;
  /** By tenant and address. */
  readonly #owners = new Map<string, PublishedAddress>();
  /** By host, then by tenant. */
  readonly #hosted = new Map<string, Map<string, Set<PublishedAddress>>>();
  readonly #vanished = new Set<PublishedAddress>();
  readonly #listeners: Listener[] = [];
  #sweepIsDue = false;

  constructor(store: Pick<Store, 'address' | 'addresses' | 'hosts' | 'watch' | 'refresh'>) {
    this.#store = store;
    for (const address of store.addresses()) this.#add(address);
    store.watch((event) => {
      if (event.kind === 'address') this.#follow(event.tenant, event.ip);
      if (event.kind === 'host') this.#sweepSoon();
    });
  }

  addressesOf(host: string, tenant: string): PublishedAddress[] {
    return [...(this.#hosted.get(host)?.get(tenant) ?? [])];
  }

  hasTenant(host: string, tenant: string): boolean {
    return this.#hosted.get(host)?.has(tenant) ?? false;
  }

  /** A miss is checked against the store, which may not have told of a new endpoint yet. */
  async confirm(host: string, tenant: string, endpointId?: string): Promise<boolean> {
    const holds = (): boolean =>
      this.addressesOf(host, tenant).some((address) => (endpointId ?? address.endpointId) === address.endpointId);
    if (!holds()) await this.#store.refresh({ isOver: holds });
    return holds();
  }

  /** After the addresses that a host has in a tenant have changed. */
  onChange(listener: Listener): void {
    this.#listeners.push(listener);
  }

  /** For a router that is gone, and not just without a lease. Kubernetes tells of its addresses only after that. */
  forget(host: string): void {
    setImmediate(() => {
      for (const address of this.#vanished) if (address.host === host) this.#remove(address);
    });
  }

  #follow(tenant: string, ip: string): void {
    const [former, present] = [this.#owners.get(`${tenant}/${ip}`), this.#store.address(tenant, ip)];
    if (present) {
      if (former) this.#remove(former);
      this.#add(present);
    } else if (former) {
      this.#vanished.add(former);
      this.#sweepSoon();
    }
  }

  /** Not at once: when a lease ends, etcd tells of the addresses before the host. */
  #sweepSoon(): void {
    if (this.#sweepIsDue) return;
    this.#sweepIsDue = true;
    setImmediate(() => {
      this.#sweepIsDue = false;
      for (const address of this.#vanished) if (this.#store.hosts().has(address.host)) this.#remove(address);
    });
  }

  #add(address: PublishedAddress): void {
    const { host, tenant, ip } = address;
    const byTenant = this.#hosted.get(host) ?? new Map<string, Set<PublishedAddress>>();
    this.#hosted.set(host, byTenant.set(tenant, (byTenant.get(tenant) ?? new Set()).add(address)));
    this.#owners.set(`${tenant}/${ip}`, address);
    for (const listener of this.#listeners) listener(host, tenant);
  }

  #remove(address: PublishedAddress): void {
    const { host, tenant, ip } = address;
    const byTenant = this.#hosted.get(host);
    if (byTenant?.get(tenant)?.delete(address) && byTenant.get(tenant)?.size === 0) byTenant.delete(tenant);
    if (byTenant?.size === 0) this.#hosted.delete(host);
    this.#owners.delete(`${tenant}/${ip}`);
    this.#vanished.delete(address);
    for (const listener of this.#listeners) listener(host, tenant);
  }
}
