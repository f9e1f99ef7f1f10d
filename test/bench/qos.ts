import { setTimeout as sleep } from 'node:timers/promises';
import { startPair } from '../programs/pair.js';
import { pairWith, type SitePair } from '../support/index.js';
import { gigabits, latencies, MIB } from './perftest.js';
import { figuresOf, probe, type Row } from './row.js';

let tenants = 0;

/** The same two sites, for a new tenant with this QoS. */
async function asTenant(pair: SitePair, qos: object) {
  const tenant = `bench-${tenants++}`;
  await pair.client.router.api('PUT', `/v1/tenants/${tenant}`, { qos });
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
        goal: { min: 0.95, max: 1.05 },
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
  const share = weight / (weight + 1);
  return {
    probe: probe(`weights ${weight}:1, 1 QP against 16`, 'share', measure),
    goal: { min: 0.9 * share, max: 1.1 * share },
  };
}

async function latencyBesideBulk(sites: SitePair, qos: object) {
  const bulk = await startPair(await asTenant(sites, {}), `ib_write_bw -s ${MIB} -D 300`.split(' '));
  await sleep(2000);
  try {
    const figures = await latencies(await asTenant(sites, qos), 'ib_send_lat', 3000);
    if (bulk.client.status !== undefined) throw bulk.client.failure('ended early');
    return figures;
  } finally {
    await Promise.all([bulk.client.stop('SIGKILL'), bulk.server.stop('SIGKILL')]);
  }
}

export function sharingRows(sites: SitePair): Row[] {
  const priority = { priority: 'latency' };
  const alone = figuresOf(async () => latencies(await asTenant(sites, priority), 'ib_send_lat'));
  const [aloneMedian, aloneTail] = [alone('median', 'alone', 'µs'), alone('p99', 'p99 alone', 'µs')];
  const on = figuresOf(() => latencyBesideBulk(sites, priority));
  const off = figuresOf(() => latencyBesideBulk(sites, {}));
  const writes = (name: string, qos: object) =>
    probe(name, 'Gb/s', async () => gigabits(await asTenant(sites, qos), `ib_write_bw -s ${MIB}`));
  return [
    weightRow(sites, 1),
    weightRow(sites, 3),
    {
      probe: on('median', 'ib_send_lat beside bulk, priority on, median', 'µs'),
      baseline: aloneMedian,
      goal: { max: 3 },
    },
    { probe: on('p99', 'ib_send_lat beside bulk, priority on, p99', 'µs'), baseline: aloneTail },
    { probe: off('median', 'ib_send_lat beside bulk, priority off, median', 'µs'), baseline: aloneMedian },
    { probe: off('p99', 'ib_send_lat beside bulk, priority off, p99', 'µs'), baseline: aloneTail },
    {
      probe: writes('a cap that is not reached', { rateLimit: '1000Gbps' }),
      baseline: writes('no cap', {}),
      goal: { min: 0.97 },
    },
  ];
}
