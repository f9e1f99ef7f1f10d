import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { readTenantDefaults } from '../../router/registry/new-tenants.js';
import { attach } from '../clients/raw-device.js';
import { needs, Router } from '../support/index.js';
import { testScope } from '../support/vitest.js';

function fileOf(text: string) {
  const file = join(testScope().directory(), 'defaults.yaml');
  writeFileSync(file, text);
  return file;
}

it('reads the defaults as people save them, and refuses a file that would lift the limits', async () => {
  const read = (text: string) => readTenantDefaults({ tenantDefaults: fileOf(text) });
  expect(await read('\ufeff# new\r\nqos:\r\n  weight: 2\r\n')).toEqual({ qos: { weight: 2 } });
  expect(await read('{}')).toEqual({});
  await expect(read('# nothing\n')).rejects.toThrow(/defaults.yaml: must hold one tenant's settings/);
  await expect(read('qos:\n  rateLimit:\n')).rejects.toThrow(/defaults.yaml: qos.rateLimit: is blank/);
  await expect(read('qos: {ratelimit: 1Gbps}')).rejects.toThrow(/unknown key/);
});

describe.runIf(needs('userns'))('a new tenant', () => {
  it('starts from the defaults, unless it is declared', async () => {
    const file = fileOf('qos: {rateLimit: 1Gbps}');
    const router = await Router.start(testScope(), { args: ['--tenant-defaults', file] });
    await attach(router, 'used');
    await router.api('PATCH', '/v1/tenants/set', { qos: { weight: 2 } });
    await router.api('PUT', '/v1/tenants/declared', {});
    writeFileSync(file, 'quota: {qps: 8}');
    await attach(router, 'later');
    await router.api('PATCH', '/v1/tenants/declared', { direct: false });
    writeFileSync(file, 'quota: {qps: many}');
    await expect(attach(router, 'refused')).rejects.toThrow(/defaults.yaml: quota.qps/);
    expect(await router.api('GET', '/v1/tenants')).toEqual([
      { name: 'declared', direct: false },
      { name: 'later', quota: { qps: 8 } },
      { name: 'set', qos: { rateLimit: '1Gbps', weight: 2 } },
      { name: 'used', qos: { rateLimit: '1Gbps' } },
    ]);
  });

  it('must be declared, if the operator says so', async () => {
    const router = await Router.start(testScope(), { args: ['--tenant-creation', 'declared'] });
    await router.api('PUT', '/v1/tenants/blue', {});
    await attach(router, 'blue');
    await router.api('PATCH', '/v1/tenants/blue', { qos: { weight: 2 } });
    for (const command of ['run --tenant bleu -- true', 'tenant set bleu --weight 2']) {
      const { status, stderr } = await router.cli(command.split(' ')).finished();
      expect([status === 0, stderr]).toEqual([
        false,
        expect.stringMatching(/no tenant "bleu", and tenants must be declared/),
      ]);
    }
    expect(await router.api('GET', '/v1/tenants')).toEqual([{ name: 'blue', qos: { weight: 2 } }]);
  });
});
