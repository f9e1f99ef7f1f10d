import { messageOf } from '../../src/common/errors.js';
import type { TrafficTotals, TrafficView } from '../../src/common/report-schemas.js';
import { type EndpointCounters, endpointKey, type ThreadCounters } from '../engine/addon.js';
import type { Endpoint } from '../registry/registry.js';
import type { ObservedParts } from './parts.js';

/** `enum ibv_wc_status`, in order. */
const STATUS_NAMES = `success loc_len_err loc_qp_op_err loc_eec_op_err loc_prot_err wr_flush_err mw_bind_err
  bad_resp_err loc_access_err rem_inv_req_err rem_access_err rem_op_err retry_exc_err rnr_retry_exc_err
  loc_rdd_viol_err rem_inv_rd_req_err rem_abort_err inv_eecn_err inv_eec_state_err fatal_err resp_timeout_err
  general_err`.split(/\s+/);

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
function growth(now: number, before = 0): number {
  return now >= before ? now - before : now;
}

function addGrowth(totals: TrafficTotals, now: EndpointCounters, before: EndpointCounters | undefined): void {
  for (const counter of SUMMED) totals[counter] += growth(now[counter], before?.[counter]);
  now.errors.forEach((count, status) => {
    const name = STATUS_NAMES[status] ?? 'other';
    if (count > 0) totals.errors[name] = (totals.errors[name] ?? 0) + growth(count, before?.errors[status]);
  });
}

interface Metered {
  endpoint: Endpoint;
  totals: TrafficTotals;
  last?: EndpointCounters;
}

/** Turns the engine's counters, which go with their endpoint, into totals that last as long as the tenant. */
export class TrafficMeter {
  readonly #parts: ObservedParts;
  readonly #endpoints = new Map<bigint, Metered>();
  readonly #tenants = new Map<string, TrafficTotals>();
  #tenantThrottling = new Map<number, number>();
  #threads: TrafficView['threads'] = [];
  #absorbed: Promise<unknown> = Promise.resolve();
  #lastReading: Promise<void> | undefined;

  constructor(parts: ObservedParts) {
    const { registry } = parts;
    const follow = (endpoint: Endpoint): void => {
      this.#endpoints.set(endpointKey(endpoint.id), { endpoint, totals: noTraffic() });
    };
    this.#parts = parts;
    registry.endpoints().forEach(follow);
    registry.on('endpoint-added', follow);
    // Ahead of the listener that makes the engine forget the endpoint's counters.
    registry.prependListener('endpoint-removed', (endpoint) => {
      void this.#readBeforeRemoval().then(() => {
        // One that was only suspended may be back by now.
        if (!registry.endpoint(endpoint.id)) this.#endpoints.delete(endpointKey(endpoint.id));
      });
    });
    registry.on('tenant-removed', (name) => void this.#absorbed.then(() => this.#tenants.delete(name)));
  }

  async totals(): Promise<Omit<TrafficView, 'connections'>> {
    const { registry, control } = this.#parts;
    await this.#read();
    const live = [...this.#endpoints.values()].filter(({ endpoint }) => registry.endpoint(endpoint.id));
    return {
      uptimeSeconds: process.uptime(),
      threads: this.#threads,
      tenants: registry.tenants.list().map(({ name, spec }) => ({
        name,
        rateLimit: spec.qos?.rateLimit,
        qps: control.usage(name).qps,
        totals: this.#tenants.get(name) ?? noTraffic(),
      })),
      endpoints: live.map(({ endpoint: { id, tenant, addresses }, totals }) => ({
        id,
        tenant,
        address: addresses[0] as string,
        totals,
      })),
    };
  }

  /** QPs, counted by endpoint, peer, state and path. */
  connections(): TrafficView['connections'] {
    const groups = new Map<string, TrafficView['connections'][number]>();
    for (const { endpoint, peer, state, path } of this.#parts.control.qps()) {
      if (!peer) continue;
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
    }
    return [...groups.values()];
  }

  /** Endpoints that go together, as a tenant's do, share one reading. */
  #readBeforeRemoval(): Promise<void> {
    if (!this.#lastReading) {
      this.#lastReading = this.#read().catch((error) => this.#parts.log.debug(`no counters: ${messageOf(error)}`));
      queueMicrotask(() => {
        this.#lastReading = undefined;
      });
    }
    return this.#lastReading;
  }

  /** Readings are absorbed in the order they were asked for, or an older one would look like a reset. */
  async #read(): Promise<void> {
    const reading = Promise.all([this.#parts.engine.counters(), this.#absorbed]);
    const absorbed = reading.then(([threads]) => this.#absorb(threads));
    this.#absorbed = absorbed.catch(() => undefined);
    await absorbed;
  }

  #absorb(threads: ThreadCounters[]): void {
    const totalsByNumber = new Map<number, TrafficTotals>();
    for (const counters of threads.flatMap((thread) => thread.endpoints)) {
      const metered = this.#endpoints.get(counters.endpoint);
      if (!metered) continue;
      const tenant = this.#tenants.get(metered.endpoint.tenant) ?? noTraffic();
      this.#tenants.set(metered.endpoint.tenant, tenant);
      totalsByNumber.set(counters.tenant, tenant);
      addGrowth(tenant, counters, metered.last);
      addGrowth(metered.totals, counters, metered.last);
      metered.totals.throttledSeconds += growth(counters.throttledSeconds, metered.last?.throttledSeconds);
      metered.last = counters;
    }
    const throttling = new Map<number, number>();
    for (const { tenant, throttledSeconds } of threads.flatMap((thread) => thread.tenants)) {
      const totals = totalsByNumber.get(tenant);
      if (totals) totals.throttledSeconds += growth(throttledSeconds, this.#tenantThrottling.get(tenant));
      throttling.set(tenant, throttledSeconds);
    }
    this.#tenantThrottling = throttling;
    this.#threads = threads.map(({ busySeconds, cpuSeconds }) => ({ busySeconds, cpuSeconds }));
  }
}
