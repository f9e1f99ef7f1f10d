import { twoHosts } from '../../support/index.js';
import { tcpBaselines } from '../baselines.js';
import { connectionRate } from '../connections.js';
import { latency, stream } from '../perftest.js';
import { MIB, type Suite } from '../row.js';
import { bandwidthRows, latencyRows } from '../shapes.js';

export default (async (scope) => {
  const pair = await twoHosts(scope);
  const tcp = tcpBaselines(pair);
  return [
    ...['write', 'read'].flatMap((operation) =>
      bandwidthRows(stream(pair, `ib_${operation}_bw`, MIB, 4000), tcp.stream),
    ),
    ...latencyRows(latency(pair, 'ib_send_lat', 64, 20_000), tcp.polling()),
    { probe: stream(pair, 'ib_write_bw', 64, 2_000_000).rate, baseline: tcp.messageRate },
    { probe: connectionRate(pair) },
  ];
}) satisfies Suite;
