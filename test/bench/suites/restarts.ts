import { setTimeout as sleep } from 'node:timers/promises';
import { restart, type Way } from '../../restarts/restart.js';
import { eventually, oneHost, type Router, type SitePair, twoHosts } from '../../support/index.js';
import { Traffic } from '../../traffic/index.js';
import { CROWD_ENDPOINTS, CROWD_QPS, fillWithCrowds } from '../crowds.js';
import { probe, type Row, type Suite } from '../row.js';

const now = () => Number(process.hrtime.bigint()) / 1e9;

/** The status will not do: it counts the QPs that are only reserved for a process. */
async function connectedQps(router: Router) {
  await sleep(200);
  const { connections } = await router.api('GET', '/v1/traffic');
  return connections.reduce((sum: number, { qps }: { qps: number }) => sum + qps, 0);
}

/** Restarts the router under small writes through the switch. Times are CLOCK_MONOTONIC seconds. */
async function pauseOf(pair: SitePair, router: Router, way: Way, qps: number) {
  await router.api('PUT', '/v1/tenants/default', { direct: false });
  const traffic = await Traffic.start(pair, { program: 'pause-meter' });
  const since = now();
  await restart(router, way);
  const ready = now();
  if (qps > 0) await eventually(async () => (await connectedQps(router)) >= qps, 120_000);
  const allBack = now();
  await traffic.advances(50);
  await traffic.finish();
  const pauses = [...traffic.requester.stdout.matchAll(/pause (\S+) (\S+)/g)]
    .map(([, start, end]) => ({ start: Number(start), end: Number(end) }))
    .filter(({ end }) => end > since)
    .sort((one, other) => other.end - other.start - (one.end - one.start));
  return { start: pauses[0].start, end: qps > 0 ? Math.max(pauses[0].end, allBack) : pauses[0].end, ready };
}

function rowsOf(place: string, pair: SitePair, qps = 0, prepare?: () => Promise<void>): Row[] {
  const row = (name: string, way: Way, from: 'start' | 'ready') => ({
    probe: probe(`${place}: ${name}`, 'ms', async () => {
      await prepare?.();
      const times = await pauseOf(pair, pair.server.router, way, qps);
      return Math.max(0, times.end - times[from]) * 1000;
    }),
  });
  return [
    row('pause at `verbway restart`', 'verbway restart', 'start'),
    row('pause after the router is ready, following a crash', 'SIGKILL', 'ready'),
    row('whole pause at a stop and a start', 'SIGTERM', 'start'),
  ];
}

export default (async (scope) => {
  const [one, two, crowded] = [await oneHost(scope), await twoHosts(scope), await oneHost(scope)];
  let filled: Promise<void> | undefined;
  const crowd = `${CROWD_ENDPOINTS.toLocaleString('en')} endpoints, until all ${CROWD_QPS.toLocaleString('en')} QPs are back`;
  return [
    ...rowsOf('one host', one),
    ...rowsOf('two hosts', two),
    ...rowsOf(crowd, crowded, CROWD_QPS, () => (filled ??= fillWithCrowds(crowded.router))).slice(0, 2),
  ];
}) satisfies Suite;
