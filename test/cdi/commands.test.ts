import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, Router } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';

describe.runIf(needs('userns'))('verbway cdi', () => {
  const scope = suiteScope();
  let router: Router;
  beforeAll(async () => {
    router = await Router.start(scope);
  });
  const cdi = (...args: string[]) => router.cli(['cdi', ...args]).finished();

  it('writes the lowest version that fits, lists the devices and checks a copy', async () => {
    const directory = scope.directory();
    const [file, copy] = [join(directory, 'spec.json'), join(directory, 'copy.json')];
    const version = () => JSON.parse(readFileSync(file, 'utf8')).cdiVersion;
    await cdi('generate', '--output', file);
    expect([version(), readdirSync(directory)]).toEqual(['0.3.0', ['spec.json']]);
    writeFileSync(copy, `\ufeff${readFileSync(file, 'utf8').replaceAll('\n', '\r\n')}`);
    expect(await cdi('validate', copy)).toMatchObject({ status: 0, stdout: `${copy} matches the host\n` });

    await router.api('PUT', '/v1/tenants/7up', {});
    await eventually(() => expect(version()).toBe('0.5.0'));
    expect((await cdi('list')).stdout).toBe('verbway.dev/rdma=7up\nverbway.dev/rdma=default\n');
    expect(await cdi('validate', copy)).toMatchObject({
      status: 1,
      stdout: expect.stringContaining('"7up" is on the host'),
    });
  });

  it('edits a bundle again without doubling anything or rounding its limits', async () => {
    const bundle = scope.directory();
    const path = join(bundle, 'config.json');
    writeFileSync(path, '{"process": {"env": ["LD_LIBRARY_PATH=/mine"], "rlimits": [{"hard": 18446744073709551615}]}}');
    for (const ip of ['10.5.0.1', '10.5.0.2']) expect((await cdi('bundle', bundle, '--ip', ip)).status).toBe(0);
    const text = readFileSync(path, 'utf8');
    expect(text).toContain('"hard": 18446744073709551615');
    const { process, mounts, hooks } = JSON.parse(text);
    expect([process.env[0], process.env.length, mounts.length, hooks.poststop.length]).toEqual([
      'LD_LIBRARY_PATH=/mine',
      2,
      6,
      1,
    ]);
    expect(await router.api('GET', '/v1/endpoints')).toMatchObject([{ addresses: ['10.5.0.2'] }]);
  });

  it.concurrent.each([
    ['{"process": {}, "mounts": 3}', 'bundle', /must list objects/],
    ['{"kind": "vendor.example/gpu", "devices": []}', 'validate', /is not Verbway's/],
    ['[1, 2]', 'validate', /is not a CDI spec/],
  ])('refuses %s for %s, and leaves the file alone', async (text, command, message) => {
    const directory = scope.directory();
    const path = join(directory, 'config.json');
    writeFileSync(path, text);
    const program = await cdi(command, command === 'bundle' ? directory : path);
    expect(program).toMatchObject({ status: 1, stderr: expect.stringMatching(message) });
    expect(readFileSync(path, 'utf8')).toBe(text);
  });
});
