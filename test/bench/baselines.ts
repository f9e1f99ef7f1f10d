import type { SitePair } from '../support/index.js';
import { probe } from './row.js';

let nextPort = 5300;

/** Runs a TCP tool between the sites' namespaces with its ends pinned apart; unpinned figures swing fourfold. */
async function pinned(pair: SitePair, server: string, client: string, figure: RegExp) {
  const port = nextPort++;
  const words = (text: string) => `${text} -p ${port}`.replace('ADDRESS', pair.server.address).split(' ');
  const listener = pair.server.namespace.start(['taskset', '-c', '0', ...words(server)]);
  await listener.until('listened', () => pair.server.namespace.listens(port));
  const output = await pair.client.namespace.run(['taskset', '-c', '1', ...words(client)]);
  await listener.stop('SIGKILL');
  const match = output.match(figure);
  if (!match) throw new Error(`no ${figure} in:\n${output}`);
  return Number(match[1]);
}

export function tcpBaselines(pair: SitePair) {
  const sockperf = (mode: string, flags: string, figure: RegExp) =>
    pinned(
      pair,
      `sockperf sr --tcp -i ADDRESS${flags}`,
      `sockperf ${mode} --tcp -m 64 -t 1 -i ADDRESS${flags}`,
      figure,
    );
  const median = /percentile 50.000 =\s*([\d.]+)/;
  return {
    bandwidth: probe('TCP bandwidth', 'Gb/s', () =>
      pinned(pair, 'iperf3 -s -1', 'iperf3 -c ADDRESS -l 1M -t 2 -f g', /([\d.]+) Gbits\/sec\s+receiver/),
    ),
    pollingLatency: probe('polling TCP latency', 'µs', () => sockperf('pp', ' --nonblocked', median)),
    sleepingLatency: probe('sleeping TCP latency', 'µs', () => sockperf('pp', '', median)),
    messageRate: probe(
      'TCP message rate',
      'M/s',
      async () => (await sockperf('tp', ' --nonblocked', /Rate is (\d+)/)) / 1e6,
    ),
  };
}
