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

/** Lets an aided `perftest -R` client make its second connection, once the server listens for it. */
export function pace(server: Program, client: Program) {
  const release = () => {
    if (server.stderr.split(LISTENING).length <= 2) return;
    server.child.stderr?.off('data', release);
    client.write('\n');
  };
  server.child.stderr?.on('data', release);
  return client;
}
