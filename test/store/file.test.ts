import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { FileStore } from '../../router/store/file.js';
import { Namespace, Router } from '../support/index.js';
import { testScope } from '../support/vitest.js';

async function openStore(directory: string) {
  const store = new FileStore(directory);
  await store.open({ id: 'here', version: '0', backend: 'soft', startedAt: '' });
  return store;
}

describe('the file store', () => {
  it('keeps tenants and their revisions, and drops a write that a crash left half done', async () => {
    const directory = testScope().directory();
    const store = await openStore(directory);
    const kept = await store.putTenant('kept', { qos: { weight: 3 } });
    await store.putTenant('gone', {});
    await store.deleteTenant('gone');
    writeFileSync(join(directory, 'tenants/kept.json.partial'), '{"format":');
    expect([...(await openStore(directory)).tenants()]).toEqual([['kept', kept]]);
    expect(readdirSync(join(directory, 'tenants'))).toEqual(['kept.json']);
  });

  it('lets only one of two writers replace a revision', async () => {
    const store = await openStore(testScope().directory());
    const { revision } = await store.putTenant('a', {}, null);
    const writes = [1, 2].map((weight) => store.putTenant('a', { qos: { weight } }, revision));
    expect(await Promise.allSettled(writes)).toMatchObject([
      { status: 'fulfilled' },
      { reason: { code: 'precondition-failed' } },
    ]);
    await expect(store.putTenant('a', {}, null)).rejects.toMatchObject({ code: 'precondition-failed' });
    await expect(store.deleteTenant('a', revision)).rejects.toMatchObject({ code: 'precondition-failed' });
  });

  it.each([
    ['cut short', (text: string) => text.slice(0, 40), /a\.json is damaged.*restore it/],
    ['emptied', () => '', /a\.json is damaged/],
    ['changed in one digit', (text: string) => text.replace('10Gbps', '90Gbps'), /checksum does not match/],
    ['from a newer release', (text: string) => text.replace('"format": 1', '"format": 2'), /format 2.*upgrade/],
  ])('names a file that is %s, and leaves it alone', async (_, damage, message) => {
    const directory = testScope().directory();
    await (await openStore(directory)).putTenant('a', { qos: { rateLimit: '10Gbps' } });
    const path = join(directory, 'tenants/a.json');
    const damaged = damage(readFileSync(path, 'utf8'));
    writeFileSync(path, damaged);
    await expect(openStore(directory)).rejects.toThrow(message);
    expect(readFileSync(path, 'utf8')).toBe(damaged);
  });

  it('claims all of the addresses or none, and withdraws only its own', async () => {
    const store = await openStore(testScope().directory());
    const claim = (endpointId: string, ip: string) => ({ tenant: 'a', ip, endpointId, host: 'here' });
    await store.publish([claim('first', '10.0.0.1')]);
    const overlapping = [claim('second', '10.0.0.2'), claim('second', '10.0.0.1')];
    await expect(store.publish(overlapping)).rejects.toThrow(/10.0.0.1 is already used in tenant a, by endpoint first/);
    await store.withdraw(overlapping);
    expect([...store.addresses()]).toEqual([claim('first', '10.0.0.1')]);
  });

  it('refuses changes on a full disk, and loses nothing through that or kill -9', async () => {
    const scope = testScope();
    const namespace = await Namespace.create(scope);
    const router = await Router.start(scope, { namespace });
    await router.program.stop();
    const disk = router.stateDir;
    await namespace.run(['mount', '-t', 'tmpfs', '-o', 'size=256k,mode=700', 'tmpfs', disk]);
    await router.launch();
    await router.api('PUT', '/v1/tenants/a', { qos: { weight: 2 } });
    const endpoint = await router.api('PUT', '/v1/endpoints/db', { tenant: 'a', addresses: ['10.0.0.1'] });
    await namespace.start(['dd', 'if=/dev/zero', `of=${disk}/filler`]).finished();

    const full = { status: 507, body: { detail: expect.stringContaining('the disk is full') } };
    const another = { tenant: 'a', addresses: ['10.0.0.2'] };
    expect(await router.request('PUT', '/v1/tenants/a/qos', { weight: 9 })).toMatchObject(full);
    expect(await router.request('PUT', '/v1/endpoints/new', another)).toMatchObject(full);
    expect(await router.api('GET', '/v1/tenants/a/qos')).toEqual({ weight: 2 });
    expect(await router.api('GET', '/v1/tenants/a/addresses')).toHaveLength(1);

    await router.program.stop('SIGKILL');
    await router.launch();
    expect(await router.api('GET', '/v1/tenants')).toEqual([{ name: 'a', qos: { weight: 2 } }]);
    expect(await router.api('GET', '/v1/endpoints')).toEqual([endpoint]);
    await namespace.run(['rm', `${disk}/filler`]);
    expect((await router.request('PUT', '/v1/endpoints/new', another)).status).toBe(201);
  });
});
