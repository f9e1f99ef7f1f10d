import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { Type } from 'typebox';
import { Name, Strict, TenantSpec } from '../../src/common/schemas.js';
import { SerialQueue } from '../../src/common/serial-queue.js';
import { validate } from '../../src/common/validate.js';
import { addressInUse, StoreCache, tenantChanged } from './cache.js';
import { RecordFolder } from './record-folder.js';
import type { ExpectedRevision, HostRecord, PublishedAddress, Store, StoredTenant, StoreHealth } from './store.js';

const TenantRecord = Strict({ spec: TenantSpec, revision: Type.String() });

/** The store of a router that stands alone: tenants on disk, addresses in memory. */
export class FileStore extends StoreCache implements Store {
  readonly kind = 'file';
  readonly #folder: RecordFolder<StoredTenant>;
  readonly #writes = new SerialQueue();

  constructor(stateDir: string) {
    super();
    this.#folder = new RecordFolder(join(stateDir, 'tenants'), {
      parse: (record) => validate(TenantRecord, record, 'record'),
    });
  }

  async open(self: HostRecord): Promise<void> {
    for (const [name, tenant] of await this.#folder.load()) this.cacheTenant(name, tenant);
    this.cacheHost(self.id, self);
  }

  close(): Promise<void> {
    return this.#writes.settled();
  }

  health(): StoreHealth {
    return { reachable: true };
  }

  putTenant(name: string, spec: TenantSpec, expected?: ExpectedRevision): Promise<StoredTenant> {
    return this.#writes.run(async () => {
      this.#checkRevision(validate(Name, name, 'name'), expected);
      // Random, so that a tenant that is deleted and made again never repeats a revision.
      const tenant = { spec, revision: randomBytes(8).toString('hex') };
      await this.#folder.write(name, tenant);
      this.cacheTenant(name, tenant);
      return tenant;
    });
  }

  deleteTenant(name: string, expected?: string): Promise<boolean> {
    return this.#writes.run(async () => {
      if (!this.tenants().has(name)) return false;
      this.#checkRevision(name, expected);
      await this.#folder.delete(name);
      this.cacheTenantDeletion(name);
      return true;
    });
  }

  async publish(addresses: readonly PublishedAddress[]): Promise<void> {
    for (const { tenant, ip, endpointId } of addresses) {
      const owner = this.address(tenant, ip);
      if (owner && owner.endpointId !== endpointId) throw addressInUse(owner);
    }
    for (const address of addresses) this.cacheAddress(address.tenant, address.ip, address);
  }

  async withdraw(addresses: readonly PublishedAddress[]): Promise<void> {
    for (const { tenant, ip, endpointId } of addresses) {
      if (this.address(tenant, ip)?.endpointId === endpointId) this.cacheAddress(tenant, ip, undefined);
    }
  }

  /** Nobody else writes, so the cache is never behind. */
  async refresh(): Promise<void> {}

  #checkRevision(name: string, expected: ExpectedRevision): void {
    if (expected !== undefined && expected !== (this.tenants().get(name)?.revision ?? null)) throw tenantChanged(name);
  }
}
