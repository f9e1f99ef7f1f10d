import type { TrafficTotals, TrafficView } from '../../src/common/report-schemas.js';
import { forEachInSlices, mapInSlices } from '../../src/common/slices.js';
import { workloadOf } from '../../src/common/workload.js';
import { endpointKey } from '../engine/addon.js';
import { Column, type Counters, rowOf, STATUS_NAMES } from '../engine/counters.js';
import type { Endpoint } from '../registry/registry.js';
import type { ObservedParts } from './parts.js';

type Sources = Pick<ObservedParts, 'registry' | 'control' | 'engine'>;

const SUMMED = ['bytesPosted', 'operationsPosted', 'bytesReceived', 'datagramsDropped', 'retransmissions'] as const;

function noTraffic(): TrafficTotals {
  return {
    bytesPosted: 0,
    operationsPosted: 0,
    bytesReceived: 0,
    datagramsDropped: 0,
    retransmissions: 0,
    throttledSeconds: 0,
    errors: {},
  };
}

/** A counter that has gone down was reset in between. */
function growth(now = 0, before = 0): number {
  return now >= before ? now - before : now;
}

interface Metered {
  endpoint: Endpoint;
  totals: TrafficTotals;
  last?: number[] | undefined;
}

interface MeteredTenant {
  /** The engine's. */
  number: number;
  totals: TrafficTotals;
  lastThrottled: number;
}

/** Turns the engine's counters, which go with their endpoint, into totals that last as long as the tenant. */
export class TrafficMeter {
  readonly #sources: Sources;
  readonly #keys = new Map<string, bigint>();
  readonly #endpoints = new Map<bigint, Metered>();
  readonly #tenants = new Map<string, MeteredTenant>();
  readonly #tenantsByNumber = new Map<number, MeteredTenant>();
  #threads: TrafficView['threads'] = [];
  #absorbed: Promise<unknown> = Promise.resolve();

