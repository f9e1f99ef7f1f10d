import { finishPair, resultRows, runPair } from '../programs/pair.js';
import { eventually, type Program, type SitePair } from '../support/index.js';

/** Gives what the client printed. `-V` makes it compare the bytes that come back. */
export async function rping({ server, client }: SitePair) {
  const listener = server.start(['stdbuf', '-oL', 'rping', '-s', '-d', '-C', '3']);
  await listener.printed(/rdma_listen/, 90_000);
  // It prints that just before it listens.
  const ping = ['rping', '-c', '-a', server.address, '-C', '3', '-V', '-v'];
  const pinger = await eventually(async () => {
    const attempt = await client.start(ping).finished();
    return attempt.stderr.includes('RDMA_CM_EVENT_REJECTED') ? false : attempt;
  });
  return (await finishPair({ server: listener, client: pinger as Program })).client;
}

/** Gives the message size and count that a short bandwidth test over rdma_cm reported. */
export async function bandwidthRun(pair: SitePair, program: string) {
  const { client } = await runPair(pair, [program, '-R', '-n', '20']);
  return resultRows(client)[0]?.slice(0, 2);
}
