import { freshPort, preloading, RSPRELOAD, runIperf, serve } from '../../rsockets/programs.js';
import { ResidentSite, type SitePair, twoHosts } from '../../support/index.js';
import { tcpBaselines } from '../baselines.js';
import { probe, type Row, type Suite } from '../row.js';
import { latencyProbes } from '../shapes.js';
import { containers } from '../sites.js';

/** As the baselines are. */
const PINS = ['0', '1'].map((cpu) => ['taskset', '-c', cpu]);

/** The baselines' own programs and flags, under librspreload.so. */
function rowsFor(pair: SitePair, where: string): Row[] {
  const tcp = tcpBaselines(pair);
  const bandwidth = probe(`iperf3, 1 MiB writes, ${where}`, 'Gb/s', async () => {
    const { end } = await runIperf(pair, '-l 1M -t 1', PINS);
    return end.sum_received.bits_per_second / 1e9;
  });
  const pingPong = (name: string, flags: string[]) =>
    latencyProbes(`sockperf, ${name}, ${where}`, async () => {
      const common = ['--tcp', '-i', pair.server.address, '-p', freshPort(), ...flags];
      const server = await serve(pair.server, [...PINS[0], 'sockperf', 'sr', ...common], [RSPRELOAD]);
      // sockperf sizes its table of times by --mps, and by default for 600,000 round trips a second.
      const argv = [...PINS[1], 'sockperf', 'pp', '-m', '64', '-t', '1', '--mps', '5000000', ...common];
      const output = await pair.client.run(preloading([RSPRELOAD], argv));
      await server.stop('SIGKILL');
      const percentile = (rank: number) =>
        Number(new RegExp(`percentile ${rank}.000 =\\s*([\\d.]+)`).exec(output)?.[1]);
      return { median: percentile(50), p99: percentile(99) };
    });
  return [
    { probe: bandwidth, baseline: tcp.stream.bandwidth },
    { probe: pingPong('polling', ['--nonblocked']).median, baseline: tcp.polling().median },
    { probe: pingPong('blocking', []).median, baseline: tcp.sleeping().median },
  ];
}

export default (async (scope) => [
  ...rowsFor(await containers(scope), 'one host'),
  ...rowsFor(await ResidentSite.pair(await twoHosts(scope)), 'two hosts').slice(0, 2),
]) satisfies Suite;
