/**
 * State that routers of commit eb13a23 wrote after the same REST calls, with every field in use: the text of each
 * record file, etcd's values, and `kubectl get` of the custom resources. answers.json is what the first of them then
 * said over REST. Never edit or regenerate these files: every later version must open them whole.
 */
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Etcd3 } from 'etcd3';
import { describe, expect, it } from 'vitest';
import { addressOf, hostOf, tenantOf } from '../../router/store/kubernetes/resources.js';
import type { ApiObject } from '../../src/common/kubernetes/api.js';
import { settingsOf } from '../../src/common/tenant.js';
import { needs, Router } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { etcdStore, startEtcd, startRegistry } from './support.js';

const fixture = (name: string) => JSON.parse(readFileSync(new URL(`released/${name}.json`, import.meta.url), 'utf8'));
const answers = fixture('answers');
const byId = (items: { id: string }[]) => Object.fromEntries(items.map((item) => [item.id, item]));

const HOST = { id: 'node1', version: '0.1.0', backend: 'soft', address: '10.90.0.254', peerPort: 7471, linkPort: 7472 };
const ADDRESSES = ['default/10.2.0.1', 'storage/10.1.0.9', 'web/10.0.0.5', 'web/fd00::5'].map((key) => {
  const [tenant, ip] = key.split('/');
  return { tenant, ip, host: 'node1', endpointId: expect.stringMatching(/^ep-[0-9a-f]{12}$/) };
});

describe('state from the first release', () => {
  it('opens from record files, with the containers that were running', async () => {
    const router = await Router.start(testScope(), { args: ['--host-id', 'node1'] });
    await router.program.stop();
    for (const [name, text] of Object.entries<string>(fixture('files'))) {
      const path = join(dirname(router.stateDir), name);
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, text, { mode: 0o600 });
    }
    for (const { id } of answers.attachments) mkdirSync(join(router.runDir, 'attachments', id));
    await router.launch();
    expect(await router.api('GET', '/v1/tenants')).toEqual(answers.tenants);
    expect(await router.api('GET', '/v1/endpoints')).toMatchObject(answers.endpoints);
    expect(byId(await router.api('GET', '/v1/attachments'))).toMatchObject(byId(answers.attachments));
    expect(await router.api('GET', '/v1/tenants/web/addresses')).toMatchObject(ADDRESSES.slice(2));
  });

  it.runIf(needs('etcd'))('opens from etcd, and means what it meant', async () => {
    const etcd = await startEtcd(testScope());
    const client = new Etcd3({ hosts: etcd.url, grpcOptions: { 'grpc.enable_http_proxy': 0 } });
    testScope().defer(() => client.close());
    for (const [key, value] of Object.entries<string>(fixture('etcd'))) await client.put(key).value(value);
    const { registry, store } = await startRegistry(undefined, etcdStore(etcd));
    expect(registry.tenants.list().map(({ name, spec }) => ({ name, ...spec }))).toEqual(answers.tenants);
    expect(store.hosts().get('node1')).toMatchObject(HOST);
    expect([...store.addresses()]).toEqual(ADDRESSES);
    expect(registry.tenant('web')?.settings).toMatchObject({
      qos: { bytesPerSecond: 1.25e9, messagesPerSecond: 500_000, weight: 7, priority: 'latency', dscp: 26 },
      quota: { contexts: 11, qps: 120, cqs: 130, mrs: 140, cmIds: 150, registeredBytes: 2 ** 36, sharedBytes: 2 ** 30 },
    });
    expect(registry.tenant('storage')?.settings).toMatchObject({
      qos: { bytesPerSecond: 1.5e9 },
      quota: { cmIds: 0, registeredBytes: 2 ** 33, sharedBytes: 2 ** 29 },
    });
  });

  it('opens from custom resources', () => {
    const ofKind = (kind: string): ApiObject[] =>
      fixture('kubernetes').items.filter((item: { kind: string }) => item.kind === kind);
    const tenants = ofKind('Tenant').map((object) => ({ name: object.metadata.name, ...tenantOf(object).spec }));
    expect(tenants).toEqual(answers.tenants);
    expect(() => tenants.map((tenant) => settingsOf(tenant))).not.toThrow();
    expect(ofKind('Router').map(hostOf)).toMatchObject([HOST]);
    expect(ofKind('OverlayAddress').map(addressOf)).toEqual(ADDRESSES);
  });
});