  /** Construct it before `registry.start`. */
  constructor(sources: Sources) {
    this.#sources = sources;
    sources.registry.on('endpoint-added', (endpoint) => {
      const key = endpointKey(endpoint.id);
      this.#keys.set(endpoint.id, key);
      if (!this.#endpoints.has(key)) this.#endpoints.set(key, { endpoint, totals: noTraffic() });
    });
    sources.registry.on('tenant-removed', (name) => this.#forgetTenant(name));
  }

  /** Brings the totals up to date. */
  async read(): Promise<void> {
    const reading = this.#sources.engine.counters();
    await this.#absorbInTurn(reading);
    this.#threads = (await reading).map(({ busySeconds, cpuSeconds }) => ({ busySeconds, cpuSeconds }));
  }

  /** As of the last `read`. */
  totalsOf(endpointId: string): TrafficTotals {
    return this.#endpoints.get(this.#keys.get(endpointId) ?? 0n)?.totals ?? noTraffic();
  }

  /** Takes an endpoint's last counters, and gives its totals. */
  async close({ id }: Endpoint, counters: Promise<Counters>): Promise<TrafficTotals> {
    await this.#absorbInTurn(Promise.all([counters]));
    const [key = 0n, totals] = [this.#keys.get(id), this.totalsOf(id)];
    const metered = this.#endpoints.get(key);
    if (metered) metered.last = undefined;
    if (this.#sources.registry.endpoint(id)) return totals;
    this.#endpoints.delete(key);
    this.#keys.delete(id);
    return totals;
  }

  /** Of one tenant, or of all. */
  async totals(tenant?: string): Promise<Omit<TrafficView, 'connections'>> {
    const { registry, control } = this.#sources;
    await this.read();
    const uptimeSeconds = process.uptime();
    const tenants = registry.tenants.list().filter(({ name }) => name === (tenant ?? name));
    return {
      uptimeSeconds,
      threads: tenant === undefined ? this.#threads : [],
      tenants: await mapInSlices(tenants, ({ name, spec }) => ({
        name,
        rateLimit: spec.qos?.rateLimit,
        qps: control.usage(name).qps,
        totals: this.#tenants.get(name)?.totals ?? noTraffic(),
      })),
      endpoints: await mapInSlices(registry.endpoints(tenant), (endpoint) => ({
        id: endpoint.id,
        tenant: endpoint.tenant,
        address: endpoint.addresses[0] as string,
        workload: workloadOf(endpoint) ?? endpoint.name,
        totals: this.totalsOf(endpoint.id),
      })),
    };
  }

  /** With the QPs, counted by endpoint, peer, state and path. */
  async view(onlyTenant?: string): Promise<TrafficView> {
    const totals = await this.totals(onlyTenant);
    const groups = new Map<string, TrafficView['connections'][number]>();
    await forEachInSlices(this.#sources.control.qps(), ({ endpoint, tenant, peer, state, path }) => {
      if (!peer || tenant !== (onlyTenant ?? tenant)) return;
      const key = `${endpoint} ${peer.endpoint} ${state} ${path}`;
      const group = groups.get(key) ?? {
        endpoint,
        peerTenant: peer.tenant,
        peerAddress: peer.address,
        state,
        path,
        qps: 0,
      };
      group.qps++;
      groups.set(key, group);
    });
    return { ...totals, connections: [...groups.values()] };
  }

  /** Readings are absorbed in the order they were asked for, or an older one would look like a reset. */
  #absorbInTurn(reading: Promise<Counters[]>): Promise<void> {
    const absorbed = Promise.all([reading, this.#absorbed]).then(async ([threads]) => {
      for (const counters of threads) await this.#absorb(counters);
    });
    this.#absorbed = absorbed.catch(() => undefined);
    return absorbed;
  }

  async #absorb(counters: Counters): Promise<void> {
    await forEachInSlices(counters.keys, (key, index) => {
      const metered = this.#endpoints.get(key);
      if (metered) this.#absorbRow(metered, rowOf(counters, index));
    });
    const { throttling } = counters;
    for (let index = 0; index < throttling.length; index += 2) {
      const [tenant, seconds = 0] = [this.#tenantsByNumber.get(throttling[index] as number), throttling[index + 1]];
      if (!tenant) continue;
      tenant.totals.throttledSeconds += growth(seconds, tenant.lastThrottled);
      tenant.lastThrottled = seconds;
    }
  }

  #absorbRow(metered: Metered, row: Float64Array): void {
    const { endpoint, totals, last } = metered;
    const grown = (column: number): number => growth(row[column], last?.[column]);
    const tenant = this.#tenantTotals(endpoint.tenant, row[Column.tenant] as number);
    totals.throttledSeconds += grown(Column.throttledSeconds);
    for (const sums of [totals, tenant]) {
      for (const counter of SUMMED) sums[counter] += grown(Column[counter]);
      STATUS_NAMES.forEach((name, status) => {
        const count = grown(Column.errors + status);
        if (count > 0) sums.errors[name] = (sums.errors[name] ?? 0) + count;
      });
    }
    metered.last = Array.from(row);
  }

  /** A deleted tenant's last traffic counts for nobody. Its namesake has a higher number. */
  #tenantTotals(name: string, number: number): TrafficTotals {
    const known = this.#tenants.get(name);
    if (known?.number === number) return known.totals;
    const fresh = { number, totals: noTraffic(), lastThrottled: 0 };
    if (this.#sources.registry.tenant(name) && number > (known?.number ?? 0)) {
      this.#forgetTenant(name);
      this.#tenants.set(name, fresh);
      this.#tenantsByNumber.set(number, fresh);
    }
    return fresh.totals;
  }

  #forgetTenant(name: string): void {
    this.#tenantsByNumber.delete(this.#tenants.get(name)?.number ?? 0);
    this.#tenants.delete(name);
  }
}
