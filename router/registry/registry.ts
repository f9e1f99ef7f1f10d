import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { invalidField, VerbwayError } from '../../src/common/errors.js';
import type { PodIdentity } from '../../src/common/pod-identity.js';
import type {
  AttachmentRequest,
  Binding,
  EndpointQos,
  EndpointSpec,
  HostUser,
  InterfaceAddress,
} from '../../src/common/schemas.js';
import { SerialQueue } from '../../src/common/serial-queue.js';
import type { MissingTenantView } from '../../src/common/state-schemas.js';
import { AddressClaims } from './address-claims.js';
import { AttachmentTable } from './attachments.js';
import { Duplicates } from './duplicates.js';
import { addressesOf } from './endpoint-spec.js';
import { EndpointTable } from './endpoints.js';
import { Following } from './following.js';
import { Holders } from './holders.js';
import type { Attachment, AttachmentServer, Endpoint, RegistryEvents, RegistryOptions, Tenant } from './model.js';
import { readTenantDefaults } from './new-tenants.js';
import { Policy } from './policy.js';
import { Resolver, type Target, Unreachable } from './resolver.js';
import { SeenTenants } from './seen-tenants.js';
import { TenantTable } from './tenants.js';

export type { Attachment, AttachmentServer, Endpoint, Tenant } from './model.js';
export { sourceAddressFor, type Target, Unreachable } from './resolver.js';

const RECLAIM_INTERVAL_MS = 1000;

/**
 * Who exists on this router, and who may reach whom. Changes run one at a time, but a removal takes effect at
 * once and queues only its clean-up, so that a slow store never delays cutting somebody off.
 */
export class Registry extends EventEmitter<RegistryEvents> {
  readonly tenants: TenantTable;
  readonly resolver: Resolver;
  readonly duplicates: Duplicates;
  readonly policy: Policy;
  readonly #options: RegistryOptions;
  readonly #seen: SeenTenants;
  readonly #claims: AddressClaims;
  readonly #endpoints: EndpointTable;
  readonly #following: Following;
  readonly #attachments: AttachmentTable;
  readonly #holders = new Holders((id) => void this.deleteAttachment(id));
  readonly #changes = new SerialQueue();
  #stopWatching: (() => void) | undefined;
  #reclaimTimer: NodeJS.Timeout | undefined;

