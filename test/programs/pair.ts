import type { Program, SitePair } from '../support/index.js';
import { aided, listening, pace } from './stock-aid.js';

let nextPort = 18600;

export interface RunningPair {
  server: Program;
  client: Program;
}

/** Starts the server of a perftest or pingpong command on a port of its own, then its client. */
export async function startPair(pair: SitePair, argv: string[]): Promise<RunningPair> {
  const port = nextPort++;
  const isPerftest = argv[0].startsWith('ib_');
  const command = [...argv, '-p', String(port), ...(isPerftest ? ['-F'] : [])];
  const server = pair.server.start(aided(['stdbuf', '-oL', ...command]));
  if (argv.includes('-R')) await listening(server);
  else await server.until('listened', () => pair.server.namespace.listens(port), 120_000);
  return { server, client: pace(server, pair.client.start(aided([...command, pair.server.address]))) };
}

/** Waits for both ends to succeed. If one fails, the other is ended and the error shows both. */
export async function finishPair({ server, client }: RunningPair, timeoutMs?: number) {
  try {
    const [serverOutput, clientOutput] = await Promise.all([server.succeeded(timeoutMs), client.succeeded(timeoutMs)]);
    return { server: serverOutput, client: clientOutput };
  } catch {
    await Promise.all([server.stop(), client.stop()]);
    throw new Error(`${server.failure(`${server.status}`).message}\n${client.failure(`${client.status}`).message}`);
  }
}

/** Runs a perftest or pingpong command on both ends, to its end. */
export async function runPair(pair: SitePair, argv: string[], timeoutMs?: number) {
  return finishPair(await startPair(pair, argv), timeoutMs);
}

/** Runs a server that listens through rdma_cm, and its client, to their end. */
export async function runOverCm(pair: SitePair, serverArgv: string[], clientArgv: string[]) {
  const server = await listening(pair.server.start(aided(serverArgv)));
  return finishPair({ server, client: pair.client.start(clientArgv) });
}

/** The numeric rows of perftest's result table. */
export function resultRows(output: string) {
  return output
    .split('\n')
    .filter((line) => /^\s*\d+\s+\d+\s+[\d.]+/.test(line))
    .map((line) => line.trim().split(/\s+/).map(Number));
}
