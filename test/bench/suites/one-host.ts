import { oneHost } from '../../support/index.js';
import { tcpBaselines } from '../baselines.js';
import { bandwidth, latency, messageRate } from '../perftest.js';
import type { Suite } from '../row.js';

export default (async (scope) => {
  const pair = await oneHost(scope);
  const tcp = tcpBaselines(pair);
  return [
    { probe: bandwidth(pair, 'ib_write_bw'), baseline: tcp.bandwidth, goal: { min: 2.5 } },
    { probe: bandwidth(pair, 'ib_read_bw'), baseline: tcp.bandwidth, goal: { min: 2 } },
    { probe: bandwidth(pair, 'ib_send_bw'), baseline: tcp.bandwidth, goal: { min: 2 } },
    { probe: latency(pair, 'ib_send_lat'), baseline: tcp.pollingLatency, goal: { max: 0.7 } },
    { probe: latency(pair, 'ib_write_lat'), baseline: tcp.sleepingLatency, goal: { max: 1 } },
    { probe: latency(pair, 'ib_read_lat'), baseline: tcp.sleepingLatency, goal: { max: 1 } },
    { probe: messageRate(pair), baseline: tcp.messageRate, goal: { min: 12 } },
  ];
}) satisfies Suite;
