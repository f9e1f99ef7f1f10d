import { isDeepStrictEqual } from 'node:util';
import { VerbwayError } from '../../src/common/errors.js';
import { Groups } from '../../src/common/groups.js';
import type { HostRecord, PublishedAddress, StoredTenant, StoreEvent } from './store.js';

export function addressKey(tenant: string, ip: string): string {
  return `${tenant}/${ip}`;
}

export function addressInUse({ tenant, ip, endpointId, host }: PublishedAddress): VerbwayError {
  const message = `${ip} is already used in tenant ${tenant}, by endpoint ${endpointId} on ${host}`;
  return new VerbwayError('address-in-use', message, { field: 'addresses' });
}

export function tenantChanged(name: string): VerbwayError {
  return new VerbwayError('precondition-failed', `tenant ${name} has changed since it was read: read it and try again`);
}

/** Sets or deletes an entry, and says whether that changed anything. */
function update<Value>(map: Map<string, Value>, key: string, value: Value | undefined): boolean {
  if (value === undefined) return map.delete(key);
  if (isDeepStrictEqual(map.get(key), value)) return false;
  map.set(key, value);
  return true;
}

/** The reading half of a `Store`, which each implementation extends and keeps filled. */
export class StoreCache {
  readonly #tenants = new Map<string, StoredTenant>();
  readonly #addresses = new Map<string, PublishedAddress>();
  readonly #ipsOfTenants = new Groups<string, string>();
  readonly #hosts = new Map<string, HostRecord>();
  readonly #listeners = new Set<(event: StoreEvent) => void>();

  watch(listener: (event: StoreEvent) => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  tenants(): ReadonlyMap<string, StoredTenant> {
    return this.#tenants;
  }

  address(tenant: string, ip: string): PublishedAddress | undefined {
    return this.#addresses.get(addressKey(tenant, ip));
  }

  addresses(tenant?: string): Iterable<PublishedAddress> {
    if (tenant === undefined) return this.#addresses.values();
    return this.#ipsOfTenants.of(tenant).map((ip) => this.address(tenant, ip) as PublishedAddress);
  }

  hosts(): ReadonlyMap<string, HostRecord> {
    return this.#hosts;
  }

  protected cacheTenant(name: string, tenant: StoredTenant | undefined): void {
    if (update(this.#tenants, name, tenant)) this.emit({ kind: 'tenant', name });
  }

  /** For a deletion that was seen to happen. Routers then erase the tenant's endpoints, which mere absence never does. */
  protected cacheTenantDeletion(name: string): void {
    this.#tenants.delete(name);
    this.emit({ kind: 'tenant', name, deleted: true });
  }

  protected cacheAddress(tenant: string, ip: string, address: PublishedAddress | undefined): void {
    this.#ipsOfTenants[address ? 'add' : 'delete'](tenant, ip);
    if (update(this.#addresses, addressKey(tenant, ip), address)) this.emit({ kind: 'address', tenant, ip });
  }

  protected cacheHost(id: string, host: HostRecord | undefined): void {
    if (update(this.#hosts, id, host)) this.emit({ kind: 'host', id });
  }

  protected emit(event: StoreEvent): void {
    for (const listener of this.#listeners) listener(event);
  }
}
