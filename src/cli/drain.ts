import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { VerbwayError } from '../common/errors.js';
import type { DrainView } from '../common/report-schemas.js';
import { parseDuration } from '../common/units.js';
import { addConnectionOptions, connect } from './connection.js';
import { print } from './output.js';

const POLL_MS = 200;

function describe({ draining, clients }: DrainView): string {
  if (!draining) return 'the router takes new clients again';
  return clients === 0 ? 'drained: the router can be restarted' : `draining: ${clients} still connected`;
}

export function define(command: Command): void {
  addConnectionOptions(command)
    .option('--timeout <time>', 'fail if clients remain after this long; the router goes on draining')
    .option('--no-wait', 'start draining and return')
    .option('--cancel', 'take new clients again')
    .action(async ({ timeout, wait, cancel }: { timeout?: string; wait: boolean; cancel?: boolean }) => {
      const { client, flags } = connect(command);
      const deadline = timeout === undefined ? Infinity : Date.now() + parseDuration(timeout, '--timeout', 's') / 1000;
      let state = (await client.send<DrainView>('PUT', '/v1/drain', { draining: !cancel })).body;
      for (let reported = 0; wait && !cancel && state.clients > 0; ) {
        if (Date.now() >= deadline) {
          const advice = '"verbway top" shows them, and "verbway drain --cancel" gives up';
          throw new VerbwayError('draining', `${state.clients} still connected after ${timeout}: ${advice}`);
        }
        if (state.clients !== reported) console.error(describe(state));
        reported = state.clients;
        await sleep(POLL_MS);
        state = await client.get<DrainView>('/v1/drain');
        if (!state.draining) throw new VerbwayError('conflict', 'the drain was cancelled, or the router restarted');
      }
      print(flags, state, describe);
    });
}
