import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, it } from 'vitest';
import { runCase } from '../programs/cases.js';
import { eventually, needs, oneHost } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { MAPPED_PROGRAM, mappedCases } from './cases.js';

describe.runIf(needs('userns', MAPPED_PROGRAM))('mapped memory', () => {
  const scope = suiteScope();
  let host: Awaited<ReturnType<typeof oneHost>>;
  const mapped = () => ({
    server: host.server.with({ memory: 'mapped' }),
    client: host.client.with({ memory: 'mapped' }),
  });
  beforeAll(async () => {
    host = await oneHost(scope);
  });

  it.each(mappedCases())('%s', async (name) => {
    const program = mapped().server.start([MAPPED_PROGRAM, name]);
    await program.succeeded();
    if (name === 'shared_memory_is_refused') expect(program.stderr).toMatch(/shared mapping.*--memory staged/);
    if (name === 'neighbours_lose_nothing') expect(program.stdout).toMatch(/[1-9]\d* updates, none lost/);
  });

  it.each(['ibv_rc_pingpong -g 0 -c', 'ibv_ud_pingpong -g 0 -c', 'ib_write_lat'])('runs %s', (command) =>
    runCase(mapped(), command),
  );

  it.each(['server', 'client'] as const)('exchanges checked traffic with a staged %s', async (staged) => {
    const [server, client] = [host.server, host.client].map((site) => site.with({ tenant: `staged-${staged}` }));
    const pair = { server, client };
    const other = staged === 'server' ? 'client' : 'server';
    const traffic = await Traffic.start({ ...pair, [other]: pair[other].with({ memory: 'mapped' }) });
    await traffic.advances(20);
    expect(await traffic.finish()).toBeGreaterThan(20);
  });

  it('counts arenas against the quota of shared bytes', async () => {
    await host.router.api('PUT', '/v1/tenants/small', { quota: { sharedBytes: '5MiB' } });
    const program = mapped().server.start([MAPPED_PROGRAM, 'moved_pages'], { tenant: 'small' });
    await program.finished();
    expect(program.stderr).toMatch(/ibv_reg_mr: tenant small is at its quota of sharedBytes.*quota\.sharedBytes/);
  });

  it('leaves no arena in the router', async () => {
    await mapped().server.run([MAPPED_PROGRAM, 'scattered_region']);
    await eventually(() => !readFileSync(`/proc/${host.router.program.pid}/maps`, 'utf8').includes('verbway-arena'));
  });
});
