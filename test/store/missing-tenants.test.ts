import { existsSync, readdirSync, renameSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { checkStoredState } from '../../router/monitoring/stored-state.js';
import { FileStore } from '../../router/store/file.js';
import { VerbwayError } from '../../src/common/errors.js';
import { built, eventually, needs, oneHost } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { etcdStore, startEtcd, startRegistry } from './support.js';

const CAPPED = { qos: { rateLimit: '8Gbps' }, quota: { qps: 90 } };
const emptyStore = () => new FileStore(testScope().directory());

/** A capped tenant with a named endpoint, a container on that, and a container with an endpoint of its own. */
async function populated(...args: Parameters<typeof startRegistry>) {
  const host = await startRegistry(...args);
  const { registry } = host;
  await registry.tenants.put('a', CAPPED);
  await registry.putEndpoint('db', { tenant: 'a', addresses: ['10.0.0.1'], qos: { messageRate: 5 } });
  const attachments = [await registry.createAttachment({ endpointId: 'db' }), await host.attach('a', ['10.0.0.2'])];
  return { ...host, attachments, endpoints: registry.endpoints() };
}

async function restartedOnEmptyStore() {
  const before = await populated();
  await before.stop();
  return { before, ...(await startRegistry(before.directory, emptyStore())) };
}

describe('a start on an empty store', () => {
  it('serves nothing of the missing tenant, and loses nothing', async () => {
    const { before, registry, stop } = await restartedOnEmptyStore();
    expect(registry.endpoints()).toEqual([]);
    expect(before.attachments.map(({ id }) => registry.attachment(id))).toEqual([undefined, undefined]);
    expect(registry.missingTenants()).toEqual([{ name: 'a', lastSpec: CAPPED, endpoints: before.endpoints }]);
    await stop();

    const after = await startRegistry(before.directory);
    expect(after.registry.endpoints()).toEqual(before.endpoints);
    expect(before.attachments.map(({ id }) => after.registry.attachment(id))).toEqual(before.attachments);
    expect(after.registry.missingTenants()).toEqual([]);
  });

  it('brings everything back as soon as the tenant is there', async () => {
    const { before, registry } = await restartedOnEmptyStore();
    await registry.tenants.put('a', CAPPED);
    expect(before.attachments.map(({ id }) => registry.attachment(id))).toEqual(before.attachments);
    const [db, other] = registry.endpoints();
    expect((await registry.resolve(other, '10.0.0.1')).local).toBe(db);
  });

  it('does not let first use make a capped tenant anew, even one with no endpoints', async () => {
    const first = await startRegistry();
    await first.registry.tenants.put('a', CAPPED);
    await first.registry.tenants.ensure('plain');
    await first.stop();
    const { registry, store, attach } = await startRegistry(first.directory, emptyStore());
    await expect(attach('a', [])).rejects.toThrow(/tenant a is missing from the file store.*state restore a/);
    await attach('plain', []);
    expect([...store.tenants().keys()]).toEqual(['plain']);
    await registry.forgetTenant('a');
    await attach('a', []);
  });

  it('does not make a tenant anew whose settings it never copied', async () => {
    const before = await populated();
    await before.stop();
    rmSync(join(before.stateDir, 'seen-tenants'), { recursive: true });
    const { attach } = await startRegistry(before.directory, emptyStore());
    await expect(attach('a', [])).rejects.toThrow(/tenant a is missing/);
  });

  it("keeps a suspended endpoint's name from being taken", async () => {
    const { registry } = await restartedOnEmptyStore();
    await registry.tenants.put('b', {});
    await expect(registry.putEndpoint('db', { tenant: 'b' })).rejects.toThrow(/db is suspended until tenant a/);
    await expect(registry.createAttachment({ endpointId: 'db' })).rejects.toThrow(/db is suspended/);
  });

  it("frees a container's own endpoint when it ends, and the rest when the tenant is forgotten", async () => {
    const { before, registry, store, stateDir, stop } = await restartedOnEmptyStore();
    await registry.deleteAttachment(before.attachments[1].id);
    expect(registry.missingTenants()[0].endpoints).toMatchObject([{ name: 'db' }]);
    await registry.forgetTenant('a');
    expect([registry.isIdle, [...store.addresses()], existsSync(before.attachments[0].directory)]).toEqual([
      true,
      [],
      false,
    ]);
    await stop();
    expect(['endpoints', 'seen-tenants'].flatMap((folder) => readdirSync(join(stateDir, folder)))).toEqual([]);
  });
});

describe('a start with other state at fault', () => {
  it("keeps a container whose endpoint's file is away", async () => {
    const before = await populated();
    await before.stop();
    const [folder, away] = [join(before.stateDir, 'endpoints'), join(before.directory, 'away')];
    renameSync(folder, away);
    await (await startRegistry(before.directory)).stop();
    renameSync(away, folder);
    expect((await startRegistry(before.directory)).registry.attachment(before.attachments[0].id)).toEqual(
      before.attachments[0],
    );
  });

  it('claims an address later that another host had, or that the store failed to take', async () => {
    const before = await populated();
    await before.stop();
    const store = new FileStore(before.stateDir);
    const rival = { tenant: 'a', ip: '10.0.0.2', endpointId: 'rival', host: 'there' };
    await store.publish([rival]);
    vi.spyOn(store, 'publish').mockRejectedValueOnce(new VerbwayError('unavailable', 'no answer'));
    const { registry } = await startRegistry(before.directory, store);
    expect(checkStoredState(registry).map(({ detail }) => detail)).toEqual([
      expect.stringContaining('no answer'),
      expect.stringContaining('by endpoint rival on there'),
    ]);
    await store.withdraw([rival]);
    await eventually(() => checkStoredState(registry).length === 0);
    const owners = ['10.0.0.1', '10.0.0.2'].map((ip) => store.address('a', ip)?.endpointId);
    expect(owners).toEqual(before.endpoints.map(({ id }) => id));
  });
});

describe.runIf(needs('etcd'))('in a cluster', () => {
  it('an etcd that comes back empty suspends a tenant, and only a deletion erases it', async () => {
    const scope = testScope();
    const lost = await startEtcd(scope);
    const { registry, stateDir, attachments, endpoints } = await populated(undefined, etcdStore(lost));
    await lost.program.stop('SIGKILL');
    const empty = await startEtcd(scope, lost.url);
    await eventually(() => registry.tenant('a') === undefined);
    expect(registry.endpoints()).toEqual([]);

    const other = await startRegistry(undefined, etcdStore(empty), 'there');
    await other.registry.tenants.put('a', CAPPED);
    await eventually(() => expect(attachments.map(({ id }) => registry.attachment(id))).toEqual(attachments));
    await eventually(() => other.store.address('a', '10.0.0.1')?.endpointId === endpoints[0].id);

    await other.registry.deleteTenant('a');
    await eventually(() => expect(readdirSync(join(stateDir, 'endpoints'))).toEqual([]));
    expect([registry.isIdle, registry.missingTenants()]).toEqual([true, []]);
  });
});

it('an operator who moves a damaged tenant file away sees what waits for it, and gets it back', async () => {
  const pair = await oneHost(testScope());
  const { router } = pair.server;
  const cli = (...args: string[]) => router.cli(args).finished();
  for (const tenant of ['default', 'old']) await router.api('PUT', `/v1/tenants/${tenant}`, CAPPED);
  const db = await router.api('PUT', '/v1/endpoints/db', { tenant: 'default', addresses: ['10.9.0.1'] });
  for (const name of ['one', 'two']) await router.api('PUT', `/v1/endpoints/${name}`, { tenant: 'old' });
  await router.program.stop();
  const file = join(router.stateDir, 'tenants/default.json');
  truncateSync(file, 20);
  await expect(router.launch()).rejects.toThrow(/default.json is damaged.*move it away/);
  rmSync(file);
  rmSync(join(router.stateDir, 'tenants/old.json'));
  await router.launch();

  expect((await cli('state', 'missing')).stdout).toMatch(/default +db +.*8Gbps/);
  expect((await cli('endpoint', 'list')).stderr).toMatch(/3 suspended/);
  const finding = {
    subject: 'tenant default',
    outcome: 'fault',
    fix: expect.stringContaining('state restore default'),
  };
  expect(await router.api('GET', '/v1/checks')).toContainEqual(expect.objectContaining(finding));
  expect((await pair.server.start(['true']).finished()).stderr).toMatch(/tenant default is missing/);

  await router.api('DELETE', '/v1/endpoints/one');
  expect((await router.api('GET', '/v1/missing-tenants'))[1].endpoints).toMatchObject([{ name: 'two' }]);
  expect((await cli('state', 'forget', 'old')).status).toBe(0);
  expect((await cli('state', 'restore', 'default')).status).toBe(0);
  expect((await router.request('DELETE', '/v1/missing-tenants/default')).status).toBe(404);
  expect(await router.api('GET', '/v1/tenants')).toEqual([{ name: 'default', ...CAPPED }]);
  expect(await router.api('GET', '/v1/endpoints')).toEqual([db]);
  expect(await router.api('GET', '/v1/missing-tenants')).toEqual([]);
});

it('a container that outlives a start on an empty store moves data once its tenant is back', async () => {
  const { server } = await oneHost(testScope());
  const { router } = server;
  await router.api('PUT', '/v1/tenants/default', CAPPED);
  const container = server.start([
    'sh',
    '-c',
    'echo started; read go; echo opening; exec "$0"',
    built('loopback-write-address'),
  ]);
  await container.printed(/started/);
  await router.program.stop();
  rmSync(join(router.stateDir, 'tenants'), { recursive: true });
  await router.launch();
  container.write('\n');
  await container.printed(/opening/);
  await router.cli(['state', 'restore', 'default']).succeeded();
  await container.succeeded();
  expect(await router.metric('verbway_tenant_posted_bytes_total', { tenant: 'default' })).toBeGreaterThan(0);
});
