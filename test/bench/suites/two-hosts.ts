import type { Scope } from '../../support/index.js';
import { bareRelay, tcpBaselines } from '../baselines.js';
import { connectionRate } from '../connections.js';
import { pinnedHosts, type Security } from '../hosts.js';
import { latency, stream } from '../perftest.js';
import { KIB, MIB, type Probe, probe, type Row, type Suite } from '../row.js';

const STREAM_BYTES = 2 ** 30;
const ROUND_TRIPS = 10_000;

const halved = ({ name, unit, measure }: Probe) => probe(`half of ${name}`, unit, async () => (await measure()) / 2);

async function rowsWith(scope: Scope, security: Security): Promise<Row[]> {
  const pair = await pinnedHosts(scope, security);
  const relay = bareRelay(pair, security);
  const tcp = tcpBaselines(pair);
  const [sends, reads] = ['send', 'read'].map((operation) => latency(pair, `ib_${operation}_lat`, 64, ROUND_TRIPS));
  const rows: Row[] = [
    ...[4 * KIB, 64 * KIB, MIB].flatMap((bytes) =>
      ['write', 'read', 'send'].map((operation) => ({
        probe: stream(pair, `ib_${operation}_bw`, bytes, STREAM_BYTES / bytes).bandwidth,
        baseline: relay.stream(bytes, STREAM_BYTES / bytes),
      })),
    ),
    { probe: sends.median, baseline: relay.latency },
    { probe: sends.p99, baseline: relay.latency },
    { probe: halved(reads.median), baseline: relay.latency },
    { probe: halved(reads.p99), baseline: relay.latency },
  ];
  if (security === 'tls') {
    for (const operation of ['write', 'send']) {
      rows.push({ probe: stream(pair, `ib_${operation}_bw`, 64, 1_000_000).rate, baseline: tcp.messageRate });
    }
    rows.push({ probe: stream(pair, 'ib_write_bw', MIB, 1000).bandwidth, baseline: tcp.stream.bandwidth });
    rows.push({ probe: connectionRate(pair) });
  }
  const suffix = security === 'tls' ? 'encrypted' : 'plain';
  return rows.map((row) => ({ ...row, probe: { ...row.probe, name: `${row.probe.name}, ${suffix}` } }));
}

export default (async (scope) => [
  ...(await rowsWith(scope, 'tls')),
  ...(await rowsWith(scope, 'none')),
]) satisfies Suite;
