import { setTimeout as sleep } from 'node:timers/promises';
import type { Program, SitePair } from '../support/index.js';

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
  const server = pair.server.start(['stdbuf', '-oL', ...command]);
  const startClient = () => pair.client.start([...command, pair.server.address]);
  if (!argv.includes('-R')) {
    await server.until('listened', () => pair.server.namespace.listens(port), 120_000);
    return { server, client: startClient() };
  }
  // perftest prints its banner just before it listens, so a client may still be too early.
  await server.printed(/Waiting for client/, 120_000);
  for (let attempt = 0; ; attempt++) {
    const client = startClient();
    await Promise.race([client.exited, server.printed(/Dual-port/, 120_000).catch(() => {})]);
    if (client.status === undefined || /Dual-port/.test(server.output) || attempt === 5) return { server, client };
    await sleep(200);
  }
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

// Preempted while it calibrates its clock, perftest gives up or divides by zero.
const MISCALIBRATED = /Correlation coefficient|^\s*\d+\s+\d+\s+inf\s/m;

/** Runs a pair to its end, and again if perftest could not calibrate its clock. */
export async function runPair(pair: SitePair, argv: string[], timeoutMs?: number) {
  for (let attempt = 0; ; attempt++) {
    try {
      const running = await startPair(pair, argv);
      const output = await finishPair(running, timeoutMs);
      if (attempt === 20 || !MISCALIBRATED.test(running.client.output)) return output;
    } catch (error) {
      if (attempt === 20 || !MISCALIBRATED.test(String(error))) throw error;
    }
  }
}

/** The numeric rows of perftest's result table. */
export function resultRows(output: string) {
  return output
    .split('\n')
    .filter((line) => /^\s*\d+\s+\d+\s+[\d.]+/.test(line))
    .map((line) => line.trim().split(/\s+/).map(Number));
}
