import { pipeline, tcpBaselines, ucxBaselines } from '../baselines.js';
import { latency, stream } from '../perftest.js';
import { KIB, MIB, type Suite } from '../row.js';
import { bandwidthRows, latencyRows } from '../shapes.js';
import { containers } from '../sites.js';

export default (async (scope) => {
  const pair = await containers(scope);
  const [tcp, ucx] = [tcpBaselines(pair), ucxBaselines(pair)];
  const [send, pollingTcp] = [latency(pair, 'ib_send_lat'), tcp.polling()];
  return [
    ...[4 * KIB, 64 * KIB, MIB, 64 * MIB].flatMap((bytes) =>
      ['write', 'read', 'send'].flatMap((operation) =>
        bandwidthRows(stream(pair, `ib_${operation}_bw`, bytes), ucx.stream(bytes)),
      ),
    ),
    { probe: stream(pair, 'ib_write_bw').bandwidth, baseline: pipeline(1) },
    { probe: stream(pair, 'ib_write_bw').bandwidth, baseline: tcp.stream.bandwidth },
    {
      probe: stream(pair, 'ib_send_bw -c UD', 4 * KIB).bandwidth,
      baseline: { ...stream(pair, 'ib_send_bw', 4 * KIB).bandwidth, name: 'RC' },
    },
    ...['write', 'send'].map((operation) => ({
      probe: stream(pair, `ib_${operation}_bw`, 64).rate,
      baseline: ucx.stream(64).rate,
    })),
    { probe: send.median, baseline: ucx.latency },
    { probe: send.p99, baseline: pollingTcp.median },
    ...latencyRows(latency(pair, 'ib_send_lat -e'), tcp.sleeping()),
    ...['read', 'atomic'].flatMap((operation) => latencyRows(latency(pair, `ib_${operation}_lat`), tcp.polling())),
    ...[64, 4 * KIB].flatMap((bytes) => {
      const write = latency(pair, 'ib_write_lat', bytes);
      return [
        { probe: write.median, baseline: tcp.polling(bytes).median },
        { probe: write.p99, baseline: tcp.sleeping(bytes).p99 },
      ];
    }),
  ];
}) satisfies Suite;
