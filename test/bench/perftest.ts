import { resultRows, runPair } from '../programs/pair.js';
import type { SitePair } from '../support/index.js';
import { MIB, messagesFor, sizeText } from './row.js';
import { type Latency, latencyProbes, type Stream, streamProbes } from './shapes.js';
import { withCpuSeconds } from './usage.js';

async function resultOf(pair: SitePair, command: string) {
  const { client } = await runPair(pair, command.split(' '), 300_000);
  const [row] = resultRows(client);
  if (!row) throw new Error(`no result in:\n${client}`);
  return row;
}

/** Runs for `seconds`; perftest leaves out the first and last second. */
export async function gigabits(pair: SitePair, command: string, seconds = 4) {
  return (await resultOf(pair, `${command} -D ${seconds} -f 1 --report_gbits`))[3];
}

export function stream(pair: SitePair, program: string, bytes = MIB, messages = messagesFor(bytes)): Stream {
  return streamProbes(`${program}, ${sizeText(bytes)}`, async () => {
    const command = `${program} -s ${bytes} -n ${messages} -N --report_gbits`;
    const [row, cpuSeconds] = await withCpuSeconds(() => resultOf(pair, command));
    return { gigabits: row[3], millions: row[4], cpu: cpuSeconds / ((bytes * messages) / 1e9) };
  });
}

export async function latencies(pair: SitePair, program: string, bytes: number, iterations: number) {
  const row = await resultOf(pair, `${program}${program.includes('atomic') ? '' : ` -s ${bytes}`} -n ${iterations}`);
  return { median: row[4], p99: row[7] };
}

export function latency(pair: SitePair, program: string, bytes = 64, iterations = 50_000): Latency {
  const name = program.includes('atomic') ? program : `${program}, ${sizeText(bytes)}`;
  return latencyProbes(name, () => latencies(pair, program, bytes, iterations));
}