  constructor(options: RegistryOptions) {
    super();
    this.setMaxListeners(0);
    const context = { ...options, events: this };
    this.#options = options;
    this.#seen = new SeenTenants(options.config.stateDir, options.log);
    this.duplicates = new Duplicates(options.config.hostId);
    this.#claims = new AddressClaims(options.store, this.duplicates, options.log);
    this.tenants = new TenantTable(context, this.#seen);
    this.#endpoints = new EndpointTable(context, this.tenants, this.#claims);
    this.#following = new Following(context, this.#endpoints, this.tenants, this.#claims);
    this.#attachments = new AttachmentTable(context);
    this.resolver = new Resolver(options.store, this.tenants, this.duplicates, (id) => this.#endpoints.get(id));
    const parts = {
      store: options.store,
      arePeers: (one: string, other: string) => this.mayTalk(one, other),
      localEndpoint: (id: string) => this.#endpoints.get(id),
      review: () => void this.emit('policy-changed'),
    };
    this.policy = new Policy(parts, options.config.networkPolicy !== 'ignore');
    this.on(
      'endpoint-added',
      ({ pod }) => pod && this.policy.followsPods && options.store.namespaces?.rulesOf(pod.namespace),
    );
    this.on('endpoint-added', (endpoint) => this.#following.note(endpoint));
    this.on('attachment-added', ({ id, held }) => held && this.#holders.expect(id));
    this.on('attachment-removed', ({ id }) => this.#holders.forget(id));
  }

  /** Follows the store, which must be open, and brings back the previous run's endpoints with the usual events. */
  async start(server: AttachmentServer): Promise<void> {
    const { store } = this.#options;
    await readTenantDefaults(this.#options.config);
    await this.#seen.load();
    this.#stopWatching = store.watch((event) => {
      if (event.kind === 'tenant') this.#followTenant(event.name, event.deleted);
      else if (event.kind === 'policy') this.policy.changed();
    });
    for (const name of store.tenants().keys()) this.tenants.adopt(name);
    await this.#changes.run(async () => {
      await this.#endpoints.restore();
      await this.#attachments.restore(server, (id) => this.#endpoints.findKept(id));
      for (const endpoint of this.#endpoints.kept()) await this.#dropIfUnused(endpoint);
    });
    for (const { name } of this.missingTenants()) this.#reportMissing(name);
    this.#reclaimTimer = setInterval(() => {
      if (this.#claims.isWaiting) void this.#changes.run(() => this.#claims.retry());
      if (this.#following.isWaiting) void this.#changes.run(() => this.#following.retry());
    }, RECLAIM_INTERVAL_MS).unref();
  }

  /** Leaves endpoints and attachments on disk for the next run. */
  async close(): Promise<void> {
    this.keepAttachments();
    this.#stopWatching?.();
    clearInterval(this.#reclaimTimer);
    await this.#settled();
  }

  /** Call before closing the holders' connections for a shutdown, which must not look like their death. */
  keepAttachments(): void {
    this.#holders.forgetAll();
  }

  get isIdle(): boolean {
    return this.#endpoints.size === 0 && this.#attachments.size === 0;
  }

  tenant(name: string): Tenant | undefined {
    return this.tenants.get(name);
  }

  endpoint(id: string): Endpoint | undefined {
    return this.#endpoints.get(id);
  }

  endpoints(tenant?: string): Endpoint[] {
    return this.#endpoints.list(tenant);
  }

  findEndpoint(idOrName: string): Endpoint | undefined {
    return this.#endpoints.find(idOrName);
  }

  requireEndpoint(idOrName: string): Endpoint {
    return this.#endpoints.require(idOrName);
  }

  /** Also gives a suspended one. */
  findKeptEndpoint(idOrName: string): Endpoint | undefined {
    return this.#endpoints.findKept(idOrName);
  }

  /** Every endpoint, suspended ones too, with what was asked for. */
  keptEndpoints(): { endpoint: Endpoint; spec: EndpointSpec }[] {
    return this.#endpoints.kept().map((endpoint) => ({ endpoint, spec: this.#endpoints.specOf(endpoint) }));
  }

  /** Endpoints whose addresses could not be claimed again after a restart, with the reason. */
  unreachableEndpoints(): ReadonlyMap<Endpoint, string> {
    return this.#claims.unclaimed;
  }

  missingTenants(): MissingTenantView[] {
    const suspended = this.#endpoints.kept().filter(({ id }) => !this.endpoint(id));
    const names = new Set([...this.#seen.specs.keys(), ...suspended.map(({ tenant }) => tenant)]);
    return [...names]
      .filter((name) => !this.tenant(name))
      .sort()
      .map((name) => ({
        name,
        lastSpec: this.#seen.specs.get(name),
        endpoints: this.#endpoints.kept(name),
      }));
  }

  /** Undefined also while its endpoint is suspended, so that clients wait as they do for a pending one. */
  attachment(id: string): Attachment | undefined {
    const attachment = this.#attachments.get(id);
    return attachment?.endpoint && !this.endpoint(attachment.endpoint.id) ? undefined : attachment;
  }

  requireAttachment(id: string): Attachment {
    return this.#attachments.require(id);
  }

  attachments(endpoint?: Endpoint): Attachment[] {
    return endpoint ? this.#attachments.of(endpoint) : this.#attachments.list();
  }

  /** True within a tenant, and between two that name each other. */
  mayTalk(first: string, second: string): boolean {
    return this.tenants.mayTalk(first, second);
  }

  /** Rejects with `Unreachable`. A miss is checked against the store, so a new endpoint on any host is found. */
  async resolve(source: Endpoint, ip: string, sourceIp?: string): Promise<Target> {
    try {
      return this.resolver.resolve(source, ip, sourceIp);
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      await this.#options.store.refresh({ isOver: () => this.resolver.candidates(source.tenant, ip).length > 0 });
      return this.resolver.resolve(source, ip, sourceIp);
    }
  }

  /** Also removes its endpoints, here and on every other router that is following the store. */
  async deleteTenant(name: string, expectedRevision?: string): Promise<boolean> {
    const deleted = await this.#options.store.deleteTenant(name, expectedRevision);
    // The store may have caught up from a listing, which shows only an absence.
    if (deleted && !this.#options.store.tenants().has(name)) this.#followTenant(name, true);
    await this.#settled();
    return deleted;
  }

  /** Erases what this router keeps of a missing tenant. */
  async forgetTenant(name: string): Promise<void> {
    if (!this.#isMissing(name)) {
      throw new VerbwayError('not-found', `this router is not missing a tenant ${name}`);
    }
    this.#erase(name);
    await this.#settled();
  }

  /** An identity is for an endpoint that comes back from a backup. */
  createEndpoint(spec: EndpointSpec, identity: { id?: string; name?: string } = {}): Promise<Endpoint> {
    return this.#changes.run(async () => {
      await this.#catchUpWith(spec.tenant);
      if (identity.name !== undefined && this.#endpoints.findKept(identity.name)) {
        throw new VerbwayError('conflict', `there is already an endpoint ${identity.name}`);
      }
      return this.#endpoints.create(spec, { ...identity, persistent: true });
    });
  }

  /** Creates a named endpoint or replaces one. `check` sees the present one, and may throw to call it off. */
  putEndpoint(idOrName: string, spec: EndpointSpec, check?: (present?: Endpoint) => void): Promise<Endpoint> {
    return this.#changes.run(async () => {
      await this.#catchUpWith(spec.tenant);
      this.#endpoints.refuseSuspended(idOrName);
      const present = this.#endpoints.find(idOrName);
      check?.(present);
      if (!present) return this.#endpoints.create(spec, { name: idOrName, persistent: true });
      if (!this.keepsDevice(present, spec)) return this.#replace(present, spec);
      await this.#endpoints.amend(present, spec);
      return present;
    });
  }

  /** Whether `putEndpoint` could apply `spec` under running clients. */
  keepsDevice(present: Endpoint, spec: EndpointSpec): boolean {
    const asked = this.#endpoints.specOf(present);
    const kept = (field: 'deviceName' | 'memory'): boolean =>
      [asked[field], present[field]].some((v) => v === spec[field]);
    const sameAddresses = isDeepStrictEqual(present.addresses, addressesOf(spec));
    return present.tenant === spec.tenant && sameAddresses && kept('deviceName') && kept('memory');
  }

  /** `qos` runs just before the change, and may throw to call it off. */
  limitEndpoint(endpoint: Endpoint, qos: () => EndpointQos): Promise<void> {
    return this.#changes.run(() => this.#endpoints.amend(endpoint, { qos: qos(), labels: endpoint.labels }));
  }

  /** The pod's labels have changed. */
  identifyEndpoint(endpoint: Endpoint, pod: PodIdentity): Promise<void> {
    return this.#changes.run(() => this.#endpoints.identify(endpoint, pod, () => this.policy.changed()));
  }

  /** `seen` is what its network namespace has now, the best first. */
  readdressEndpoint(endpoint: Endpoint, seen: InterfaceAddress[]): Promise<void> {
    return this.#changes.run(() => this.#following.update(endpoint, seen));
  }

  async deleteEndpoint(endpoint: Endpoint): Promise<void> {
    if (endpoint.persistent) await this.#endpoints.erase(endpoint);
    await this.#changes.run(this.#retire(endpoint));
  }

  /** One that is made for an ordinary `user` lies where that user can mount it. */
  createAttachment(request: AttachmentRequest, user?: HostUser): Promise<Attachment> {
    if (!request.endpoint && request.endpointId === undefined) {
      return this.#changes.run(() => this.#attachments.create(request, undefined, user));
    }
    return this.#attach(request, (endpoint) => this.#attachments.create(request, endpoint, user));
  }

  /** Binding again to the same endpoint changes nothing. */
  bindAttachment(id: string, binding: Binding): Promise<Attachment> {
    return this.#attach(binding, async (endpoint) => {
      const attachment = this.#attachments.require(id);
      if (!attachment.endpoint) await this.#attachments.bind(attachment, endpoint);
      if (attachment.endpoint === endpoint) return attachment;
      throw new VerbwayError('conflict', `attachment ${id} is already bound to endpoint ${attachment.endpoint?.id}`);
    });
  }

  /** Returns the function to call when the holder has gone. */
  holdAttachment(id: string): () => void {
    if (this.#attachments.require(id).held) return this.#holders.hold(id);
    throw new VerbwayError('conflict', `attachment ${id} was not made with "held"`);
  }

  async deleteAttachment(id: string): Promise<void> {
    const attachment = this.#attachments.get(id);
    if (!attachment) return;
    this.#attachments.retire(attachment);
    await this.#changes.run(async () => {
      await this.#attachments.release(attachment);
      if (attachment.endpoint) await this.#dropIfUnused(attachment.endpoint);
      else if (this.isIdle) this.emit('idle');
    });
  }

