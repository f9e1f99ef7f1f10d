import { setTimeout as sleep } from 'node:timers/promises';
import { type Load, startLoad } from '../../links/load.js';
import { limitRate } from '../../links/paths.js';
import { Cluster, Site, twoHosts, withScope } from '../../support/index.js';
import { lastingTcp } from '../baselines.js';
import { asTenant, priorityRows } from '../qos.js';
import { figuresOf, type Probe, probe, type Row, type Suite } from '../row.js';

const COUNTED_MS = 3000;

/** What each load delivers, in Mb/s by the receiving router's count, once all of them run. */
function megabitsOf(loads: Load[]): Promise<number[]> {
  return withScope(async (scope) => {
    const counts: (() => Promise<number>)[] = [];
    for (const load of loads) counts.push(await startLoad(scope, load));
    await sleep(1500);
    const read = async () => ({ bytes: await Promise.all(counts.map((count) => count())), at: performance.now() });
    const first = await read();
    await sleep(COUNTED_MS);
    const last = await read();
    return loads.map((_, index) => (8e-3 * (last.bytes[index] - first.bytes[index])) / (last.at - first.at));
  });
}

export default (async (scope) => {
  const hosts = await twoHosts(scope);
  const shaped = <T>(megabits: number, run: () => Promise<T>) =>
    withScope(async (inner) => {
      await limitRate(inner, hosts.routers, `${megabits}mbit`);
      return run();
    });

  const tcp = lastingTcp(
    hosts.routers.map(({ namespace }) => namespace),
    3,
  );

  function weights(megabits: number, weight: number, name: string, light: Omit<Load, 'pair'> = {}): Row[] {
    const figure = figuresOf(async () => {
      const loads = [{ ...light, pair: await asTenant(hosts, {}) }, { pair: await asTenant(hosts, { weight }) }];
      const [first, second] = await shaped(megabits, () => megabitsOf(loads));
      return { share: (first / (first + second)) * (weight + 1), total: (first + second) / megabits };
    });
    const title = `${megabits} Mb/s, weights 1:${weight}${name}`;
    return [
      { probe: figure('share', `${title}: the first`, 'of its share') },
      {
        probe: figure('total', `${title}: both`, 'of the link'),
        baseline: probe('TCP', 'of the link', async () => (1000 * (await shaped(megabits, tcp.measure))) / megabits),
      },
    ];
  }

  const guarantee = probe('200 Mb/s, minRate of half against eight others', 'of the guarantee', async () => {
    const loads = [];
    for (let count = 0; count < 9; count++)
      loads.push({ pair: await asTenant(hosts, count ? {} : { minRate: '100Mbps' }) });
    return (await shaped(200, () => megabitsOf(loads)))[0] / 100;
  });

  const ingress = figuresOf(() =>
    withScope(async (inner) => {
      const { routers } = await Cluster.start(inner, 4);
      const tenant = 'capped';
      await routers[0].api('PUT', `/v1/tenants/${tenant}`, { qos: { ingressRateLimit: '500Mbps' } });
      const site = (host: number, { namespace }: Site, ip: string) =>
        new Site(routers[host], namespace, { tenant, flags: ['--ip', ip] });
      const loads = [1, 2, 3].map((host) => ({
        pair: { server: site(0, hosts.server, `10.1.${host}.1`), client: site(host, hosts.client, `10.1.${host}.2`) },
      }));
      const [megabits] = await megabitsOf(loads);
      const again = await Promise.all(
        routers.map((it) => it.metric('verbway_tenant_retransmissions_total', { tenant })),
      );
      return { share: megabits / 500, again: again.reduce((sum, count) => sum + count) };
    }),
  );

  const onSlowLink = (it: Probe) => probe(it.name, it.unit, () => shaped(200, it.measure));
  return [
    ...[200, 2000].flatMap((megabits) => [
      ...[1, 4, 9].flatMap((weight) => weights(megabits, weight, '')),
      ...weights(megabits, 4, ', READ against WRITE', { reads: true }),
      ...weights(megabits, 4, ', 64 QPs against 1', { qps: 64 }),
    ]),
    { probe: guarantee },
    { probe: ingress('share', 'ingressRateLimit of 500 Mb/s, three sending hosts', 'of the cap') },
    { probe: ingress('again', 'ingressRateLimit: retransmissions', 'packets') },
    ...priorityRows(hosts, '200 Mb/s, ', { latency: 40_000, bulk: 300 }).map((row) => ({
      probe: onSlowLink(row.probe),
      baseline: row.baseline && onSlowLink(row.baseline),
    })),
  ];
}) satisfies Suite;
