import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, pairWith, type Router, type SitePair, twoHosts } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

describe.runIf(needs('etcd'))('the whole cluster from one router', () => {
  const scope = suiteScope();
  let pair: SitePair;
  let [near, far] = [] as Router[];
  const verbway = (line: string) => near.cli(line.split(' '));
  const json = async (line: string) => JSON.parse(await verbway(`${line} --json`).succeeded());

  beforeAll(async () => {
    const hosts = await twoHosts(scope);
    [near, far] = hosts.routers;
    pair = hosts;
  });

  it('lists endpoints with their hosts and pods, also more than one message holds', async () => {
    const labels = Object.fromEntries(
      Array.from({ length: 128 }, (_, index) => [`${index}`.repeat(100), 'x'.repeat(63)]),
    );
    await near.api('PUT', '/v1/tenants/many', {});
    await near.api('PUT', '/v1/endpoints/here', { tenant: 'many' });
    const names = Array.from({ length: 48 }, (_, index) => `pod-${index}`);
    for (const name of names) {
      await far.api('POST', '/v1/attachments', {
        endpoint: { tenant: 'many', pod: { namespace: 'ns', name, labels, ports: [] } },
      });
    }
    const listed = await json('endpoint list --all --tenant many');
    expect(JSON.stringify(listed).length).toBeGreaterThan(2 ** 20);
    expect(listed.map(({ name, pod }) => name ?? pod.name)).toEqual(['here', ...names]);
    expect(await verbway('endpoint list --all').succeeded()).toMatch(/^10\.78\.0\.2 +ep-.* ns\/pod-47$/m);
    await near.api('DELETE', '/v1/tenants/many');
  });

  it("sums a tenant's rates and objects", async () => {
    const traffic = await Traffic.start(pairWith(pair, { tenant: 'busy' }));
    const { hosts, tenants, endpoints } = await json('top --all --interval 300ms');
    expect(hosts).toHaveLength(2);
    expect(endpoints.map(({ host }) => host).sort()).toEqual(['10.78.0.1', '10.78.0.2']);
    const [{ qps, postedBytesPerSecond }] = tenants;
    expect([qps, postedBytesPerSecond > 0]).toEqual([2, true]);
    expect(postedBytesPerSecond).toBe(endpoints[0].postedBytesPerSecond + endpoints[1].postedBytesPerSecond);
    expect(await json('tenant usage busy --all')).toMatchObject([{ used: { qps: 1 } }, { used: { qps: 1 } }]);
    expect(await verbway('tenant usage busy --all').succeeded()).toMatch(/^\(total\) +2 /m);
    await traffic.finish();
  });

  it('says why the QP of a job failed, after the job has gone from another host', async () => {
    await near.api('PUT', '/v1/tenants/doomed', {});
    const errors = 'verbway_tenant_errors_total{tenant="doomed",status="retry_exc_err"}';
    await far.api('GET', '/v1/tenants/doomed');
    expect(await far.api('GET', '/metrics')).toContain(`\n${errors} 0\n`);

    const traffic = await Traffic.start(pairWith(pair, { tenant: 'doomed' }), { timeout: 12 });
    const [{ id }] = await far.api('GET', '/v1/endpoints?tenant=doomed');
    const [{ qpNum }] = await far.api('GET', `/v1/endpoints/${id}/qps`);
    traffic.responder.signalGroup('SIGKILL');
    await traffic.failure();
    await eventually(async () => (await far.api('GET', `/v1/failures?endpoint=${id}`)).endpoints[0]?.endedAt);

    expect(await json(`endpoint failures ${pair.client.address} --all`)).toMatchObject([
      {
        id,
        host: '10.78.0.2',
        failedQps: [{ qpNums: [qpNum], peer: pair.server.address, cause: expect.stringContaining('did not answer') }],
      },
    ]);
    expect(await verbway('endpoint failures --all --tenant doomed').succeeded()).toMatch(
      /ended \d+s ago.*1 retry_exc_err/s,
    );
    expect(await far.api('GET', `/v1/endpoints/${id}/refusals`)).toMatchObject([{ reason: 'qp_error' }]);
    expect(await far.api('GET', '/metrics')).toContain(`\n${errors} 1\n`);

    await far.api('DELETE', '/v1/tenants/doomed');
    await far.api('PUT', '/v1/tenants/doomed', {});
    expect(await far.api('GET', '/v1/failures?tenant=doomed')).toEqual({ endpoints: [] });
  });

  it('names a router that does not answer, shows the rest, and ends with 1', async () => {
    await near.api('PUT', '/v1/endpoints/last', { tenant: 'busy' });
    far.program.signalGroup('SIGSTOP');
    const { status, stdout, stderr } = await verbway('endpoint list --all').finished();
    expect([status, stdout, stderr]).toEqual([
      1,
      expect.stringContaining('last'),
      expect.stringContaining('10.78.0.2 is left out'),
    ]);
  });
});
