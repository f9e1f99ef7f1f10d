import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import type { RouterConfig } from '../../../src/common/config.js';
import { messageOf, VerbwayError } from '../../../src/common/errors.js';
import { type ApiObject, hasStatus, KubernetesApi } from '../../../src/common/kubernetes/api.js';
import type { TenantSpec } from '../../../src/common/schemas.js';
import { tenantChanged } from '../cache.js';
import { LeasedStore } from '../leased-store.js';
import { Ownership } from '../ownership.js';
import type { ExpectedRevision, HostRecord, Lack, PublishedAddress, Store, StoredTenant } from '../store.js';
import { Claims } from './claims.js';
import { Collection } from './collection.js';
import { Membership } from './membership.js';
import { FollowedNamespaces } from './namespaces.js';
import * as resources from './resources.js';
import { TenantStatuses } from './tenant-status.js';

const BEATS_PER_LEASE = 4;
const RETRY_MS = 1000;
const WRITE_ATTEMPTS = 5;
const REFRESH_TIMEOUT_MS = 1000;
const LEAVE_TIMEOUT_MS = 2000;
const FIRST_LOOK_MS = 2;
const STATUS_PAUSE_MS = 100;
/** Each listing is followed by a pause. */
const SHORTEST_REFRESH_PAUSE_MS = 200;
const REFRESH_PAUSE_FACTOR = 10;

/** It is no outage: by default the chart does not let one node change every tenant. */
function explainRefusal(cause: unknown): never {
  if (!hasStatus(cause, 403)) throw cause;
  const cure = "change tenants with kubectl, or set the chart's routersEditTenants";
  throw new VerbwayError('forbidden', `${messageOf(cause)}; ${cure}`, { cause });
}

/** Tenants, routers and addresses as custom resources, and the NetworkPolicies that concern them. It never reads a pod. */
export class KubernetesStore extends LeasedStore implements Store {
  readonly kind = 'kubernetes';
  readonly namespaces: FollowedNamespaces;
  readonly #statuses: TenantStatuses;
  readonly #tenants: Collection;
  readonly #routers: Collection;
  readonly #addresses: Collection;
  readonly #ownership: Ownership;
  #membership!: Membership;
  #claims!: Claims;
  #statusWrites: 'idle' | 'running' | 'again' = 'idle';
  #refreshPause: Promise<unknown> = Promise.resolve();
  #nextRefresh: Promise<void> | undefined;

  static async create(config: Pick<RouterConfig, 'leaseSeconds'>, log: Logger): Promise<KubernetesStore> {
    return new KubernetesStore(await KubernetesApi.connect(), config.leaseSeconds, log);
  }

