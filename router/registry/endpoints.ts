import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { isLoopback } from '../../src/common/addresses.js';
import { hasCode, messageOf, quote, VerbwayError } from '../../src/common/errors.js';
import { LIMITS } from '../../src/common/limits.js';
import type { EndpointSpec, EndpointView } from '../../src/common/schemas.js';
import { rateLimitsOf } from '../../src/common/tenant.js';
import { validate } from '../../src/common/validate.js';
import { RecordFolder } from '../store/record-folder.js';
import type { PublishedAddress } from '../store/store.js';
import { addressesOf, checkEndpointSpec, describeEndpoint, EndpointRecord } from './endpoint-spec.js';
import type { Endpoint, RegistryContext } from './model.js';
import type { TenantTable } from './tenants.js';

const REPUBLISH_BATCH = 32;

export type EndpointIdentity = Pick<EndpointRecord, 'name' | 'shareKey' | 'persistent'>;

interface Entry {
  record: EndpointRecord;
  endpoint: EndpointView;
}

function publishedAddressesOf({ id, tenant, addresses, host }: Endpoint): PublishedAddress[] {
  return addresses.filter((ip) => !isLoopback(ip)).map((ip) => ({ tenant, ip, endpointId: id, host }));
}

/** This router's endpoints, their files and their published addresses. The registry runs one change at a time. */
export class EndpointTable {
  readonly #context: RegistryContext;
  readonly #tenants: TenantTable;
  readonly #entries = new Map<string, Entry>();
  readonly #persistent: RecordFolder<EndpointRecord>;
  readonly #volatile: RecordFolder<EndpointRecord>;

  constructor(context: RegistryContext, tenants: TenantTable) {
    const { config, log } = context;
    const parse = (record: unknown): EndpointRecord => validate(EndpointRecord, record, 'record');
    this.#context = context;
    this.#tenants = tenants;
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
    return this.#entries.get(id)?.endpoint;
  }

