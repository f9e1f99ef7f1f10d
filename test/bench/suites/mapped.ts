import { built, oneHost, pairWith, run } from '../../support/index.js';
import { tcpBaselines } from '../baselines.js';
import { bandwidth, latency } from '../perftest.js';
import { probe, type Suite } from '../row.js';

export default (async (scope) => {
  const pair = pairWith(await oneHost(scope), { memory: 'mapped' });
  const memcpy = probe('memcpy of 1 MiB', 'Gb/s', async () => Number(await run([built('memcpy-rate')])));
  return [
    { probe: bandwidth(pair, 'ib_write_bw'), baseline: memcpy, goal: { min: 0.7 } },
    { probe: latency(pair, 'ib_write_lat'), baseline: tcpBaselines(pair).sleepingLatency, goal: { max: 0.4 } },
  ];
}) satisfies Suite;
