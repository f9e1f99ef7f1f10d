import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { isLoopback } from '../../src/common/addresses.js';
import { invalidField, VerbwayError } from '../../src/common/errors.js';
import { LIMITS } from '../../src/common/limits.js';
import type { EndpointSpec, TenantView } from '../../src/common/schemas.js';
import { forEachInSlices } from '../../src/common/slices.js';
import type { ImportOutcome, SavedEndpoint, SavedState } from '../../src/common/state-schemas.js';
import { addressInUse, addressKey } from '../store/cache.js';
import { addressesOf, checkEndpointSpec } from './endpoint-spec.js';
import type { Endpoint, RegistryOptions, Tenant } from './model.js';
import type { Registry } from './registry.js';

interface Step extends ImportOutcome {
  apply?(): Promise<unknown>;
}

/** Says which entry of the file an error is about. */
function about(subject: string, error: unknown): unknown {
  if (!(error instanceof VerbwayError)) return error;
  return new VerbwayError(error.code, `${subject}: ${error.message}`, { field: error.field, cause: error });
}

/** An endpoint's defaults, spelt out or not, are the same request. */
function inFull(spec: EndpointSpec): EndpointSpec {
  return { qos: {}, labels: {}, ...spec, addresses: addressesOf(spec) };
}

/**
 * One import. `check` holds the whole file against the router and changes nothing; `apply` then only adds, or with
 * `replace` also overwrites what differs. Importing a file twice does what importing it once does.
 */
export class StateImport {
  readonly #registry: Registry;
  readonly #options: Omit<RegistryOptions, 'log'>;
  readonly #replace: boolean;
  readonly #steps: Step[] = [];
  readonly #tenants = new Map<string, Omit<Tenant, 'revision'>>();
  /** This router's endpoints, by id and by name. */
  readonly #present = new Map<string, { endpoint: Endpoint; spec: EndpointSpec }>();
  /** The names, ids and addresses that the file has used so far. */
  readonly #used = new Set<string>();
  #newTenants = 0;
  #endpointCount = 0;

  constructor(registry: Registry, options: Omit<RegistryOptions, 'log'>, replace: boolean) {
    this.#registry = registry;
    this.#options = options;
    this.#replace = replace;
  }

  async check(state: SavedState): Promise<void> {
    await forEachInSlices(this.#registry.keptEndpoints(), (kept) => {
      this.#present.set(kept.endpoint.id, kept).set(kept.endpoint.name ?? kept.endpoint.id, kept);
      this.#endpointCount++;
    });
    await forEachInSlices(state.tenants, (tenant) => this.#plan('tenant', tenant.name, () => this.#planTenant(tenant)));
    await forEachInSlices(state.endpoints, (endpoint, index) => {
      const name = endpoint.name ?? endpoint.id;
      if (name === undefined) throw invalidField(`endpoints.${index}`, 'needs a name or an id');
      this.#plan('endpoint', name, () => this.#planEndpoint(endpoint, state.host));
    });
  }

  get outcomes(): ImportOutcome[] {
    return this.#steps.map(({ kind, name, outcome }) => ({ kind, name, outcome }));
  }

  /** Fails only through the store, the disk or a concurrent change. */
  async apply(): Promise<void> {
    for (const { kind, name, apply } of this.#steps) {
      try {
        if (apply) await apply();
      } catch (error) {
        throw about(`the import stopped at ${kind} ${name}, and can be repeated`, error);
      }
    }
  }

  #plan(kind: Step['kind'], name: string, plan: () => Pick<Step, 'outcome' | 'apply'>): void {
    try {
      this.#steps.push({ kind, name, ...plan() });
    } catch (error) {
      throw about(`${kind} ${name}`, error);
    }
  }

  #planTenant({ name, ...spec }: TenantView): Pick<Step, 'outcome' | 'apply'> {
    const { tenants } = this.#registry;
    if (this.#tenants.has(name)) throw invalidField('name', 'an earlier tenant in the file has the same one');
    const settings = tenants.check(name, spec, this.#newTenants);
    this.#tenants.set(name, { name, spec, settings });
    // By meaning, since a size or a rate has several spellings.
    const isInForce = !tenants.faults().has(name) && isDeepStrictEqual(tenants.get(name)?.settings, settings);
    if (isInForce) return { outcome: 'unchanged' };
    const stored = this.#options.store.tenants().get(name);
    if (stored) this.#requireReplace();
    else this.#newTenants++;
    return { outcome: stored ? 'changed' : 'created', apply: () => tenants.put(name, spec, stored?.revision ?? null) };
  }

  #planEndpoint({ id: savedId, name, ...spec }: SavedEndpoint, savedHost: string): Pick<Step, 'outcome' | 'apply'> {
    const registry = this.#registry;
    const id = savedId && this.#localId(savedId, savedHost);
    if (name !== undefined) this.#useOnce('name', name);
    if (savedId !== undefined) this.#useOnce('id', savedId);
    const present = this.#present.get(name ?? id ?? '');
    if (present && isDeepStrictEqual(inFull(present.spec), inFull(spec))) return { outcome: 'unchanged' };
    if (present) this.#requireReplace();

    const tenant = this.#tenants.get(spec.tenant) ?? registry.tenants.require(spec.tenant, 'tenant');
    checkEndpointSpec(spec, tenant, this.#options.config);
    this.#checkAddresses(spec, present?.endpoint);
    if (present) {
      this.#checkReplaceable(present.endpoint, spec);
      return { outcome: 'changed', apply: () => registry.putEndpoint(name ?? present.endpoint.id, spec) };
    }
    if (++this.#endpointCount > LIMITS.endpoints) {
      throw new VerbwayError('limit-reached', `this router would have more than ${LIMITS.endpoints} endpoints`);
    }
    // The id is taken if the entry was renamed in the file.
    const identity = { name, id: id && this.#present.has(id) ? undefined : id };
    return { outcome: 'created', apply: () => registry.createEndpoint(spec, identity) };
  }

  /** An id is unique across hosts, so another host's is turned into one of ours: the same one each time. */
  #localId(id: string, savedHost: string): string {
    const { hostId } = this.#options.config;
    if (savedHost === hostId || this.#present.has(id)) return id;
    return `ep-${createHash('sha256').update(`${hostId}/${id}`).digest('hex').slice(0, 12)}`;
  }

  #checkAddresses(spec: EndpointSpec, replaced: Endpoint | undefined): void {
    for (const ip of addressesOf(spec).filter((address) => !isLoopback(address))) {
      this.#useOnce('addresses', addressKey(spec.tenant, ip));
      const owner = this.#options.store.address(spec.tenant, ip);
      if (owner && owner.endpointId !== replaced?.id) throw addressInUse(owner);
    }
  }

  #checkReplaceable(present: Endpoint, spec: EndpointSpec): void {
    const registry = this.#registry;
    if (!this.#tenants.has(present.tenant)) registry.tenants.require(present.tenant, 'tenant');
    if (registry.keepsDevice(present, spec) || registry.attachments(present).length === 0) return;
    throw new VerbwayError('conflict', 'it is attached, so only its qos and labels can change');
  }

  #requireReplace(): void {
    if (this.#replace) return;
    throw new VerbwayError(
      'conflict',
      "it exists with other settings: take it out of the file, or give --replace to use the file's",
    );
  }

  #useOnce(field: string, value: string): void {
    if (this.#used.has(value)) throw invalidField(field, `an earlier endpoint in the file also has ${value}`);
    this.#used.add(value);
  }
}
