import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { built, eventually, needs, oneHost } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { usedBy } from './shell.js';

const MIB = 2 ** 20;

function holdings(pid: number) {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  const bytes = (field: string) => Number(new RegExp(`${field}:\\s+(\\d+) kB`).exec(status)?.[1]) * 1024;
  return {
    descriptors: readdirSync(`/proc/${pid}/fd`).length,
    sharedMappings: readFileSync(`/proc/${pid}/maps`, 'utf8').split('memfd:').length - 1,
    privateBytes: bytes('RssAnon'),
  };
}

describe.runIf(needs('userns'))('connection churn', () => {
  it('leaves nothing behind after 10,000 cycles with every tenth client killed', { timeout: 600_000 }, async () => {
    // A small heap makes the collector keep up, and would not hold 10,000 connections' worth of garbage.
    const env = { NODE_OPTIONS: '--max-semi-space-size=2 --max-old-space-size=64' };
    const { router, server, client } = await oneHost(testScope(), { env });
    const listener = server.start([built('cm-churn'), 'serve', '7471']);
    await listener.printed(/listening/);
    const churn = (cycles: number) =>
      client.start([built('cm-churn'), 'connect', '7471', server.address, String(cycles)]).succeeded(500_000);
    const settled = () =>
      eventually(async () => {
        const used = await usedBy(server);
        expect(used).toMatchObject({ clients: 1, cmIds: 1, qps: 0 });
        expect(await router.api('GET', '/v1/endpoints')).toHaveLength(1);
        return used;
      });

    await churn(500);
    const usedBefore = await settled();
    const before = holdings(router.program.pid);
    expect(await churn(10_000)).toBe('10000 cycles, 1000 killed\n');
    await eventually(async () => {
      expect(await settled()).toEqual(usedBefore);
      const after = holdings(router.program.pid);
      expect(after.descriptors).toBeLessThanOrEqual(before.descriptors);
      expect(after.sharedMappings).toBeLessThanOrEqual(before.sharedMappings);
      expect(after.privateBytes - before.privateBytes).toBeLessThan(48 * MIB);
    });
    expect(listener.status).toBeUndefined();
  });
});
