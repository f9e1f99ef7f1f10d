import { routerAddress } from '../links/paths.js';
import { built, type Namespace, run, type SitePair } from '../support/index.js';
import type { Security } from './hosts.js';
import { MIB, messagesFor, probe } from './row.js';
import { latencyProbes, streamProbes } from './shapes.js';
import { withCpuSeconds } from './usage.js';

let nextPort = 5300;

/** Runs a tool with its ends pinned apart; unpinned figures swing fourfold. */
async function pinned([here, there]: Namespace[], server: string, client: string, address = here.address) {
  const port = nextPort++;
  const words = (text: string) => `${text} -p ${port}`.replace('ADDRESS', address).split(' ');
  const listener = here.start(['taskset', '-c', '0', ...words(server)]);
  await listener.until('listened', () => here.listens(port));
  const [output, cpuSeconds] = await withCpuSeconds(() => there.run(['taskset', '-c', '1', ...words(client)]));
  await listener.stop('SIGKILL');
  const figure = (pattern: RegExp) => {
    const match = output.match(pattern);
    if (!match) throw new Error(`no ${pattern} in:\n${output}`);
    return Number(match[1]);
  };
  return { figure, cpuSeconds };
}

export function tcpBaselines({ server, client }: SitePair) {
  const ends = [server.namespace, client.namespace];
  const sockperf = (mode: string, flags: string) =>
    pinned(ends, `sockperf sr --tcp -i ADDRESS${flags}`, `sockperf ${mode} --tcp -t 1 -i ADDRESS${flags}`);
  const pingPong = (name: string, flags: string, bytes: number) =>
    latencyProbes(name, async () => {
      const { figure } = await sockperf(`pp -m ${bytes}`, flags);
      return { median: figure(/percentile 50.000 =\s*([\d.]+)/), p99: figure(/percentile 99.000 =\s*([\d.]+)/) };
    });
  return {
    stream: streamProbes('TCP', async () => {
      const { figure, cpuSeconds } = await pinned(ends, 'iperf3 -s -1', 'iperf3 -c ADDRESS -l 1M -t 1 -f g');
      const gigabits = figure(/([\d.]+) Gbits\/sec\s+receiver/);
      return { gigabits, millions: (gigabits * 125) / MIB, cpu: cpuSeconds / (gigabits / 8) };
    }),
    polling: (bytes = 64) => pingPong('polling TCP', ' --nonblocked', bytes),
    sleeping: (bytes = 64) => pingPong('sleeping TCP', '', bytes),
    messageRate: probe(
      'TCP',
      'M/s',
      async () => (await sockperf('tp -m 64', ' --nonblocked')).figure(/Rate is (\d+)/) / 1e6,
    ),
  };
}

/** Between two routers' namespaces, without the first and last second, as perftest's `-D` measures. */
export const lastingTcp = (ends: Namespace[], seconds: number) =>
  probe('TCP', 'Gb/s', async () => {
    const client = `iperf3 -c ADDRESS -l 1M -O 1 -t ${seconds - 2} -f g`;
    return (await pinned(ends, 'iperf3 -s -1', client, routerAddress(0))).figure(/([\d.]+) Gbits\/sec\s+receiver/);
  });

/** Program, ring, relay, TCP, relay, ring and program, with no checks. Its latency is the median. */
export function bareRelay({ server, client }: SitePair, security: Security) {
  const figure = async (task: string, pattern: RegExp) => {
    const command = (role: string) => `${built('bare-relay')} ${role} ${security} ${task} ADDRESS`;
    return (await pinned([server.namespace, client.namespace], command('listen'), command('dial'))).figure(pattern);
  };
  return {
    stream: (bytes: number, messages: number) =>
      probe('bare relay', 'Gb/s', () => figure(`stream ${bytes} ${messages}`, /rate (\S+)/)),
    latency: probe('bare relay', 'µs', () => figure('ping-pong 64 10000', /median (\S+)/)),
  };
}

/** UCX over shared memory, which needs both ends in one container. */
export function ucxBaselines({ server: { namespace } }: SitePair) {
  const program = 'env UCX_TLS=posix,self ucx_perftest';
  const perftest = (test: string) => pinned([namespace, namespace], program, `${program} ADDRESS ${test}`);
  // Iterations; latency at the percentile, average and overall; MB/s and messages a second, both average and overall.
  const column = (index: number) => new RegExp(`^Final:(?:\\s+[\\d.]+){${index}}\\s+([\\d.]+)`, 'm');
  return {
    stream: (bytes: number) =>
      streamProbes('UCX', async () => {
        const messages = messagesFor(bytes);
        const warmUp = Math.min(10_000, Math.ceil(messages / 50));
        const { figure, cpuSeconds } = await perftest(`-t tag_bw -s ${bytes} -n ${messages} -w ${warmUp}`);
        const rate = figure(column(7));
        return {
          gigabits: 8e-9 * bytes * rate,
          millions: rate / 1e6,
          cpu: cpuSeconds / ((bytes * (messages + warmUp)) / 1e9),
        };
      }),
    latency: probe('UCX', 'µs', async () => (await perftest('-t tag_lat -s 64 -n 500000')).figure(column(1))),
  };
}

/** Processes that pass 1 MiB messages through rings with no checks. */
export const pipeline = (rings: 1 | 2) =>
  probe(rings === 1 ? 'one bare ring' : 'pipeline', 'Gb/s', async () =>
    Number(await run([built('pipeline'), String(rings)])),
  );
