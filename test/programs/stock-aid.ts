import { built, type Program } from '../support/index.js';

/** stock-aid.c. A container's image needs it at this same path. */
export const STOCK_AID = built('stock-aid.so');
/** What it prints on the standard error each time that its program has begun to listen. */
export const LISTENING = 'now listening\n';

/** The argument vector that runs `argv` with it. */
export const aided = (argv: string[]) => ['sh', '-c', 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"', STOCK_AID, ...argv];

/** Gives an aided server once it listens. */
export async function listening(server: Program) {
  await server.until('listened', () => server.stderr.includes(LISTENING), 120_000);
  return server;
}
