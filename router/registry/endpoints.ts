import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { messageOf, quote, VerbwayError } from '../../src/common/errors.js';
import { Groups } from '../../src/common/groups.js';
import { LIMITS } from '../../src/common/limits.js';
import type { PodIdentity } from '../../src/common/pod-identity.js';
import type { EndpointSpec, EndpointView } from '../../src/common/schemas.js';
import { rateLimitsOf } from '../../src/common/tenant.js';
import { validate } from '../../src/common/validate.js';
import { RecordFolder } from '../store/record-folder.js';
import type { AddressClaims } from './address-claims.js';
import { addressesOf, checkEndpointSpec, describeEndpoint, EndpointRecord } from './endpoint-spec.js';
import { KeptCaps } from './kept-caps.js';
import type { Endpoint, RegistryContext, Tenant } from './model.js';
import type { TenantTable } from './tenants.js';

export type EndpointIdentity = Pick<EndpointRecord, 'name' | 'shareKey' | 'persistent'> & { id?: string };

interface Entry {
  record: EndpointRecord;
  endpoint: EndpointView;
  suspended: boolean;
}

/**
 * This router's endpoints and their files. The registry runs one change at a time. While its tenant is missing, an
 * endpoint is suspended: it keeps its file, name and addresses, but only `kept` and `findKept` give it out.
 */
export class EndpointTable {
  readonly #context: RegistryContext;
  readonly #tenants: TenantTable;
  readonly #claims: AddressClaims;
  readonly #caps: KeptCaps;
  readonly #entries = new Map<string, Entry>();
  /** While one is being replaced, two have its name. */
  readonly #byName = new Groups<string | undefined, Entry>();
  readonly #byTenant = new Groups<string, Entry>();
  readonly #byShareKey = new Groups<string | undefined, Entry>();
  readonly #persistent: RecordFolder<EndpointRecord>;
  readonly #volatile: RecordFolder<EndpointRecord>;

