import { strictHost } from '../../nic/strict-fabric.js';
import { latency, stream } from '../perftest.js';
import type { Suite } from '../row.js';

/** The NIC path on the strict test device, whose own work for a request is done by the engine's thread too. */
export default (async (scope) => {
  const pair = await strictHost(scope, 'mlx5', { args: ['--engine-threads', '1'] });
  const { median, p99 } = latency(pair, 'ib_send_lat');
  return [
    { probe: median },
    { probe: p99 },
    { probe: stream(pair, 'ib_write_bw', 64).rate },
    { probe: stream(pair, 'ib_write_bw -t 512 -l 32', 64, 5_120_000).rate },
  ];
}) satisfies Suite;
