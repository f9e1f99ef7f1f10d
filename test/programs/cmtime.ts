import assert from 'node:assert/strict';
import { built, type SitePair } from '../support/index.js';

const WITH_MANY_FILES = ['sh', '-c', 'ulimit -n "$(ulimit -Hn)" && exec "$@"', 'sh'];

/** The server is ours: cmtime's own takes from an empty work list, and crashes, if a wake-up comes late. */
export async function runCmtime(pair: SitePair, connections: number) {
  const port = '7105';
  const server = pair.server.start([...WITH_MANY_FILES, built('cm-churn'), 'serve', port]);
  await server.printed(/listening/, 120_000);
  const flags = ['-s', pair.server.address, '-p', port, '-c', String(connections), '-t', '20000'];
  const client = pair.client.start([...WITH_MANY_FILES, 'cmtime', ...flags]);
  assert.match(await client.succeeded(), /^connect +: /m);
  assert.doesNotMatch(client.output, /error|fail/);
  assert.equal(server.status, undefined, server.output);
  await server.stop();
  return client.stdout;
}
