import { readdir } from 'node:fs/promises';
import type { PeerView, TrafficTotals } from '../../src/common/report-schemas.js';
import { forEachInSlices } from '../../src/common/slices.js';
import type { QosSettings } from '../../src/common/tenant.js';
import { STATUS_NAMES } from '../engine/counters.js';
import { RESOURCES } from '../sessions/resources.js';
import { QP_PATHS } from '../verbs/data-plane.js';
import { readCertificates } from './certificates.js';
import { describePeers } from './link-health.js';
import { type Labels, Page, type Sample, samplesOf } from './metrics-page.js';
import type { ObservedParts } from './parts.js';
import { localStatus } from './status.js';
import type { TrafficMeter } from './traffic.js';

type Traffic = Awaited<ReturnType<TrafficMeter['totals']>>;

const TRAFFIC_COUNTERS = [
  ['bytesPosted', 'posted_bytes_total', 'Bytes of the operations posted, READs included'],
  ['operationsPosted', 'operations_total', 'Operations posted'],
  ['bytesReceived', 'received_bytes_total', 'Bytes received'],
  ['datagramsDropped', 'dropped_datagrams_total', 'Datagrams dropped'],
  ['retransmissions', 'retransmissions_total', 'Retransmissions'],
  ['throttledSeconds', 'throttled_seconds_total', 'Time spent waiting for a rate limit'],
] as const;

function zeros(names: string[]): Record<string, number> {
  return Object.fromEntries(names.map((name) => [name, 0]));
}

/** A rate needs a sample from before the first error. The statuses left out are those of RD, which no device has. */
const NO_ERRORS = zeros(STATUS_NAMES.filter((name) => !/success|eec|rdd?_/.test(name)));
/** Those that an operator can cure. The rest are programs' mistakes, and would be fifty more series for each tenant. */
const NO_REFUSALS = zeros([
  ...['quota_exceeded', 'router_full', 'draining', 'qp_error', 'device_refused', 'internal_error'],
  ...['not_peers', 'network_policy', 'policy_changed', 'unknown_address', 'ambiguous_address', 'no_external_rule'],
]);

function spread(labels: Labels, label: string, amounts: Record<string, number>): Sample[] {
  return Object.entries(amounts).map(([key, value]) => [{ ...labels, [label]: key }, value]);
}

function addTraffic(page: Page, level: 'tenant' | 'endpoint', sources: [Labels, TrafficTotals][]): void {
  for (const [field, name, help] of TRAFFIC_COUNTERS) {
    page.counter(
      `${level}_${name}`,
      help,
      samplesOf(sources, ([labels, totals]) => [[labels, totals[field]]]),
    );
  }
  const errors = samplesOf(sources, ([labels, totals]) => spread(labels, 'status', { ...NO_ERRORS, ...totals.errors }));
  page.counter(`${level}_errors_total`, 'Error completions', errors);
}

async function addTenants(
  page: Page,
  { registry, control }: ObservedParts,
  tenants: Traffic['tenants'],
): Promise<void> {
  const each = (samples: (labels: { tenant: string }) => Sample[]): Iterable<Sample> =>
    samplesOf(tenants, ({ name }) => samples({ tenant: name }));
  const byResource = (amounts: 'usage' | 'limits'): Iterable<Sample> =>
    each((labels) => {
      const values = control[amounts](labels.tenant);
      return RESOURCES.map((resource) => [{ ...labels, resource }, values[resource]]);
    });
  const limit = (field: keyof QosSettings & `${string}PerSecond`): Iterable<Sample> =>
    each((labels) => {
      const value = registry.tenant(labels.tenant)?.settings.qos[field];
      return value ? [[labels, value]] : [];
    });

  const qps = new Map<string, number>();
  await forEachInSlices(control.qps(), ({ tenant, path }) =>
    qps.set(`${tenant}/${path}`, (qps.get(`${tenant}/${path}`) ?? 0) + 1),
  );
  const byPath = each(({ tenant }) => QP_PATHS.map((path) => [{ tenant, path }, qps.get(`${tenant}/${path}`) ?? 0]));

  addTraffic(
    page,
    'tenant',
    tenants.map(({ name, totals }) => [{ tenant: name }, totals]),
  );
  page.gauge('tenant_usage', 'Objects, or bytes, in use', byResource('usage'));
  page.gauge('tenant_qps', 'QPs, by the path that their requests take now', byPath);
  page.gauge('tenant_quota', 'The most that may be in use', byResource('limits'));
  page.gauge('tenant_rate_limit_bytes_per_second', 'The rate limit, where one is set', limit('bytesPerSecond'));
  page.gauge(
    'tenant_rate_limit_operations_per_second',
    'The message rate limit, where set',
    limit('messagesPerSecond'),
  );
  page.gauge('tenant_min_rate_bytes_per_second', 'The guarantee, where set', limit('leastBytesPerSecond'));
  page.gauge('tenant_ingress_limit_bytes_per_second', 'The ingress cap, where set', limit('ingressBytesPerSecond'));
  const refusals = each((labels) =>
    spread(labels, 'reason', { ...NO_REFUSALS, ...control.refusalCounts(labels.tenant) }),
  );
  page.counter('tenant_refusals_total', 'Commands refused', refusals);
}

