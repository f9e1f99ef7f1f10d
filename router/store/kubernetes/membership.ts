import { type ApiObject, hasStatus, type KubernetesApi } from '../../../src/common/kubernetes/api.js';
import type { HostRecord } from '../store.js';
import type { Collection } from './collection.js';
import { leasesPath, ownedBy, routerName } from './resources.js';

interface Lease extends ApiObject {
  spec?: { leaseDurationSeconds?: number };
}

/**
 * Keeps this router's `Router` object alive, and removes those of dead routers. Everyone watches the `Router`s, which
 * seldom change. Nobody watches the `Lease`s: each router reads only that of the next one by name, so heartbeats cost
 * the API server two calls a router rather than a message for every pair.
 */
export class Membership {
  readonly #name: string;
  readonly #leases: string;
  #renewedAtMs = Number.NEGATIVE_INFINITY;
  #neighbour: { seen: string; sinceMs: number } | undefined;

  constructor(
    private readonly api: KubernetesApi,
    private readonly routers: Collection,
    readonly self: HostRecord,
    private readonly leaseSeconds: number,
  ) {
    this.#name = routerName(self.id);
    this.#leases = leasesPath(api.namespace);
  }

  /** This run's `Router`, if it is published. */
  get record(): ApiObject | undefined {
    const record = this.routers.items.get(this.#name);
    return (record?.spec as HostRecord | undefined)?.startedAt === this.self.startedAt ? record : undefined;
  }

  /** No other router can have given this one up yet. */
  get held(): boolean {
    return this.record !== undefined && performance.now() - this.#renewedAtMs < this.leaseSeconds * 1000;
  }

  /** Takes the name over from an earlier run. */
  async join(): Promise<void> {
    const written = await this.routers.write(this.#name, await this.routers.read(this.#name), this.self);
    if (!written) throw new Error(`another router is writing Router ${this.#name}`);
    await this.#renew(written);
  }

  async leave(): Promise<void> {
    if (this.record) await this.routers.remove(this.record);
  }

  /** For a restart. The next run takes the same objects over. */
  async stay(seconds: number): Promise<void> {
    const { record } = this;
    if (!record || seconds === 0) return;
    await this.#renew(record, Math.max(seconds, this.leaseSeconds));
    await this.routers.write(this.#name, record, { ...this.self, restarting: true });
  }

  async beat(): Promise<void> {
    try {
      if (this.record) await this.#renew(this.record);
      else if (!this.routers.items.has(this.#name)) await this.join();
      else throw new Error(`another router has taken the host id ${this.self.id}: give each its own --host-id`);
      await this.#checkNeighbour();
    } catch (error) {
      // What kept us from the API server may have kept the neighbour too.
      this.#neighbour = undefined;
      throw error;
    }
  }

  async #renew(record: ApiObject, seconds = this.leaseSeconds): Promise<void> {
    const startedMs = performance.now();
    const path = `${this.#leases}/${this.#name}`;
    const spec = {
      holderIdentity: this.self.id,
      leaseDurationSeconds: seconds,
      renewTime: new Date().toISOString().replace('Z', '000Z'),
    };
    const metadata = { name: this.#name, ownerReferences: ownedBy(record) };
    const lease = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', metadata, spec };
    try {
      await this.api.mergePatch(path, lease);
    } catch (error) {
      if (!hasStatus(error, 404)) throw error;
      await this.api.send('POST', this.#leases, lease);
    }
    this.#renewedAtMs = startedMs;
  }

  /** Goes by how long the lease has looked the same from here, since clocks differ between nodes. */
  async #checkNeighbour(): Promise<void> {
    const names = [...this.routers.items.keys()].sort();
    const neighbour = this.routers.items.get(names.find((name) => name > this.#name) ?? names[0] ?? this.#name);
    if (!neighbour || neighbour.metadata.name === this.#name) return;
    const askedMs = performance.now();
    const lease = await this.api.find<Lease>(`${this.#leases}/${neighbour.metadata.name}`);
    const seen = `${neighbour.metadata.resourceVersion}/${lease?.metadata.resourceVersion}`;
    if (this.#neighbour?.seen !== seen) this.#neighbour = { seen, sinceMs: performance.now() };
    const patienceMs = (lease?.spec?.leaseDurationSeconds ?? this.leaseSeconds) * 1000;
    if (askedMs - this.#neighbour.sinceMs <= patienceMs) return;
    await this.routers.remove(neighbour).catch((error: unknown) => {
      // The chart's admission policy allows it only once Kubernetes, too, holds that the pod is not ready.
      if (!hasStatus(error, 403)) throw error;
    });
  }
}
