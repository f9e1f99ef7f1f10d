import { isDeepStrictEqual } from 'node:util';
import { hasCode, invalidField, VerbwayError } from '../../src/common/errors.js';
import { LIMITS } from '../../src/common/limits.js';
import type { TenantSpec } from '../../src/common/schemas.js';
import { enforceableSpec } from '../../src/common/stored-tenant.js';
import { allowsAddress, settingsOf, type TenantSettings } from '../../src/common/tenant.js';
import type { ExpectedRevision } from '../store/store.js';
import type { RegistryContext, Tenant } from './model.js';
import { noSuchTenant, readTenantDefaults } from './new-tenants.js';
import { mayTalk } from './policy.js';
import type { SeenTenants } from './seen-tenants.js';

/** The store's tenants, with their settings worked out. */
export class TenantTable {
  readonly #context: RegistryContext;
  readonly #tenants = new Map<string, Tenant>();
  readonly #faults = new Map<string, string>();
  readonly #seen: SeenTenants;
  #sortedNames: string[] | undefined;

  constructor(context: RegistryContext, seen: SeenTenants) {
    this.#context = context;
    this.#seen = seen;
  }

  get(name: string): Tenant | undefined {
    return this.#tenants.get(name);
  }

  require(name: string, field?: string): Tenant {
    const tenant = this.#tenants.get(name);
    if (tenant) return tenant;
    if (this.#seen.specs.has(name)) throw this.missing(name, field);
    throw noSuchTenant(name, this.#context.config, field);
  }

  /** What a tenant that nobody has declared starts from. Throws if there may be no such tenant. */
  async initialSpec(name: string, field?: string): Promise<TenantSpec> {
    const { config } = this.#context;
    if (config.tenantCreation === 'declared') throw noSuchTenant(name, config, field);
    return readTenantDefaults(config);
  }

  /** The refusal for a tenant that this router has known. */
  missing(name: string, field?: string): VerbwayError {
    const message =
      `tenant ${name} is missing from the ${this.#context.store.kind} store, and this router did not see it deleted: ` +
      `run "verbway state restore ${name}", or "verbway state forget ${name}" if it is meant to be gone`;
    return new VerbwayError('not-found', message, { field });
  }

  list(): Tenant[] {
    this.#sortedNames ??= [...this.#tenants.keys()].sort();
    return this.#sortedNames.map((name) => this.#tenants.get(name) as Tenant);
  }

  /** Stored specs that are invalid, with the reason. Only a write that bypassed REST makes one. */
  faults(): ReadonlyMap<string, string> {
    return this.#faults;
  }

  mayTalk(first: string, second: string): boolean {
    return mayTalk((name) => this.#tenants.get(name)?.settings.peers, first, second);
  }

  /** Throws what `put` would, short of the store's own refusals. `added` counts other new tenants that come first. */
  check(name: string, spec: TenantSpec, added = 0): TenantSettings {
    const { store } = this.#context;
    const settings = settingsOf(spec);
    if (!store.tenants().has(name) && store.tenants().size + added >= LIMITS.tenants) {
      throw new VerbwayError('limit-reached', `there are already ${LIMITS.tenants} tenants: delete one first`);
    }
    if (!isDeepStrictEqual(spec.cidrs, this.get(name)?.spec.cidrs)) this.#checkAddressesStayInside(name, settings);
    return settings;
  }

  async put(name: string, spec: TenantSpec, expected?: ExpectedRevision, namespace?: string): Promise<Tenant> {
    const settings = this.check(name, spec);
    const { revision } = await this.#context.store.putTenant(name, spec, expected, namespace);
    return { name, spec, revision, settings };
  }

  /** Creates the tenant with default settings unless it exists. */
  async ensure(name: string, namespace?: string): Promise<void> {
    if (this.#context.store.tenants().has(name)) return;
    try {
      await this.put(name, await this.initialSpec(name, 'tenant'), null, namespace);
      this.#context.log.info({ tenant: name }, 'tenant created on first use');
    } catch (error) {
      if (!hasCode(error, 'precondition-failed')) throw error;
      await this.#context.store.refresh({ tenant: name });
    }
  }

  /** Takes over the store's version of a tenant. An invalid field gets its strictest value. */
  adopt(name: string): void {
    const { store, log, events } = this.#context;
    const stored = store.tenants().get(name);
    if (!stored) return;
    const previous = this.#tenants.get(name);
    const { spec, fault } = enforceableSpec(stored.spec);
    if (fault === undefined) {
      this.#faults.delete(name);
    } else {
      this.#faults.set(name, fault);
      log.error(
        { tenant: name, reason: fault },
        'stored tenant is invalid: its invalid fields have their strictest values',
      );
    }
    const settings = settingsOf(spec);
    const tenant = { name, spec, revision: stored.revision, settings };
    this.#tenants.set(name, tenant);
    if (!previous) this.#sortedNames = undefined;
    this.#seen.remember(name, spec);
    events.emit('tenant-changed', tenant);
    const reach = ({ peers, external, published }: TenantSettings): unknown => [peers, external, published];
    if (previous && !isDeepStrictEqual(reach(previous.settings), reach(settings))) events.emit('policy-changed');
  }

  forget(name: string): void {
    this.#faults.delete(name);
    if (!this.#tenants.delete(name)) return;
    this.#sortedNames = undefined;
    this.#context.events.emit('policy-changed');
    this.#context.events.emit('tenant-removed', name);
  }

  #checkAddressesStayInside(name: string, settings: TenantSettings): void {
    for (const { ip, endpointId, host } of this.#context.store.addresses(name)) {
      if (allowsAddress(settings, ip)) continue;
      const { message, field } = invalidField('cidrs', `endpoint ${endpointId} on ${host} has ${ip}, outside them`);
      throw new VerbwayError('conflict', `${message}; remove that endpoint first`, { field });
    }
  }
}