  list(): Endpoint[] {
    return Array.from(this.#entries.values(), (entry) => entry.endpoint);
  }

  find(idOrName: string): Endpoint | undefined {
    return this.get(idOrName) ?? this.list().find((endpoint) => endpoint.name === idOrName);
  }

  require(idOrName: string, field?: string): Endpoint {
    const endpoint = this.find(idOrName);
    if (endpoint) return endpoint;
    throw new VerbwayError('not-found', `this router has no endpoint ${quote(idOrName)}`, { field });
  }

  specOf(endpoint: Endpoint): EndpointSpec {
    return this.#entryOf(endpoint).record.spec;
  }

  /** The endpoint that a binding with this key shares, if there is one. */
  sharedBy(shareKey: string, spec: EndpointSpec): Endpoint | undefined {
    const addresses = addressesOf(spec);
    const shared = this.list().find(
      (endpoint) =>
        endpoint.shareKey === shareKey &&
        endpoint.tenant === spec.tenant &&
        addresses.every((ip) => endpoint.addresses.includes(ip)),
    );
    if (!shared) return undefined;
    for (const field of ['deviceName', 'memory'] as const) {
      if (spec[field] === undefined || spec[field] === shared[field]) continue;
      const message = `${addresses[0]} belongs to endpoint ${shared.id}, whose ${field} is ${shared[field]}, not ${spec[field]}`;
      throw new VerbwayError('conflict', `${message}: ask for the same, or use another address or tenant`, { field });
    }
    return shared;
  }

  async restore(): Promise<void> {
    const { config, store, log, events } = this.#context;
    const records = [...(await this.#persistent.load()).values(), ...(await this.#volatile.load()).values()];
    for (const record of records.sort((a, b) => a.createdAt.localeCompare(b.createdAt))) {
      const tenant = this.#tenants.get(record.spec.tenant);
      // A crash in the middle of `replace` leaves two records of one name.
      const replaced = record.name !== undefined && records.findLast(({ name }) => name === record.name) !== record;
      if (tenant && !replaced) {
        const endpoint = describeEndpoint(record, tenant, config);
        this.#entries.set(record.id, { record, endpoint });
        events.emit('endpoint-added', endpoint);
      } else if (replaced || !store.tenants().has(record.spec.tenant)) {
        log.warn(
          { endpoint: record.id, spec: record.spec },
          'stored endpoint dropped: replaced, or its tenant has gone',
        );
        await this.#folderOf(record).delete(record.id);
      }
    }
    const restored = this.list();
    while (restored.length > 0) {
      await Promise.all(restored.splice(0, REPUBLISH_BATCH).map((endpoint) => this.#republish(endpoint)));
    }
  }

  async create(spec: EndpointSpec, identity: EndpointIdentity): Promise<Endpoint> {
    const { config, store, events } = this.#context;
    const tenant = this.#tenants.require(spec.tenant, 'tenant');
    checkEndpointSpec(spec, tenant, config);
    if (this.size >= LIMITS.endpoints) {
      throw new VerbwayError('limit-reached', `this router already has ${LIMITS.endpoints} endpoints`);
    }
    const id = `ep-${randomBytes(6).toString('hex')}`;
    const record = { id, ...identity, createdAt: new Date().toISOString(), spec };
    const endpoint = describeEndpoint(record, tenant, config);
    const addresses = publishedAddressesOf(endpoint);
    if (addresses.length > 0) await store.publish(addresses);
    try {
      await this.#folderOf(record).write(id, record);
      // The tenant may have been deleted or narrowed meanwhile.
      checkEndpointSpec(spec, this.#tenants.require(spec.tenant, 'tenant'), config);
    } catch (error) {
      await this.release(endpoint);
      throw error;
    }
    this.#entries.set(id, { record, endpoint });
    events.emit('endpoint-added', endpoint);
    return endpoint;
  }

  /** The replacement gets a new id, so that connections to the old device never reach it. */
  async replace(present: Endpoint, spec: EndpointSpec): Promise<Endpoint> {
    const { config, store } = this.#context;
    checkEndpointSpec(spec, this.#tenants.require(spec.tenant, 'tenant'), config);
    await store.withdraw(publishedAddressesOf(present));
    let replacement: Endpoint;
    try {
      replacement = await this.create(spec, { name: present.name, persistent: true });
    } catch (error) {
      await this.#republish(present);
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
    await this.#folderOf(record).write(record.id, record);
    entry.record = record;
    Object.assign(entry.endpoint, { qos, labels });
    if (this.#entries.has(record.id)) this.#context.events.emit('endpoint-changed', endpoint);
  }

  /** Makes sure that the endpoint does not come back after a restart. */
  erase(endpoint: Endpoint): Promise<void> {
    return this.#folderOf(endpoint).delete(endpoint.id);
  }

  /** Takes the endpoint out of service at once. `release` must follow. */
  retire(endpoint: Endpoint): void {
    if (this.#entries.delete(endpoint.id)) this.#context.events.emit('endpoint-removed', endpoint);
  }

  /** Frees the file and addresses of a retired endpoint. */
  async release(endpoint: Endpoint): Promise<void> {
    const addresses = publishedAddressesOf(endpoint);
    const steps = [this.erase(endpoint), ...(addresses.length > 0 ? [this.#context.store.withdraw(addresses)] : [])];
    for (const outcome of await Promise.allSettled(steps)) {
      if (outcome.status === 'fulfilled') continue;
      this.#context.log.warn({ endpoint: endpoint.id, reason: messageOf(outcome.reason) }, 'clean-up is incomplete');
    }
  }

  /** An endpoint whose address was taken while the router was down is kept, but nobody can reach it. */
  async #republish(endpoint: Endpoint): Promise<void> {
    const addresses = publishedAddressesOf(endpoint);
    try {
      if (addresses.length > 0) await this.#context.store.publish(addresses);
    } catch (error) {
      if (!hasCode(error, 'address-in-use')) throw error;
      this.#context.log.error({ endpoint: endpoint.id, reason: error.message }, 'endpoint has lost its addresses');
    }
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
