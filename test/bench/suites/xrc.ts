import type { SitePair } from '../../support/index.js';
import { latency, stream } from '../perftest.js';
import { MIB, type Probe, type Suite } from '../row.js';
import { containers } from '../sites.js';

const CASES: ((pair: SitePair, flags: string) => Probe)[] = [
  (pair, flags) => stream(pair, `ib_write_bw${flags}`, MIB).bandwidth,
  (pair, flags) => stream(pair, `ib_write_bw${flags}`, 64).rate,
  (pair, flags) => latency(pair, `ib_send_lat${flags}`).median,
];

export default (async (scope) => {
  const pair = await containers(scope);
  return CASES.map((probe) => ({ probe: probe(pair, ' -c XRC'), baseline: { ...probe(pair, ''), name: 'RC' } }));
}) satisfies Suite;
