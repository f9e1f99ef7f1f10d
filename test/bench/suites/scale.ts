import { oneHost, type Program } from '../../support/index.js';
import { CROWD_QPS, fillWithCrowds, startCrowd } from '../crowds.js';
import { stream } from '../perftest.js';
import { figuresOf, probe, type Suite } from '../row.js';
import { idleCpuPercent, residentKib } from '../usage.js';

export default (async (scope) => {
  const [empty, crowded] = [await oneHost(scope), await oneHost(scope)];
  const { pid } = crowded.router.program;
  const residentWhenEmpty = residentKib(pid);
  await fillWithCrowds(crowded.router);

  let streams = 0;
  const crowdStream = async (pairs: number) => {
    const crowds: Program[] = [];
    while (crowds.length < pairs) crowds.push(await startCrowd(empty.router, streams++, 1));
    const start = Number(process.hrtime.bigint()) / 1e9 + 2;
    for (const crowd of crowds) crowd.write(`${start}\n`);
    const rates = await Promise.all(crowds.map(async (crowd) => Number((await crowd.succeeded()).split('rate')[1])));
    const total = rates.reduce((sum, rate) => sum + rate);
    return { total, fairness: total ** 2 / pairs / rates.reduce((sum, rate) => sum + rate ** 2, 0) };
  };
  const many = figuresOf(() => crowdStream(256));
  const alone = { name: 'alone' };
  return [
    {
      probe: probe('router CPU, 1,000 endpoints, 20,000 idle QPs', '% of a core', () => idleCpuPercent(pid)),
    },
    {
      probe: probe(
        'router memory for each idle QP',
        'KiB',
        async () => (residentKib(pid) - residentWhenEmpty) / CROWD_QPS,
      ),
    },
    {
      probe: stream(crowded, 'ib_write_bw').bandwidth,
      baseline: { ...stream(empty, 'ib_write_bw').bandwidth, ...alone },
    },
    {
      probe: stream(crowded, 'ib_write_bw', 64).rate,
      baseline: { ...stream(empty, 'ib_write_bw', 64).rate, ...alone },
    },
    {
      probe: many('total', '256 tenants with a pair each, 64 KiB writes', 'Gb/s'),
      baseline: probe('one pair', 'Gb/s', async () => (await crowdStream(1)).total),
    },
    { probe: many('fairness', 'Jain fairness of those', '') },
  ];
}) satisfies Suite;
