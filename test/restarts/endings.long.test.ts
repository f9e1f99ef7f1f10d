import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { usageOf } from '../clients/raw-device.js';
import { built, eventually, needs, oneHost, pairWith } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { restart } from './restart.js';

const HASTY = 8;

describe.runIf(needs('userns'))('what a restart does end', () => {
  it('fails the device when no router comes in time or knows the process, which can start afresh', async () => {
    const { router, server } = await oneHost(testScope(), { args: ['--restart-timeout', '2'] });
    const afresh = async (cause: (failed: () => Promise<unknown>) => Promise<unknown>) => {
      const program = server.start([built('start-afresh')]);
      await program.printed(/ready/);
      await cause(() => program.printed(/failed\n/));
      await program.printed(/failed\n/);
      program.write('\n');
      expect(await program.succeeded()).toContain('afresh');
    };
    await afresh((failed) => restart(router, 'SIGKILL', failed));
    const ledger = join(router.runDir, 'records/clients.jsonl');
    await afresh(() => restart(router, 'SIGKILL', () => writeFileSync(ledger, '{"format":1}\ndamaged\n')));
    expect(router.log).toContain('clients.jsonl');
  });

  it('cuts what policy now forbids, and tells the peers of a process that dies while it is awaited', async () => {
    const hosts = await oneHost(testScope());
    const { router } = hosts;
    await router.api('PUT', '/v1/tenants/left', { peers: ['right'], qos: { messageRate: 1000 } });
    await router.api('PUT', '/v1/tenants/right', { peers: ['left'], qos: { messageRate: 1000 } });
    await router.api('PUT', '/v1/tenants/slow', { qos: { messageRate: 1000 } });
    const across = { server: hosts.server.with({ tenant: 'left' }), client: hosts.client.with({ tenant: 'right' }) };
    const slow = pairWith(hosts, { tenant: 'slow' });
    const [forbidden, doomed, lasting] = await Promise.all(
      [across, slow, slow].map((pair) => Traffic.start(pair, { timeout: HASTY })),
    );
    const stopped = [forbidden.requester, forbidden.responder, doomed.responder, lasting.responder];
    for (const program of stopped) program.signalGroup('SIGSTOP');
    // Those that hold more than the quota keep it.
    await router.api('PUT', '/v1/tenants/slow', { qos: { messageRate: 1000 }, quota: { qps: 1 } });
    await restart(router, 'SIGTERM');
    expect(await usageOf(router, 'slow')).toMatchObject({ qps: 4, clients: 4 });

    await router.api('PUT', '/v1/tenants/left', {});
    forbidden.requester.signalGroup('SIGCONT');
    expect(await forbidden.failure()).toBe('Work Request Flushed Error');
    expect(doomed.requester.status).toBeUndefined();
    await doomed.responder.stop('SIGKILL');
    expect(await doomed.failure()).toBe('transport retry counter exceeded');
    lasting.responder.signalGroup('SIGCONT');
    await lasting.advances(5);
    await lasting.finish();
    await eventually(async () => expect(await usageOf(router, 'slow')).toEqual({}));
  });

  it('fails the device at once when its endpoint is deleted, and goes on if the next router cannot start', async () => {
    const scope = testScope();
    const config = join(scope.directory(), 'router.yaml');
    writeFileSync(config, 'logLevel: info\n');
    const { router, server } = await oneHost(scope, { args: ['--config', config] });
    const program = server.start([built('start-afresh')]);
    await program.printed(/ready/);
    const pid = readFileSync(join(router.runDir, 'router.pid'), 'utf8');
    rmSync(config);
    expect((await router.cli(['restart']).finished()).stderr).toMatch(/did not start .* this one goes on/);
    expect(readFileSync(join(router.runDir, 'router.pid'), 'utf8')).toBe(pid);

    expect(program.output).toBe('ready\n');
    const [{ id }] = await router.api('GET', '/v1/endpoints');
    await router.api('DELETE', `/v1/endpoints/${id}`);
    await program.printed(/failed\n/);
  });
});
