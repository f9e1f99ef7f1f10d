import { resultRows, runOverCm, runPair } from '../programs/pair.js';
import type { SitePair } from '../support/index.js';

/** Gives what the client printed. `-V` makes it compare the bytes that come back. */
export async function rping(pair: SitePair) {
  const ping = ['rping', '-c', '-a', pair.server.address, '-C', '3', '-V', '-v'];
  return (await runOverCm(pair, ['rping', '-s', '-C', '3'], ping)).client;
}

/** Gives the message size and count that a short bandwidth test over rdma_cm reported. */
export async function bandwidthRun(pair: SitePair, program: string) {
  const { client } = await runPair(pair, [program, '-R', '-n', '20']);
  return resultRows(client)[0]?.slice(0, 2);
}