  #followTenant(name: string, deleted = false): void {
    if (this.#options.store.tenants().has(name)) {
      this.tenants.adopt(name);
      const tenant = this.tenant(name);
      if (tenant) this.#endpoints.resume(tenant);
      return;
    }
    if (deleted) this.#erase(name);
    else this.#endpoints.suspend(name);
    this.tenants.forget(name);
    if (!deleted) this.#reportMissing(name);
  }

  #erase(tenant: string): void {
    for (const endpoint of this.#endpoints.kept(tenant)) void this.#changes.run(this.#retire(endpoint));
    this.#seen.forget(tenant);
    this.emit('tenant-erased', tenant);
  }

  #isMissing(name: string): boolean {
    return !this.tenant(name) && (this.#seen.specs.has(name) || this.#endpoints.kept(name).length > 0);
  }

  #reportMissing(tenant: string): void {
    const lastSpec = this.#seen.specs.get(tenant);
    this.#options.log.error(
      { tenant, lastSpec },
      'tenant is missing, so its endpoints are suspended: see "verbway state missing"',
    );
  }

  async #settled(): Promise<void> {
    await Promise.all([this.#changes.settled(), this.#seen.settled()]);
  }

  /** A missing tenant must not come back with default settings in place of its own. */
  async #createOnFirstUse(name: string, namespace: string | undefined): Promise<void> {
    await this.#options.store.dropOrphan?.(name);
    await this.#catchUpWith(name);
    if (this.#options.store.tenants().has(name)) return;
    const lastSpec = this.#seen.specs.get(name);
    if (this.#isMissing(name) && !isDeepStrictEqual(lastSpec, await readTenantDefaults(this.#options.config))) {
      throw this.tenants.missing(name, 'tenant');
    }
    await this.tenants.ensure(name, namespace);
  }

  /** A tenant that was just made through another router may not be in the cache yet. */
  async #catchUpWith(tenant: string): Promise<void> {
    if (!this.tenants.get(tenant)) await this.#options.store.refresh({ tenant });
  }

  /** Cuts the endpoint off now, and returns the clean-up. */
  #retire(endpoint: Endpoint): () => Promise<void> {
    const attachments = this.#attachments.of(endpoint);
    for (const attachment of attachments) this.#attachments.retire(attachment);
    this.#endpoints.retire(endpoint);
    return async () => {
      await Promise.all([this.#endpoints.release(endpoint), ...attachments.map((a) => this.#attachments.release(a))]);
      if (this.isIdle) this.emit('idle');
    };
  }

  async #dropIfUnused(endpoint: Endpoint): Promise<void> {
    if (!endpoint.persistent && this.#attachments.of(endpoint).length === 0) await this.#retire(endpoint)();
  }

  #attach(binding: Binding, attachTo: (endpoint: Endpoint) => Promise<Attachment>): Promise<Attachment> {
    return this.#changes.run(async () => {
      const endpoint = await this.#endpointFor(binding);
      try {
        const attachment = await attachTo(endpoint);
        if (this.#endpoints.findKept(endpoint.id)) return attachment;
        await this.#retire(endpoint)();
        throw new VerbwayError('conflict', `endpoint ${endpoint.id} was deleted meanwhile`);
      } catch (error) {
        await this.#dropIfUnused(endpoint);
        throw error;
      }
    });
  }

  async #endpointFor({ endpointId, endpoint: spec, shareKey, createTenant, tenantOwner }: Binding): Promise<Endpoint> {
    if (endpointId !== undefined && !spec) return this.#endpoints.require(endpointId, 'endpointId');
    if (endpointId !== undefined || !spec) throw invalidField('endpoint', 'give either endpoint or endpointId');
    const shared = shareKey === undefined ? undefined : this.#endpoints.sharedBy(shareKey, spec);
    if (shared) return shared;
    await (createTenant ? this.#createOnFirstUse(spec.tenant, tenantOwner) : this.#catchUpWith(spec.tenant));
    return this.#endpoints.create(spec, { shareKey, persistent: false });
  }

  #replace(present: Endpoint, spec: EndpointSpec): Promise<Endpoint> {
    if (this.#attachments.of(present).length === 0) return this.#endpoints.replace(present, spec);
    throw new VerbwayError('conflict', `endpoint ${present.id} is attached, so only its qos and labels can change`);
  }
}
