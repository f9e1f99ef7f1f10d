/** One screen of `verbway top`, from two readings of the router's totals. */
import type { OfHost, TrafficTotals, TrafficView } from '../common/report-schemas.js';
import { formatCount, formatRate } from '../common/units.js';
import { type Cell, formatTable } from './output.js';

interface Rates {
  postedBytesPerSecond: number;
  receivedBytesPerSecond: number;
  operationsPerSecond: number;
  errorsPerSecond: number;
  /** The share of the time, from 0 to 1. */
  throttled: number;
}

export interface TopView {
  /** The busy share of each engine thread, from 0 to 1. */
  engineLoad: number[];
  tenants: ({ name: string; rateLimit?: string; qps: number } & Rates)[];
  endpoints: ({ id: string; tenant: string; address: string; workload?: string; host?: string } & Rates)[];
  connections: TrafficView['connections'];
  /** With --all, in place of `engineLoad`. */
  hosts?: { host: string; engineLoad: number[] }[];
}

const SUMMED = [
  'qps',
  'postedBytesPerSecond',
  'receivedBytesPerSecond',
  'operationsPerSecond',
  'errorsPerSecond',
] as const;

function ratesOf(now: TrafficTotals, before: TrafficTotals | undefined, seconds: number): Rates {
  const rate = (count: (totals: TrafficTotals) => number): number =>
    Math.max(0, count(now) - (before ? count(before) : 0)) / seconds;
  return {
    postedBytesPerSecond: rate((totals) => totals.bytesPosted),
    receivedBytesPerSecond: rate((totals) => totals.bytesReceived),
    operationsPerSecond: rate((totals) => totals.operationsPosted),
    errorsPerSecond: rate((totals) => Object.values(totals.errors).reduce((sum, count) => sum + count, 0)),
    throttled: Math.min(
      1,
      rate((totals) => totals.throttledSeconds),
    ),
  };
}

function busiestFirst(a: Rates, b: Rates): number {
  return b.postedBytesPerSecond + b.receivedBytesPerSecond - a.postedBytesPerSecond - a.receivedBytesPerSecond;
}

export function compareReadings(before: TrafficView, now: TrafficView): TopView {
  const seconds = now.uptimeSeconds - before.uptimeSeconds;
  const earlierTenants = new Map(before.tenants.map(({ name, totals }) => [name, totals]));
  const earlierEndpoints = new Map(before.endpoints.map(({ id, totals }) => [id, totals]));
  const busy = (view: TrafficView, thread: number): number => view.threads[thread]?.busySeconds ?? 0;
  return {
    engineLoad: now.threads.map((_, thread) => Math.min(1, (busy(now, thread) - busy(before, thread)) / seconds)),
    tenants: now.tenants
      .map(({ totals, ...tenant }) => ({ ...tenant, ...ratesOf(totals, earlierTenants.get(tenant.name), seconds) }))
      .sort(busiestFirst),
    endpoints: now.endpoints
      .map(({ totals, ...one }) => ({ ...one, ...ratesOf(totals, earlierEndpoints.get(one.id), seconds) }))
      .sort(busiestFirst),
    connections: now.connections,
  };
}

/** A router that has restarted in between has no rates yet. */
export function compareHosts(before: OfHost<TrafficView>[], now: OfHost<TrafficView>[]): OfHost<TopView>[] {
  const earlier = new Map(before.map(({ host, view }) => [host, view]));
  return now.map(({ host, view, error = 'it has only just started' }) => {
    const last = earlier.get(host);
    return view && last && view.uptimeSeconds > last.uptimeSeconds
      ? { host, view: compareReadings(last, view) }
      : { host, error };
  });
}

/** A tenant's rates are summed. Its `throttled` is that of the host where it is highest. */
export function combineHosts(parts: OfHost<TopView>[]): TopView {
  const views = parts.flatMap(({ host, view }) => (view ? [{ host, ...view }] : []));
  const tenants = new Map<string, TopView['tenants'][number]>();
  for (const tenant of views.flatMap((view) => view.tenants)) {
    const sum = tenants.get(tenant.name);
    if (!sum) {
      tenants.set(tenant.name, { ...tenant });
      continue;
    }
    for (const field of SUMMED) sum[field] += tenant[field];
    sum.throttled = Math.max(sum.throttled, tenant.throttled);
  }
  return {
    engineLoad: [],
    hosts: views.map(({ host, engineLoad }) => ({ host, engineLoad })),
    tenants: [...tenants.values()].sort(busiestFirst),
    endpoints: views.flatMap(({ host, endpoints }) => endpoints.map((one) => ({ ...one, host }))).sort(busiestFirst),
    connections: views.flatMap((view) => view.connections),
  };
}

function percent(share: number): string {
  return `${Math.round(share * 100)}%`;
}

const RATE_COLUMNS: Record<string, (rates: Rates) => Cell> = {
  POSTED: (rates) => formatRate(rates.postedBytesPerSecond),
  RECEIVED: (rates) => formatRate(rates.receivedBytesPerSecond),
  'OPS/S': (rates) => formatCount(rates.operationsPerSecond),
  'ERRORS/S': (rates) => formatCount(rates.errorsPerSecond),
  THROTTLED: (rates) => percent(rates.throttled),
};

/** Each of the three tables shows at most `maxRows`, the busiest first. */
export function formatTop({ engineLoad, tenants, endpoints, connections, hosts }: TopView, maxRows: number): string {
  const table = <Item>(items: Item[], columns: Record<string, (item: Item) => Cell>): string =>
    formatTable(items.slice(0, maxRows), columns) +
    (items.length > maxRows ? `\n(${items.length - maxRows} more)` : '');
  const sources = new Map(endpoints.map((endpoint, rank) => [endpoint.id, { ...endpoint, rank }]));
  const rankOf = (id: string): number => sources.get(id)?.rank ?? sources.size;
  const load = engineLoad.length > 0 ? `, engine load ${engineLoad.map(percent).join(' ')}` : '';
  return [
    `${hosts ? `${hosts.length} hosts, ` : ''}${tenants.length} tenants, ${endpoints.length} endpoints${load}`,
    table(tenants, { TENANT: ({ name }) => name, QPS: ({ qps }) => qps, LIMIT: (t) => t.rateLimit, ...RATE_COLUMNS }),
    table(endpoints, {
      ENDPOINT: ({ id }) => id,
      ...(hosts && { HOST: ({ host }: { host?: string }) => host }),
      ADDRESS: (e) => `${e.tenant}/${e.address}`,
      ...RATE_COLUMNS,
      WORKLOAD: ({ workload }) => workload,
    }),
    table(
      connections.toSorted((a, b) => rankOf(a.endpoint) - rankOf(b.endpoint)),
      {
        FROM: ({ endpoint }) => {
          const source = sources.get(endpoint);
          return source ? `${source.tenant}/${source.address}` : endpoint;
        },
        TO: ({ peerTenant, peerAddress }) => `${peerTenant}/${peerAddress}`,
        STATE: ({ state }) => state,
        PATH: ({ path }) => path,
        QPS: ({ qps }) => qps,
      },
    ),
  ].join('\n\n');
}
