import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { RouterConfig } from '../../../src/common/config.js';
import { messageOf, VerbwayError } from '../../../src/common/errors.js';
import { type ApiObject, hasStatus, KubernetesApi } from '../../../src/common/kubernetes/api.js';
import type { TenantSpec } from '../../../src/common/schemas.js';
import { tenantChanged } from '../cache.js';
import { LeasedStore } from '../leased-store.js';
import { Ownership } from '../ownership.js';
import type { ExpectedRevision, HostRecord, PublishedAddress, Store, StoredTenant } from '../store.js';
import { Claims } from './claims.js';
import { Collection } from './collection.js';
import { Membership } from './membership.js';
import * as resources from './resources.js';

const BEATS_PER_LEASE = 4;
const RETRY_MS = 1000;
const WRITE_ATTEMPTS = 5;
const REFRESH_TIMEOUT_MS = 1000;
const LEAVE_TIMEOUT_MS = 2000;
/** Containers cause refreshes by asking for unknown addresses, so each is followed by a pause. */
const SHORTEST_REFRESH_PAUSE_MS = 200;
const REFRESH_PAUSE_FACTOR = 10;

/** Tenants, routers and addresses as custom resources. It never reads a pod. */
export class KubernetesStore extends LeasedStore implements Store {
  readonly kind = 'kubernetes';
  readonly #tenants: Collection;
  readonly #routers: Collection;
  readonly #addresses: Collection;
  readonly #ownership: Ownership;
  #membership!: Membership;
  #claims!: Claims;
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
        await this.#claims.repair();
      });
    } catch (error) {
      this.#disconnect();
      throw error;
    }
    this.keepLease();
  }

  async close(): Promise<void> {
    if (this.closing.signal.aborted) return;
    this.closing.abort();
    const left = this.#membership.leave().catch((error: unknown) => {
      this.log.warn(`this router stays listed until its lease ends: ${messageOf(error)}`);
    });
    await Promise.race([left, sleep(LEAVE_TIMEOUT_MS, undefined, { ref: false })]);
    this.#disconnect();
  }

  putTenant(name: string, spec: TenantSpec, expected?: ExpectedRevision): Promise<StoredTenant> {
    return this.#changeTenant(name, async (present) => {
      if (expected !== undefined && expected !== (present?.metadata.resourceVersion ?? null)) throw tenantChanged(name);
      const written = await this.#tenants.write(name, present, spec);
      return written && { spec, revision: written.metadata.resourceVersion };
    });
  }

  deleteTenant(name: string, expected?: string): Promise<boolean> {
    return this.#changeTenant(name, async (present) => {
      if (!present) return false;
      if (expected !== undefined && expected !== present.metadata.resourceVersion) throw tenantChanged(name);
      return (await this.#tenants.remove(present)) || undefined;
    });
  }

  publish(addresses: readonly PublishedAddress[]): Promise<void> {
    return this.reaching(() => this.#claims.publish(addresses));
  }

  withdraw(addresses: readonly PublishedAddress[]): Promise<void> {
    return this.bestEffort(this.#claims.withdraw(addresses));
  }

  refresh(): Promise<void> {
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
    return Promise.race([this.#nextRefresh, sleep(REFRESH_TIMEOUT_MS, undefined, { ref: false })]);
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
    this.cacheAddress(address.tenant, address.ip, present && this.hosts().has(address.host) ? address : undefined);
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
        const present = await this.#tenants.read(name);
        if (present) await this.#tenants.reach(present.metadata.resourceVersion);
        const result = await change(present);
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
    this.api.close();
  }
}
