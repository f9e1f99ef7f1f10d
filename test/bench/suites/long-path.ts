import { lengthen } from '../../links/paths.js';
import { lastingTcp } from '../baselines.js';
import { pinnedHosts } from '../hosts.js';
import { gigabits } from '../perftest.js';
import { MIB, probe, type Suite } from '../row.js';

const SECONDS = 4;

export default (async (scope) => {
  const pair = await pinnedHosts(scope, 'none');
  // Large packets, so that the program that delays them is not the limit.
  await lengthen(scope, pair.routers, { roundTripMs: 20, mtu: 65_000 });
  const baseline = lastingTcp(
    pair.routers.map(({ namespace }) => namespace),
    SECONDS,
  );
  return ['write', 'read'].map((operation) => ({
    probe: probe(`ib_${operation}_bw, 1 MiB, 20 ms round trip, plain`, 'Gb/s', () =>
      gigabits(pair, `ib_${operation}_bw -s ${MIB} -Q 1`, SECONDS),
    ),
    baseline,
  }));
}) satisfies Suite;
