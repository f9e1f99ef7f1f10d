import { built, oneHost, pairWith, run } from '../../support/index.js';
import { tcpBaselines } from '../baselines.js';
import { latency, stream } from '../perftest.js';
import { probe, type Suite } from '../row.js';
import { latencyRows } from '../shapes.js';

export default (async (scope) => {
  const pair = pairWith(await oneHost(scope), { memory: 'mapped' });
  const memcpy = probe('memcpy of 1 MiB', 'Gb/s', async () => Number(await run([built('memcpy-rate')])));
  return [
    { probe: stream(pair, 'ib_write_bw').bandwidth, baseline: memcpy },
    ...latencyRows(latency(pair, 'ib_write_lat'), tcpBaselines(pair).polling()),
  ];
}) satisfies Suite;
