import { pipeline, tcpBaselines } from '../baselines.js';
import { latency, stream } from '../perftest.js';
import type { Suite } from '../row.js';
import { latencyRows } from '../shapes.js';
import { containers, ON_THE_SWITCH } from '../sites.js';

export default (async (scope) => {
  const pair = await containers(scope, ON_THE_SWITCH);
  const tcp = tcpBaselines(pair);
  return [
    ...['write', 'read', 'send'].flatMap((operation) => {
      const { bandwidth, cpu } = stream(pair, `ib_${operation}_bw`);
      return [{ probe: bandwidth, baseline: pipeline(2) }, { probe: cpu }];
    }),
    ...['send', 'write', 'read'].flatMap((operation) =>
      latencyRows(latency(pair, `ib_${operation}_lat`), tcp.polling()),
    ),
    { probe: stream(pair, 'ib_write_bw', 64).rate, baseline: tcp.messageRate },
  ];
}) satisfies Suite;
