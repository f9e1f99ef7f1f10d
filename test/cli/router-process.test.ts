import { chmodSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { loadConfig } from '../../src/common/config.js';
import { RestClient } from '../../src/common/rest-client.js';
import { checkVariables } from '../../src/common/variables.js';
import { type Program, ROOT, run, type Scope, VERBWAY } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';

async function startRouter(scope: Scope, runDir: string, env: Record<string, string> = {}) {
  const router = scope.start([...VERBWAY, 'router', '--run-dir', runDir], { env });
  await router.printed(/router ready/, 120_000);
  return router;
}

describe('settings that would be dropped', () => {
  it.each([
    ['apiTlsDir:', /apiTlsDir: is blank/],
    ['', /holds no setting/],
    ['store: ~', /store: is blank/],
    ['etcd: []', /etcd: is blank/],
    ['busyPoll: []', /busyPoll: is blank/],
    ['store: etcd\n---\nstore: file', /store is set twice/],
    ['etcd: 10.0.0.1', /--etcd: needs --store etcd/],
  ])('are refused in the file: %j', (content, message) => {
    const config = join(testScope().directory(), 'config.yaml');
    writeFileSync(config, content);
    return expect(loadConfig({ config }, {})).rejects.toThrow(message);
  });

  it.each(['VERBWAY_CONFIG', 'VERBWAY_STORE', 'VERBWAY_API_TLS_DIR'])('are refused in a blank %s', (name) =>
    expect(loadConfig({}, { [name]: '' })).rejects.toThrow(`${name}: is blank`),
  );

  it('are kept when --etcd is repeated', async () => {
    const scope = testScope();
    const flags = ['--store', 'etcd', '--etcd', 'http://127.0.0.1:1', '--etcd', 'https://127.0.0.1:2'];
    const { stderr } = await scope.start([...VERBWAY, 'router', '--run-dir', scope.directory(), ...flags]).finished();
    expect(stderr).toContain('the URLs must be all http or all https');
  });

  it('are reported by any command when a variable is misspelt', async () => {
    const { stderr } = await testScope()
      .start([...VERBWAY, 'run', '--help'], { env: { VERBWAY_TENNANT: 'a' } })
      .finished();
    expect(stderr).toContain('"VERBWAY_TENNANT" means nothing; did you mean VERBWAY_TENANT?');
  });
});

it('knows every variable that the product reads', async () => {
  const uses = String.raw`(env\.|env\('|getenv\(")VERBWAY_\w+`;
  const found = await run(['grep', '-rohE', uses, 'agent', 'native', 'router', 'src'], { cwd: ROOT });
  const names = found.match(/VERBWAY_\w+/g) ?? [];
  expect(names).toEqual(expect.arrayContaining(['VERBWAY_SOCKET', 'VERBWAY_TENANT', 'VERBWAY_TOKEN']));
  expect(checkVariables(Object.fromEntries(names.map((name) => [name, 'x'])))).toEqual([]);
});

describe('a running router', () => {
  const scope = suiteScope();
  const runDir = scope.directory();
  const config = join(scope.directory(), 'config.yaml');
  const isReady = () => new RestClient({ runDir }).isReady();
  let router: Program;
  beforeAll(async () => {
    writeFileSync(config, 'device: mlx5_0');
    router = await startRouter(scope, runDir, { VERBWAY_CONFIG: config, VERBWAY_API_TOKEN: 'hush' });
  });

  it("has the doctor report its slips, and those of the doctor's own environment", async () => {
    chmodSync(join(runDir, 'state'), 0o777);
    testScope().defer(() => chmodSync(join(runDir, 'state'), 0o700));
    const env = { VERBWAY_TENNANT: 'hush' };
    const { status, stdout } = await scope.start([...VERBWAY, 'doctor', '--run-dir', runDir], { env }).finished();
    expect(stdout).toMatch(
      /WARN +environment: .*"VERBWAY_TENNANT" means nothing\n +fix: did you mean VERBWAY_TENANT\?/,
    );
    expect(stdout).toMatch(/WARN +router's environment: .*"VERBWAY_API_TOKEN" means nothing/);
    expect(stdout).toMatch(/WARN +settings: --device has no effect without --backend verbs/);
    expect(stdout).toMatch(/FAULT +store access: open: other users can write/);
    expect(stdout + router.output).not.toContain('hush');
    expect(status).toBe(1);
  });

  it.each(['USR1', 'USR2', 'ALRM', 'VTALRM', 'IO', 'PWR', 'STKFLT'])('logs SIG%s and goes on', async (name) => {
    process.kill(router.pid, `SIG${name}`);
    await router.printed(new RegExp(`"signal":"SIG${name}"`));
    expect(await isReady()).toBe(true);
    expect(router.output).not.toContain('Debugger');
  });

  it('reads its config file again on SIGHUP, and survives a broken one', async () => {
    writeFileSync(config, 'logLevel: loud');
    process.kill(router.pid, 'SIGHUP');
    await router.printed(/keeping the settings in use: .*logLevel: must be one of/);
    writeFileSync(config, 'device: mlx5_0\nlogLevel: warn\nengineThreads: 2');
    process.kill(router.pid, 'SIGHUP');
    await router.printed(/"settings":\["engineThreads"\]/);
    await new RestClient({ runDir }).putTenant('unlogged', {});
    process.kill(router.pid, 'SIGQUIT');
    await router.succeeded();
    expect(router.output).not.toContain('unlogged');
  });
});

it('logs the uncaught error that ends a router', async () => {
  const scope = testScope();
  const fault = join(scope.directory(), 'fault.cjs');
  writeFileSync(fault, "process.on('SIGWINCH', () => { throw new Error('planted'); });");
  const router = await startRouter(scope, scope.directory(), { NODE_OPTIONS: `--require ${fault}` });
  process.kill(router.pid, 'SIGWINCH');
  expect(await router.finished()).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/"level":"fatal".*planted/),
  });
});
