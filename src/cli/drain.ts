import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { VerbwayError } from '../common/errors.js';
import type { DrainView } from '../common/report-schemas.js';
import { parseDuration } from '../common/units.js';
import { addConnectionOptions, connect } from './connection.js';
import { print } from './output.js';

const POLL_MS = 200;

interface Flags {
  all?: boolean;
  timeout?: string;
  wait: boolean;
  cancel?: boolean;
}

export function define(command: Command): void {
  addConnectionOptions(command)
    .option('--all', 'also wait for the clients that would only pause')
    .option('--timeout <time>', 'fail if clients remain after this long; the router goes on draining')
    .option('--no-wait', 'start draining and return')
    .option('--cancel', 'take new clients again')
    .action(async ({ all, timeout, wait, cancel }: Flags) => {
      const { client, flags } = connect(command);
      const awaited = ({ clients, atRisk }: DrainView): number => (all ? clients : (atRisk ?? clients)); // A 0.1 router loses all.
      const describe = (state: DrainView): string => {
        if (!state.draining) return 'the router takes new clients again';
        if (awaited(state) > 0) return `draining: ${awaited(state)} still connected`;
        return `drained: the router can be restarted${state.clients > 0 ? `, and ${state.clients} will only pause` : ''}`;
      };
      const deadline = timeout === undefined ? Infinity : Date.now() + parseDuration(timeout, '--timeout', 's') / 1000;
      let state = (await client.send<DrainView>('PUT', '/v1/drain', { draining: !cancel })).body;
      for (let reported = 0; wait && !cancel && awaited(state) > 0; ) {
        if (Date.now() >= deadline) {
          const advice = '"verbway top" shows them, and "verbway drain --cancel" gives up';
          throw new VerbwayError('draining', `${awaited(state)} still connected after ${timeout}: ${advice}`);
        }
        if (awaited(state) !== reported) console.error(describe(state));
        reported = awaited(state);
        await sleep(POLL_MS);
        state = await client.get<DrainView>('/v1/drain');
        if (!state.draining) throw new VerbwayError('conflict', 'the drain was cancelled, or the router restarted');
      }
      print(flags, state, describe);
    });
}