  private constructor(
    private readonly api: KubernetesApi,
    private readonly leaseSeconds: number,
    log: Logger,
  ) {
    super('the Kubernetes API', log);
    this.#ownership = new Ownership(resources.addressName, log);
    this.#tenants = this.#collection('Tenant', resources.TENANTS_PATH, (object, present, deleted) => {
      if (deleted) this.cacheTenantDeletion(object.metadata.name);
      else this.cacheTenant(object.metadata.name, present ? resources.tenantOf(object) : undefined);
    });
    this.#statuses = new TenantStatuses(api, this.#tenants.items);
    this.namespaces = new FollowedNamespaces(api, log, () => this.emit({ kind: 'policy' }));
    this.#routers = this.#collection('Router', resources.routersPath(api.namespace), (object, present) => {
      const host = resources.hostOf(object);
      const arrivesOrLeaves = present !== this.hosts().has(host.id);
      this.cacheHost(host.id, present ? host : undefined);
      if (arrivesOrLeaves) this.#showAddressesOf(host.id);
    });
    this.#addresses = this.#collection('OverlayAddress', resources.addressesPath(api.namespace), (object, present) =>
      this.#showAddress(resources.addressOf(object), present),
    );
  }

  async open(self: HostRecord): Promise<void> {
    this.#membership = new Membership(this.api, this.#routers, self, this.leaseSeconds);
    this.#claims = new Claims(this.#addresses, this.#routers, this.#membership, this.#ownership);
    try {
      await this.reaching(async () => {
        await Promise.all(this.#collections.map((collection) => collection.start()));
        await this.#membership.join();
        this.#ownership.own(this.addressesOn(self.id));
        await this.#claims.repair();
      });
    } catch (error) {
      this.#disconnect();
      throw error;
    }
    this.keepLease();
    this.#statuses.count(this.addresses());
    this.watch(({ kind }) => kind === 'tenant' && void this.#writeStatuses());
    void this.#writeStatuses();
  }

  async close(staySeconds?: number): Promise<void> {
    if (this.closing.signal.aborted) return;
    this.closing.abort();
    const leaving = staySeconds === undefined ? this.#membership.leave() : this.#membership.stay(staySeconds);
    const left = leaving.catch((error: unknown) => {
      this.log.warn(`this router stays listed until its lease ends: ${messageOf(error)}`);
    });
    await Promise.race([left, sleep(LEAVE_TIMEOUT_MS, undefined, { ref: false })]);
    this.#disconnect();
  }

  putTenant(name: string, spec: TenantSpec, expected?: ExpectedRevision, namespace?: string): Promise<StoredTenant> {
    return this.#changeTenant(name, async (present) => {
      const revision = present ? resources.revisionOf(present) : null;
      if (expected !== undefined && expected !== revision) throw tenantChanged(name);
      const uid = namespace && (await this.#uidOf(namespace));
      if (namespace && !uid) throw new VerbwayError('not-found', `there is no namespace ${namespace}`);
      // The garbage collector then deletes the tenant with the namespace.
      const owned = uid ? { ownerReferences: [{ apiVersion: 'v1', kind: 'Namespace', name: namespace, uid }] } : {};
      const written = await this.#tenants.write(name, present, spec, owned);
      return written && { spec, revision: resources.revisionOf(written) };
    });
  }

  async dropOrphan(name: string): Promise<void> {
    const { uid, ownerReferences } = this.#tenants.items.get(name)?.metadata ?? {};
    const owner = ownerReferences?.find(({ kind }) => kind === 'Namespace');
    if (!owner || (await this.reaching(() => this.#uidOf(owner.name))) === owner.uid) return;
    await this.#changeTenant(name, async (present) => {
      if (present && present.metadata.uid === uid && !(await this.#tenants.remove(present))) return undefined;
      await this.#tenants.until(() => this.#tenants.items.get(name)?.metadata.uid !== uid);
      return true;
    });
  }

  deleteTenant(name: string, expected?: string): Promise<boolean> {
    return this.#changeTenant(name, async (present) => {
      if (!present) return false;
      if (expected !== undefined && expected !== resources.revisionOf(present)) throw tenantChanged(name);
      return (await this.#tenants.remove(present)) || undefined;
    });
  }

  publish(addresses: readonly PublishedAddress[]): Promise<void> {
    return this.reaching(() => this.#claims.publish(addresses));
  }

  withdraw(addresses: readonly PublishedAddress[]): Promise<void> {
    return this.bestEffort(this.#claims.withdraw(addresses));
  }

  /** What a tenant can ask for at will costs no listing. */
  async refresh(lack?: Lack): Promise<void> {
    if (lack && 'isOver' in lack) return this.#awaitWatch(lack.isOver);
    const caughtUp = lack ? this.#tenants.catchUpWith(lack.tenant).catch(() => {}) : this.#listAgain();
    await Promise.race([caughtUp, sleep(REFRESH_TIMEOUT_MS, undefined, { ref: false })]);
  }

  /** A write that has finished is already on its way here. */
  async #awaitWatch(isOver: () => boolean): Promise<void> {
    for (let pauseMs = FIRST_LOOK_MS; pauseMs < REFRESH_TIMEOUT_MS && !isOver(); pauseMs *= 2) await sleep(pauseMs);
  }

  #listAgain(): Promise<void> {
    // Callers share the next listing: one under way may have begun before the write that they are after.
    this.#nextRefresh ??= this.#refreshPause.then(() => {
      this.#nextRefresh = undefined;
      const startedMs = performance.now();
      const done = Promise.allSettled(this.#collections.map((collection) => collection.catchUp())).then(() => {});
      this.#refreshPause = done.then(() => {
        const pauseMs = Math.max(SHORTEST_REFRESH_PAUSE_MS, (performance.now() - startedMs) * REFRESH_PAUSE_FACTOR);
        return sleep(pauseMs, undefined, { ref: false });
      });
      return done;
    });
    return this.#nextRefresh;
  }

  async #uidOf(namespace: string): Promise<string | undefined> {
    return (await this.api.find<ApiObject>(`${resources.NAMESPACES_PATH}/${namespace}`))?.metadata.uid;
  }

  /** Only the first router by name writes them. */
  async #writeStatuses(): Promise<void> {
    const wasIdle = this.#statusWrites === 'idle';
    this.#statusWrites = 'again';
    if (!wasIdle) return;
    while (this.#statusWrites === 'again') {
      await sleep(STATUS_PAUSE_MS, undefined, { ref: false });
      this.#statusWrites = 'running' as 'running' | 'again';
      if (this.closing.signal.aborted || [...this.hosts().keys()].sort()[0] !== this.#membership.self.id) break;
      const complaint = await this.#statuses.write().then(
        () => undefined,
        (error: unknown) => `cannot write a Tenant's status: ${this.explain(error).message}`,
      );
      this.#ownership.complain('status', complaint);
    }
    this.#statusWrites = 'idle';
  }

  get #collections(): Collection[] {
    return [this.#tenants, this.#routers, this.#addresses];
  }

  #collection(
    kind: string,
    path: string,
    apply: (object: ApiObject, present: boolean, deleted: boolean) => void,
  ): Collection {
    const onChange = (item: ApiObject | undefined, previous: ApiObject | undefined, deleted: boolean): void => {
      const object = (item ?? previous) as ApiObject;
      try {
        apply(object, item !== undefined, deleted);
      } catch (error) {
        this.log.error({ kind, name: object.metadata.name }, `ignoring an invalid object: ${messageOf(error)}`);
      }
    };
    const onFailure = (error: unknown): void => this.log.debug({ kind }, `the watch failed: ${messageOf(error)}`);
    return new Collection(this.api, kind, { path, onChange, onFailure });
  }

  /** An address counts only while its router does, however long the garbage collector takes to remove it. */
  #showAddress(address: PublishedAddress, present: boolean): void {
    const previous = this.address(address.tenant, address.ip);
    const shown = present && this.hosts().has(address.host) ? address : undefined;
    this.cacheAddress(address.tenant, address.ip, shown);
    const isFollowed = previous && shown?.pod && this.namespaces.follows(shown.pod.namespace);
    if (isFollowed && !isDeepStrictEqual(previous.pod, shown.pod)) this.emit({ kind: 'policy' });
  }

  #showAddressesOf(host: string): void {
    for (const object of this.#addresses.items.values()) {
      if ((object.spec as PublishedAddress).host === host) this.#showAddress(resources.addressOf(object), true);
    }
  }

  /** `change` gives undefined when it has lost a race, and is then tried again. */
  #changeTenant<Result>(name: string, change: (present?: ApiObject) => Promise<Result | undefined>): Promise<Result> {
    return this.reaching(async () => {
      for (let attempt = 0; attempt < WRITE_ATTEMPTS; attempt++) {
        const result = await change(await this.#tenants.catchUpWith(name)).catch(explainRefusal);
        if (result !== undefined) return result;
      }
      throw new VerbwayError('unavailable', `tenant ${name} keeps changing: try again`);
    });
  }

  protected get holdsLease(): boolean {
    return this.#membership.held;
  }

  protected get pauseMs(): number {
    return this.health().reachable ? (this.leaseSeconds * 1000) / BEATS_PER_LEASE : RETRY_MS;
  }

  protected renew(): Promise<void> {
    return this.#membership.beat();
  }

  protected async repair(): Promise<void> {
    this.namespaces.dropUnused(new Set(Array.from(this.addresses(), ({ pod }) => pod?.namespace)));
    this.#statuses.count(this.addresses());
    void this.#writeStatuses();
    const complaint = await this.#claims.repair().then(
      () => undefined,
      (error: unknown) => `cannot publish an endpoint's address again: ${messageOf(error)}`,
    );
    this.#ownership.complain(this.where, complaint);
  }

  protected explain(cause: unknown): VerbwayError {
    if (hasStatus(cause, 400, 422)) return new VerbwayError('invalid', messageOf(cause), { cause });
    const cure = hasStatus(cause, 404) ? "; are the chart's CRDs installed?" : '';
    return new VerbwayError('unavailable', `${this.where} is unavailable: ${messageOf(cause)}${cure}`, { cause });
  }

  #disconnect(): void {
    this.closing.abort();
    for (const collection of this.#collections) collection.close();
    this.namespaces.close();
    this.api.close();
  }
}