/** The oldest endpoints get the series, so that a burst of short-lived ones displaces none. */
function addEndpoints(page: Page, { config, control }: ObservedParts, endpoints: Traffic['endpoints']): void {
  const shown = endpoints.slice(0, config.metricsEndpoints).map(({ id, tenant, address, totals }) => ({
    labels: { tenant, endpoint: id, address },
    totals,
  }));
  addTraffic(
    page,
    'endpoint',
    shown.map(({ labels, totals }) => [labels, totals]),
  );
  const clients = shown.map(({ labels }): Sample => [labels, control.clientCount(labels.endpoint)]);
  page.gauge('endpoint_clients', 'Processes that have the device open', clients);
  page.gauge('endpoints_without_series', 'Endpoints beyond metricsEndpoints', endpoints.length - shown.length);
}

/** Only hosts that this one has links with, or a large cluster would have series for every pair. */
function addPeers(page: Page, all: PeerView[]): void {
  const peers = all.filter(({ links }) => links > 0);
  const each = (value: (peer: PeerView) => number | undefined): Sample[] =>
    peers.flatMap((peer): Sample[] => {
      const amount = value(peer);
      return amount === undefined ? [] : [[{ peer: peer.host }, amount]];
    });
  const carriers = peers.flatMap(({ host, carriers }) =>
    carriers.map((carrier): Sample => [{ peer: host, carrier }, 1]),
  );
  page.gauge(
    'peer_links',
    'Data links with another host',
    each(({ links }) => links),
  );
  page.gauge(
    'peer_link_up',
    '1 while all of them are up',
    each(({ state }) => Number(state === 'up')),
  );
  page.gauge('peer_carrier', '1 for what carries those that are up', carriers);
  page.gauge(
    'peer_round_trip_seconds',
    'Their shortest round trip',
    each(({ roundTripSeconds }) => roundTripSeconds),
  );
  page.counter(
    'peer_reconnections_total',
    'Connections that replaced an earlier one',
    each(({ reconnections }) => reconnections),
  );
}

async function addRouter(page: Page, parts: ObservedParts, threads: Traffic['threads']): Promise<void> {
  const status = localStatus(parts);
  const { host, version, backend } = status;
  const perThread = (field: 'busySeconds' | 'cpuSeconds'): Sample[] =>
    threads.map((counters, thread) => [{ thread }, counters[field]]);
  const expiries = (await readCertificates(parts.config)).flatMap(({ use, expires }): Sample[] =>
    expires ? [[{ use }, expires.getTime() / 1000]] : [],
  );
  const { user, system } = process.cpuUsage();

  page.gauge('router_info', 'Always 1', [[{ host, version, backend, store: status.store.kind }, 1]]);
  page.gauge('router_start_time_seconds', 'When the router started', Date.parse(status.startedAt) / 1000);
  page.gauge('router_draining', '1 while new clients are refused', Number(status.draining));
  page.gauge('router_resident_bytes', 'Resident memory', process.memoryUsage.rss());
  page.gauge('router_open_descriptors', 'Open file descriptors', (await readdir('/proc/self/fd')).length - 1);
  page.counter('router_cpu_seconds_total', 'CPU time of all threads', [[{}, (user + system) / 1e6]]);
  page.gauge('store_reachable', '1 while the store answers', Number(status.store.reachable));
  page.gauge('hosts', 'Routers in the cluster', parts.store.hosts().size);
  page.gauge('endpoints', 'Endpoints on this router', status.endpoints);
  page.gauge('clients', 'Connected processes', status.clients);
  page.counter('engine_busy_seconds_total', 'Time an engine thread spent on work', perThread('busySeconds'));
  page.counter('engine_cpu_seconds_total', 'CPU time of an engine thread, with spinning', perThread('cpuSeconds'));
  addPeers(page, await describePeers(parts));
  page.gauge('certificate_expiry_timestamp_seconds', 'When a certificate expires', expiries);
}

/** The Prometheus text page: everything, or only the series of one tenant. */
export async function renderMetrics(parts: ObservedParts, meter: TrafficMeter, onlyTenant?: string): Promise<Page> {
  const { tenants, endpoints, threads } = await meter.totals(onlyTenant);
  const page = new Page();
  await addTenants(page, parts, tenants);
  addEndpoints(page, parts, endpoints);
  if (onlyTenant === undefined) await addRouter(page, parts, threads);
  return page;
}
