import { setTimeout as sleep } from 'node:timers/promises';
import { startPair } from '../programs/pair.js';
import { pairWith, type SitePair } from '../support/index.js';
import { gigabits, latencies } from './perftest.js';
import { figuresOf, MIB, probe, type Row } from './row.js';
import { latencyProbes } from './shapes.js';

let tenants = 0;

/** The same two sites, for a new tenant with this QoS, which only the switch enforces. */
export async function asTenant(pair: SitePair, qos: object) {
  const tenant = `bench-${tenants++}`;
  await pair.client.router.api('PUT', `/v1/tenants/${tenant}`, { qos, direct: false });
  return pairWith(pair, { tenant });
}

/** Endpoints of their own in the same namespaces, told apart by made-up overlay addresses. */
function endpoints({ server, client }: SitePair, index: number): SitePair {
  const at = (host: number) => ({ flags: ['--ip', `10.78.${index}.${host}`] });
  return { server: server.with(at(1)), client: client.with(at(2)) };
}

export function capRows(sites: SitePair): Row[] {
  return [0.1, 1, 10].flatMap((cap) =>
    ['write', 'read', 'send'].flatMap((operation) => {
      // Messages small enough that one more or less in the measured seconds is no error to speak of.
      const command = `ib_${operation}_bw -s ${cap < 1 ? 8192 : 65536} -t 16 -Q 1`;
      const shapes: Record<string, (pair: SitePair) => Promise<number>[]> = {
        '1 QP': (pair) => [gigabits(pair, command)],
        '16 QPs': (pair) => [gigabits(pair, `${command} -q 16`)],
        'two endpoints': (pair) => [0, 1].map((index) => gigabits(endpoints(pair, index), command)),
      };
      return Object.entries(shapes).map(([shape, start]) => ({
        probe: probe(`${cap} Gb/s cap, ${operation}, ${shape}`, 'of the cap', async () => {
          const rates = await Promise.all(start(await asTenant(sites, { rateLimit: `${cap}Gbps` })));
          return rates.reduce((sum, rate) => sum + rate) / cap;
        }),
      }));
    }),
  );
}

function weightRow(sites: SitePair, weight: number): Row {
  const measure = async () => {
    const [few, many] = [await asTenant(sites, { weight }), await asTenant(sites, { weight: 1 })];
    const command = `ib_write_bw -s ${MIB}`;
    const [first, second] = await Promise.all([gigabits(few, command, 6), gigabits(many, `${command} -q 16 -t 8`, 6)]);
    return first / (first + second);
  };
  return {
    probe: probe(`weights ${weight}:1, 1 QP against 16`, 'share', measure),
  };
}

/** With what the bulk tenant moves meanwhile, by the router's count. */
async function latencyBesideBulk(sites: SitePair, qos: object, iterations: number) {
  const bulkPair = await asTenant(sites, {});
  const bulk = await startPair(bulkPair, 'ib_write_bw -t 16 -Q 1 -D 300'.split(' '));
  const posted = async () => ({
    bytes: await sites.client.router.metric('verbway_tenant_posted_bytes_total', {
      tenant: bulkPair.client.options.tenant ?? '',
    }),
    at: performance.now(),
  });
  await sleep(1000);
  try {
    const before = await posted();
    const figures = await latencies(await asTenant(sites, qos), 'ib_send_lat', 64, iterations);
    const after = await posted();
    if (bulk.client.status !== undefined) throw bulk.client.failure('ended early');
    return { ...figures, bulk: (8e-6 * (after.bytes - before.bytes)) / (after.at - before.at) };
  } finally {
    await Promise.all([bulk.client.stop('SIGKILL'), bulk.server.stop('SIGKILL')]);
  }
}

/** `iterations` is for each priority. */
export function priorityRows(sites: SitePair, where = '', iterations = { latency: 10_000, bulk: 10_000 }): Row[] {
  const alone = latencyProbes('alone', async () => latencies(await asTenant(sites, {}), 'ib_send_lat', 64, 10_000));
  const bulkAlone = probe('alone', 'Gb/s', async () =>
    gigabits(await asTenant(sites, {}), 'ib_write_bw -t 16 -Q 1', 3),
  );
  return Object.entries(iterations).flatMap(([priority, count]) => {
    const figure = figuresOf(() => latencyBesideBulk(sites, { priority }, count));
    const name = `${where}ib_send_lat beside a bulk tenant, priority ${priority}`;
    return [
      { probe: figure('median', name, 'µs'), baseline: alone.median },
      { probe: figure('p99', `${name}, p99`, 'µs'), baseline: alone.p99 },
      { probe: figure('bulk', `${name}: the bulk tenant`, 'Gb/s'), baseline: bulkAlone },
    ];
  });
}

export function sharingRows(sites: SitePair): Row[] {
  return [weightRow(sites, 1), weightRow(sites, 3), ...priorityRows(sites)];
}
