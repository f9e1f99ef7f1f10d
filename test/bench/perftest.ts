import { resultRows, runPair } from '../programs/pair.js';
import type { SitePair } from '../support/index.js';
import { probe } from './row.js';

export const MIB = 1 << 20;

async function resultOf(pair: SitePair, command: string) {
  const { client } = await runPair(pair, command.split(' '));
  const [row] = resultRows(client);
  if (!row) throw new Error(`no result in:\n${client}`);
  return row;
}

/** Runs for `seconds`; perftest leaves out the first and last second. */
export async function gigabits(pair: SitePair, command: string, seconds = 4) {
  return (await resultOf(pair, `${command} -D ${seconds} -f 1 --report_gbits`))[3];
}

export async function latencies(pair: SitePair, command: string, iterations = 20_000) {
  const row = await resultOf(pair, `${command} -s 64 -n ${iterations}`);
  return { median: row[4], p99: row[7] };
}

export const bandwidth = (pair: SitePair, program: string) =>
  probe(
    `${program}, 1 MiB`,
    'Gb/s',
    async () => (await resultOf(pair, `${program} -s ${MIB} -n 8000 -N --report_gbits`))[3],
  );

export const latency = (pair: SitePair, program: string) =>
  probe(`${program}, 64 B, median`, 'µs', async () => (await latencies(pair, program)).median);

export const messageRate = (pair: SitePair) =>
  probe('ib_write_bw, 64 B', 'M/s', async () => (await resultOf(pair, 'ib_write_bw -s 64 -D 3 -f 1'))[4]);
