import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { VerbwayError } from '../common/errors.js';
import type { StatusView } from '../common/report-schemas.js';
import { RouterUnreachableError } from '../common/rest-client.js';
import { addConnectionOptions, connect } from './connection.js';
import { print } from './output.js';

const POLL_MS = 50;
const PATIENCE_MS = 60_000;

export function define(command: Command): void {
  addConnectionOptions(command).action(async () => {
    const { client, flags } = connect(command);
    const before = await client.get<StatusView>('/v1/status');
    await client.send('POST', '/v1/restart');
    for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(POLL_MS)) {
      const status = await client.get<StatusView>('/v1/status').catch((error: unknown) => {
        if (error instanceof RouterUnreachableError) return before;
        throw error;
      });
      if (status.startedAt === before.startedAt) continue;
      print(flags, status, ({ version }) => `restarted: version ${version} is serving`);
      return;
    }
    throw new VerbwayError('unavailable', `the next router has not answered in ${PATIENCE_MS / 1000} s: see its log`);
  });
}
