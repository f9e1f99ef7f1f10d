import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, type Scope, twoHosts } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { routerAddress } from './paths.js';

/** Hours, so that a recovery that relies on the timeout fails its test. */
const LONGEST = 31;
const MEDDLER_PORT = '7500';
/** Round 3 of checked-traffic.c moves 64 KiB of `fill_pattern`. These are two of its words. */
const PAYLOAD = Buffer.from(
  BigUint64Array.from([1024n, 1032n], (offset) => (offset + 1n + (3n << 32n)) * 0x9e3779b97f4a7c15n + 3n).buffer,
);

/** Traffic between two hosts, whose link passes the test's relay. */
async function startRelayed(scope: Scope, args: string[]) {
  const hosts = await twoHosts(scope, { args });
  const [dialler, listener] = hosts.routers;
  const file = join(scope.directory(), 'capture');
  const script = fileURLToPath(new URL('meddler.ts', import.meta.url));
  const relay = [process.execPath, '--import', 'tsx', script, routerAddress(1), MEDDLER_PORT, '7472', file];
  const meddler = listener.namespace.start(relay);
  await meddler.printed(/ready/);
  const rules = [
    'add table ip relay',
    'add chain ip relay out { type route hook output priority 0; }',
    'add chain ip relay in { type filter hook input priority 0; }',
    `add rule ip relay out tcp dport 7472 tcp dport set ${MEDDLER_PORT}`,
    `add rule ip relay in tcp sport ${MEDDLER_PORT} tcp sport set 7472`,
  ];
  await dialler.namespace.run(['nft', rules.join('; ')]);
  const traffic = await Traffic.start(hosts, { timeout: LONGEST });
  await traffic.advances(4);
  return { traffic, meddler, routers: hosts.routers, capture: () => readFileSync(file) };
}

describe.runIf(needs('userns', 'etcd', 'nft'))('a link between hosts', () => {
  const scope = suiteScope();
  let relayed: Awaited<ReturnType<typeof startRelayed>>;
  beforeAll(async () => {
    relayed = await startRelayed(scope, []);
  });

  it('shows no payload by default', () => {
    expect(relayed.capture().length).toBeGreaterThan(3 * 65536);
    expect(relayed.capture().includes(PAYLOAD)).toBe(false);
  });

  it('ends at a flipped, replayed or cut byte, and RC delivers every byte once over the next connection', async () => {
    const { traffic, meddler, routers } = relayed;
    const breaks = () => routers[0].log.split('a link is down').length - 1;
    for (const direction of ['outward', 'inward']) {
      for (const misdeed of ['flip', 'replay', 'cut']) {
        const before = breaks();
        meddler.write(`${misdeed} ${direction}\n`);
        await eventually(() => expect(breaks(), `${misdeed} ${direction}`).toBeGreaterThan(before));
        await traffic.advances(7);
      }
    }
    for (const { log } of routers) expect(log).toContain('TLS refused what arrived');
    await traffic.finish();
  });

  it('shows it with --link-security none', async () => {
    const { traffic, capture } = await startRelayed(testScope(), ['--link-security', 'none']);
    await traffic.finish();
    expect(capture().includes(PAYLOAD)).toBe(true);
  });
});
