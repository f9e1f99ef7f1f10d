import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { needs, Router, VERBWAY } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { routersOf, stopRoutersLater } from './auto-started.js';

describe.runIf(needs('userns'))('verbway run while the router that is set up is down', () => {
  const scope = suiteScope();
  let router: Router;
  beforeAll(async () => {
    router = await Router.start(scope);
    await router.api('PUT', '/v1/tenants/capped', { qos: { rateLimit: '1Gbps' } });
    await router.program.stop();
  });

  async function expectFailure(runDir: string, sign: string, env = {}) {
    stopRoutersLater(scope, runDir);
    const program = await router.cli(['run', '--run-dir', runDir, '--wait', '0', 'true'], { env }).finished();
    expect(program).toMatchObject({ status: 1, stderr: expect.stringContaining(`gone for good, delete ${sign}`) });
    expect(routersOf(runDir)).toEqual([]);
  }

  it('fails, and starts no other', () => expectFailure(router.runDir, join(router.runDir, 'router.permanent')));

  it('knows it by its state, once a reboot has emptied the run directory', () =>
    expectFailure(join(scope.directory(), 'run'), join(router.stateDir, 'router.permanent'), {
      VERBWAY_STATE_DIR: router.stateDir,
    }));

  it('knows one of version 0.1 by its lock', async () => {
    const runDir = scope.directory();
    writeFileSync(join(runDir, 'router.lock'), '');
    await expectFailure(runDir, join(runDir, 'router.lock'));
  });

  it.runIf(needs('root'))('knows a service that is enabled and has never run', async () => {
    const wants = '/etc/systemd/system/multi-user.target.wants';
    const etc = scope.directory();
    mkdirSync(join(etc, wants), { recursive: true });
    writeFileSync(join(etc, wants, 'verbway.service'), '');
    const script = `mount -t tmpfs run /run; mount -t tmpfs state /var/lib; mount --bind ${etc}/etc /etc; exec "$@"`;
    const isolated = ['unshare', '--mount', '--pid', '--kill-child', '--mount-proc', 'sh', '-ec', script, 'sh'];
    const program = await router.namespace.start([...isolated, ...VERBWAY, 'run', '--wait=0', 'true']).finished();
    expect(program).toMatchObject({ status: 1, stderr: expect.stringContaining(`delete ${wants}/verbway.service`) });
  });

  it('waits for it, and runs under its limits', async () => {
    const program = router.start(router.namespace, ['sh', '-c', 'echo ready; exec cat'], { tenant: 'capped' });
    await program.printed(/waiting up to 30 s/);
    await router.launch();
    await program.printed(/ready/);
    expect(await router.api('GET', '/v1/endpoints?tenant=capped')).toHaveLength(1);
    expect(JSON.stringify(await router.api('GET', '/v1/tenants/capped'))).toContain('"rateLimit":"1Gbps"');
    await program.stop();
    await router.program.stop();
  });

  it('starts its own once the files that it names are deleted', async () => {
    const { stderr } = await router.cli(['run', '--wait=0', 'true']).finished();
    for (const path of stderr.match(/\S+\/router\.\w+/g) ?? []) rmSync(path);
    await router.cli(['run', '--wait=0', 'true']).succeeded();
  });
});
