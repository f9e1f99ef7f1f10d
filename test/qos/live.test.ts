import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, oneHost, pairWith, ROOT, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { BYTES, expectHeldTo, MESSAGES } from './caps.js';

let lastTenant = 0;

function between(pair: SitePair, client: string, server: string) {
  return { client: pair.client.with({ tenant: client }), server: pair.server.with({ tenant: server }) };
}

describe('on one host', () => {
  const scope = suiteScope();
  let pair: Awaited<ReturnType<typeof oneHost>>;
  const put = (path: string, body: object) => pair.router.api('PUT', `/v1/${path}`, body);

  beforeAll(async () => {
    pair = await oneHost(scope);
  });

  it('limits apply to running traffic, which stays intact, and are lifted again', async () => {
    const { router } = pair;
    const tenant = `t${++lastTenant}`;
    const traffic = await Traffic.start(pairWith(pair, { tenant }));
    await put(`tenants/${tenant}/qos`, { rateLimit: '8MB/s' });
    await expectHeldTo(router, tenant, BYTES);
    await put(`tenants/${tenant}/qos`, { messageRate: 40 });
    await expectHeldTo(router, tenant, MESSAGES);
    await put(`tenants/${tenant}/qos`, {});
    const { endpointId } = await router.api('GET', `/v1/tenants/${tenant}/addresses/${pair.client.address}`);
    await put(`endpoints/${endpointId}/qos`, { rateLimit: '8MB/s' });
    await expectHeldTo(router, tenant, BYTES);

    // At this rate the rounds that follow would take hours.
    await put(`endpoints/${endpointId}/qos`, { rateLimit: '8kbps' });
    await put(`endpoints/${endpointId}/qos`, {});
    await traffic.advances(50);
    const rounds = await traffic.finish();
    await eventually(async () => expect(await router.api('GET', `/v1/endpoints?tenant=${tenant}`)).toEqual([]));
    expect(await router.metric('verbway_tenant_operations_total', { tenant })).toBe(4 * rounds + 1);
  });

  it.each([
    ['contexts', 0],
    ['cqs', 0],
    ['qps', 0],
    ['mrs', 0],
    ['registeredBytes', '1KiB'],
    ['sharedBytes', '1KiB'],
    ['cmIds', 0],
  ])('a stock program is told when it is over its quota of %s', async (quota, limit) => {
    const tenant = `t${++lastTenant}`;
    await put(`tenants/${tenant}`, { quota: { [quota]: limit } });
    const argv = quota === 'cmIds' ? ['rping', '-s'] : ['ibv_rc_pingpong', '-g', '0'];
    const { status, stderr } = await pair.server.start(argv, { tenant }).finished();
    expect(status).not.toBe(0);
    expect(stderr).toContain(`tenant ${tenant} is at its quota of ${quota}`);
    expect(
      await pair.router.metric('verbway_tenant_refusals_total', { tenant, reason: 'quota_exceeded' }),
    ).toBeGreaterThan(0);
  });

  it.each(['endpoint', 'tenant'])("deleting the responder's %s cuts its connection", async (what) => {
    const [client, server] = [`t${++lastTenant}`, `t${++lastTenant}`];
    await put(`tenants/${client}`, { peers: [server] });
    await put(`tenants/${server}`, { peers: [client] });
    const traffic = await Traffic.start(between(pair, client, server), { timeout: 14 });
    const [{ id }] = await pair.router.api('GET', `/v1/endpoints?tenant=${server}`);
    await pair.router.api('DELETE', what === 'tenant' ? `/v1/tenants/${server}` : `/v1/endpoints/${id}`);
    expect(await traffic.failure()).toMatch(/retry counter exceeded|flushed|remote/i);
    await eventually(async () => (await pair.router.metric('verbway_tenant_errors_total', { tenant: client })) > 0);
  });

  it('serves every metric that the dashboard, the alerts and the manual name', async () => {
    const page: string = await pair.router.api('GET', '/metrics');
    const served = [...page.matchAll(/^# TYPE (\w+)/gm)].map(([, name]) => name);
    const namedIn = (file: string) => readFileSync(join(ROOT, file), 'utf8').match(/verbway_\w+/g) ?? [];
    for (const file of ['deploy/monitoring/alerts.yaml', 'deploy/monitoring/dashboard.json', 'docs/operations.md']) {
      expect(namedIn(file).length).toBeGreaterThan(5);
      expect(served).toEqual(expect.arrayContaining(namedIn(file)));
    }
  });
});

describe.runIf(needs('etcd'))('across two hosts', () => {
  const scope = suiteScope();

  it("a limit and the removal of a peer, made through one router, govern the other's traffic", async () => {
    const pair = await twoHosts(scope);
    const [serving, requesting] = pair.routers;
    await serving.api('PUT', '/v1/tenants/a', { peers: ['b'] });
    await requesting.api('PUT', '/v1/tenants/b', { peers: ['a'] });
    const traffic = await Traffic.start(between(pair, 'a', 'b'));
    await serving.api('PUT', '/v1/tenants/a/qos', { rateLimit: '8MB/s' });
    await expectHeldTo(requesting, 'a', BYTES);

    const hosts = await serving.api('GET', '/v1/hosts');
    expect(hosts).toMatchObject([{ status: { qps: 1 } }, { status: { qps: 1 } }]);
    const report = await serving.cli(['doctor', pair.client.address, pair.server.address]).succeeded();
    expect(report).toContain(`peer ${hosts[1].id}: answers`);

    await serving.api('PUT', '/v1/tenants/b', {});
    expect(await traffic.failure()).toMatch(/retry counter exceeded|flushed|remote/i);
  });
});
