import { existsSync, readdirSync } from 'node:fs';
import { finishPair } from '../programs/pair.js';
import { listening } from '../programs/stock-aid.js';
import { built, type Site, type SitePair } from '../support/index.js';

/** rdma-core's, which turns a program's sockets into rsockets. */
export const RSPRELOAD =
  readdirSync('/usr/lib')
    .map((folder) => `/usr/lib/${folder}/rsocket/librspreload.so`)
    .find((path) => existsSync(path)) ?? '/usr/lib/rsocket/librspreload.so';

export const preloading = (libraries: string[], argv: string[]) => [
  ...['sh', '-c', 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"', libraries.join(' ')],
  ...argv,
];

let lastPort = 7400;
export const freshPort = () => String(++lastPort);

/** Gives an rsocket server once a client can come. */
export const serve = (site: Pick<Site, 'start'>, argv: string[], libraries: string[] = []) =>
  listening(site.start(preloading([built('say-listening.so'), ...libraries], argv)));

/** Runs rstream or riostream at both ends, and gives the client's output. */
export async function runStream(pair: SitePair, command: string, libraries: string[] = []) {
  const argv = [...command.split(' '), '-p', freshPort()];
  const server = await serve(pair.server, argv, libraries);
  const client = pair.client.start(preloading(libraries, [...argv, '-s', pair.server.address]));
  const output = await finishPair({ server, client });
  if (/fail|error/i.test(server.output + client.output)) throw new Error(server.output + client.output);
  return output.client;
}

/** Runs iperf3 under librspreload.so, and gives the client's report. */
export async function runIperf(pair: SitePair, flags: string, [near, far]: string[][] = [[], []]) {
  const common = ['iperf3', '-p', freshPort()];
  const server = await serve(pair.server, [...near, ...common, '-s', '-1'], [RSPRELOAD]);
  const argv = [...far, ...common, '-J', '-c', pair.server.address, ...flags.split(' ')];
  const output = await finishPair({ server, client: pair.client.start(preloading([RSPRELOAD], argv)) });
  return JSON.parse(output.client);
}