  constructor(context: RegistryContext, tenants: TenantTable, claims: AddressClaims) {
    const { config, log } = context;
    const parse = (record: unknown): EndpointRecord => validate(EndpointRecord, record, 'record');
    this.#context = context;
    this.#tenants = tenants;
    this.#claims = claims;
    this.#caps = new KeptCaps(config.stateDir);
    this.#persistent = new RecordFolder(join(config.stateDir, 'endpoints'), { parse });
    this.#volatile = new RecordFolder(join(config.runDir, 'records/endpoints'), {
      parse,
      onVolatileDamage: (error) => log.warn(error.message),
    });
  }

  get size(): number {
    return this.#entries.size;
  }

  get(id: string): Endpoint | undefined {
    const entry = this.#entries.get(id);
    return entry?.suspended ? undefined : entry?.endpoint;
  }

  list(tenant?: string): Endpoint[] {
    return this.kept(tenant).filter(({ id }) => this.get(id));
  }

  find(idOrName: string): Endpoint | undefined {
    const kept = this.findKept(idOrName);
    return kept && this.get(kept.id);
  }

  kept(tenant?: string): Endpoint[] {
    return (tenant === undefined ? [...this.#entries.values()] : this.#byTenant.of(tenant)).map(
      ({ endpoint }) => endpoint,
    );
  }

  findKept(idOrName: string): Endpoint | undefined {
    return (this.#entries.get(idOrName) ?? this.#byName.of(idOrName)[0])?.endpoint;
  }

  require(idOrName: string, field?: string): Endpoint {
    this.refuseSuspended(idOrName, field);
    const endpoint = this.find(idOrName);
    if (endpoint) return endpoint;
    throw new VerbwayError('not-found', `this router has no endpoint ${quote(idOrName)}`, { field });
  }

  refuseSuspended(idOrName: string, field?: string): void {
    const kept = this.findKept(idOrName);
    if (!kept || this.get(kept.id)) return;
    const message = `endpoint ${idOrName} is suspended until tenant ${kept.tenant} is back: see "verbway state missing"`;
    throw new VerbwayError('conflict', message, { field });
  }

  specOf(endpoint: Endpoint): EndpointSpec {
    return this.#entryOf(endpoint).record.spec;
  }

  recordOf(endpoint: Endpoint): EndpointRecord {
    return this.#entryOf(endpoint).record;
  }

  /** The endpoint that a binding with this key shares, if there is one. */
  sharedBy(shareKey: string, spec: EndpointSpec): Endpoint | undefined {
    const addresses = addressesOf(spec);
    const shared = this.#byShareKey
      .of(shareKey)
      .find(
        ({ endpoint, suspended }) =>
          !suspended && endpoint.tenant === spec.tenant && addresses.every((ip) => endpoint.addresses.includes(ip)),
      )?.endpoint;
    if (!shared) return undefined;
    for (const field of ['deviceName', 'memory'] as const) {
      if (spec[field] === undefined || spec[field] === shared[field]) continue;
      const message = `${addresses[0]} belongs to endpoint ${shared.id}, whose ${field} is ${shared[field]}, not ${spec[field]}`;
      throw new VerbwayError('conflict', `${message}: ask for the same, or use another address or tenant`, { field });
    }
    return shared;
  }

  async restore(): Promise<void> {
    const { config, log, events } = this.#context;
    await this.#caps.load();
    const records = [...(await this.#persistent.load()).values(), ...(await this.#volatile.load()).values()];
    records.sort((a, b) => a.createdAt.localeCompare(b.createdAt));
    // A crash in the middle of `replace` leaves two records of one name.
    const latest = new Map(records.map((record) => [record.name, record]));
    for (const record of records) {
      if (record.name !== undefined && latest.get(record.name) !== record) {
        log.warn({ endpoint: record.id, spec: record.spec }, 'stored endpoint dropped: it had been replaced');
        await this.#folderOf(record).delete(record.id);
        continue;
      }
      const tenant = this.#tenants.get(record.spec.tenant);
      const endpoint = describeEndpoint(record, tenant, config);
      this.#add({ record, endpoint, suspended: !tenant });
      if (tenant) events.emit('endpoint-added', endpoint);
    }
    await this.#claims.takeOver(config.hostId, this.kept());
  }

  /** Takes a tenant's endpoints out of service, and keeps all that is stored of them. */
  suspend(tenant: string): void {
    for (const entry of this.#byTenant.of(tenant)) {
      if (entry.suspended) continue;
      entry.suspended = true;
      this.#context.events.emit('endpoint-removed', entry.endpoint);
    }
  }

  resume(tenant: Tenant): void {
    const { config, events } = this.#context;
    for (const entry of this.#byTenant.of(tenant.name)) {
      if (!entry.suspended) continue;
      // The data path is the tenant's choice.
      Object.assign(entry.endpoint, describeEndpoint(entry.record, tenant, config));
      entry.suspended = false;
      events.emit('endpoint-added', entry.endpoint);
    }
  }

  async create(spec: EndpointSpec, identity: EndpointIdentity): Promise<Endpoint> {
    const { config, events } = this.#context;
    const tenant = this.#tenants.require(spec.tenant, 'tenant');
    checkEndpointSpec(spec, tenant, config);
    if (this.size >= LIMITS.endpoints) {
      throw new VerbwayError('limit-reached', `this router already has ${LIMITS.endpoints} endpoints`);
    }
    const id = identity.id ?? `ep-${randomBytes(6).toString('hex')}`;
    if (this.#entries.has(id)) throw new VerbwayError('conflict', `there is already an endpoint ${id}`);
    const record = { ...identity, id, createdAt: new Date().toISOString(), spec: await this.#caps.restore(spec) };
    const endpoint = describeEndpoint(record, tenant, config);
    await this.#claims.claim(endpoint);
    try {
      await this.#folderOf(record).write(id, record);
      // The tenant may have been deleted or narrowed meanwhile.
      checkEndpointSpec(spec, this.#tenants.require(spec.tenant, 'tenant'), config);
    } catch (error) {
      await this.release(endpoint);
      throw error;
    }
    this.#add({ record, endpoint, suspended: false });
    events.emit('endpoint-added', endpoint);
    return endpoint;
  }

  /** The replacement gets a new id, so that connections to the old device never reach it. */
  async replace(present: Endpoint, spec: EndpointSpec): Promise<Endpoint> {
    const { config } = this.#context;
    checkEndpointSpec(spec, this.#tenants.require(spec.tenant, 'tenant'), config);
    await this.#claims.withdraw(present);
    let replacement: Endpoint;
    try {
      replacement = await this.create(spec, { name: present.name, persistent: true });
    } catch (error) {
      await this.#claims.reclaim([present]);
      throw error;
    }
    this.retire(present);
    await this.release(present);
    return replacement;
  }

  /** Changes what may change under running clients. */
  async amend(endpoint: Endpoint, { qos = {}, labels = {} }: Pick<EndpointSpec, 'qos' | 'labels'>): Promise<void> {
    rateLimitsOf(qos);
    const entry = this.#entryOf(endpoint);
    const record = { ...entry.record, spec: { ...entry.record.spec, qos, labels } };
    await this.#caps.keep(entry.record.spec, qos);
    await this.#folderOf(record).write(record.id, record);
    entry.record = record;
    Object.assign(entry.endpoint, { qos, labels });
    if (this.get(record.id)) this.#context.events.emit('endpoint-changed', endpoint);
  }

  /** It applies here at once, whatever becomes of the writes. */
  async identify(endpoint: Endpoint, pod: PodIdentity, applied: () => void): Promise<void> {
    const entry = this.#entryOf(endpoint);
    entry.record = { ...entry.record, spec: { ...entry.record.spec, pod } };
    entry.endpoint.pod = pod;
    applied();
    await Promise.all([this.#claims.reclaim([endpoint]), this.#folderOf(endpoint).write(endpoint.id, entry.record)]);
  }

  /** Changes its addresses here at once, whatever becomes of the write. The caller sees to the claims. */
  async revise(endpoint: Endpoint, record: EndpointRecord, applied: () => void): Promise<void> {
    const entry = this.#entryOf(endpoint);
    const { addresses, gidOrder, labels } = describeEndpoint(record, undefined, this.#context.config);
    entry.record = record;
    Object.assign(entry.endpoint, { addresses, gidOrder, labels });
    applied();
    await this.#folderOf(record).write(record.id, record);
  }

  /** Makes sure that the endpoint does not come back after a restart. */
  erase(endpoint: Endpoint): Promise<void> {
    return this.#folderOf(endpoint).delete(endpoint.id);
  }

  /** Takes the endpoint out of service at once. `release` must follow. */
  retire(endpoint: Endpoint): void {
    const entry = this.#entries.get(endpoint.id);
    if (!entry) return;
    this.#entries.delete(endpoint.id);
    this.#index('delete', entry);
    if (!entry.suspended) this.#context.events.emit('endpoint-removed', endpoint);
  }

  /** Frees the file and addresses of a retired endpoint. */
  async release(endpoint: Endpoint): Promise<void> {
    for (const outcome of await Promise.allSettled([this.erase(endpoint), this.#claims.withdraw(endpoint)])) {
      if (outcome.status === 'fulfilled') continue;
      this.#context.log.warn({ endpoint: endpoint.id, reason: messageOf(outcome.reason) }, 'clean-up is incomplete');
    }
  }

  #add(entry: Entry): void {
    this.#entries.set(entry.endpoint.id, entry);
    this.#index('add', entry);
  }

  #index(change: 'add' | 'delete', entry: Entry): void {
    const { name, tenant, shareKey } = entry.endpoint;
    this.#byName[change](name, entry);
    this.#byTenant[change](tenant, entry);
    this.#byShareKey[change](shareKey, entry);
  }

  #entryOf(endpoint: Endpoint): Entry {
    const entry = this.#entries.get(endpoint.id);
    if (!entry) throw new VerbwayError('not-found', `endpoint ${endpoint.id} has gone`);
    return entry;
  }

  #folderOf({ persistent }: Pick<Endpoint, 'persistent'>): RecordFolder<EndpointRecord> {
    return persistent ? this.#persistent : this.#volatile;
  }
}
