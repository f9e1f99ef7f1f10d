import { statSync } from 'node:fs';
import { beforeAll, describe, expect, it } from 'vitest';
import { CONTAINER_LABEL } from '../../src/common/container-label.js';
import { runPair, startPair } from '../programs/pair.js';
import { Bridge, Cluster, eventually, needs, type Router, Site } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { rping } from './workloads.js';

const [SHARED, CURE] = ['10.88.0.2', /ambiguous.*network create --subnet/];

describe.runIf(needs('userns', 'etcd', 'rping', 'ibv_rc_pingpong'))('containers with one address on two hosts', () => {
  const scope = suiteScope();
  let routers: Router[];
  let bridge: Bridge;

  /** Makes the endpoint as the CDI hook does. `verbway run` then shares it, so its programs stand in for the container's. */
  async function container(router: Router, address: string, reachedAt: string) {
    const namespace = await bridge.add(`${reachedAt}/24`);
    const endpoint = { tenant: 'blue', addresses: [address], labels: { [CONTAINER_LABEL]: reachedAt } };
    const shareKey = `netns:${statSync(`/proc/${namespace.pid}/ns/net`).ino}`;
    const attachment = await router.api('POST', '/v1/attachments', { endpoint, shareKey, createTenant: true });
    const site = new Site(router, namespace, { tenant: 'blue', flags: [`--ip=${address}`] });
    const byOverlay = Object.defineProperty(site.with({}), 'address', { value: address });
    const remove = () => router.api('DELETE', `/v1/attachments/${attachment.id}`);
    return { site, byOverlay, id: attachment.endpoint.id, router, remove };
  }

  type Container = Awaited<ReturnType<typeof container>>;
  let first: Container;
  let second: Container;
  let neighbour: Container;

  const failedPing = async ({ site, router, id }: Container, ip: string) => {
    expect((await site.start(['rping', '-c', '-a', ip, '-C', '1']).finished()).status).not.toBe(0);
    return (await router.api('GET', `/v1/endpoints/${id}/refusals`))[0].message;
  };

  beforeAll(async () => {
    ({ routers } = await Cluster.start(scope, 3));
    bridge = await Bridge.create(scope);
    first = await container(routers[0], SHARED, '10.70.0.1');
    second = await container(routers[1], SHARED, '10.70.0.2');
    neighbour = await container(routers[1], '10.88.0.3', '10.70.0.3');
  });

  it("means the host's own container, as it does to TCP", async () => {
    expect(await rping({ server: second.byOverlay, client: neighbour.site })).toMatch(/rdma-ping-2/);
    await runPair({ server: second.site, client: second.site }, ['ibv_rc_pingpong', '-g', '0', '-n', '5', '-c']);
  });

  it('is refused across hosts, with what to do', async () => {
    const elsewhere = await container(routers[2], '10.88.0.4', '10.70.0.4');
    await eventually(async () =>
      expect(JSON.stringify(await routers[2].api('GET', `/v1/reachability?from=${elsewhere.id}&to=${SHARED}`))).toMatch(
        CURE,
      ),
    );
    expect(await failedPing(elsewhere, SHARED)).toMatch(CURE);
    expect(await failedPing(second, '10.88.0.4')).toMatch(CURE);
    expect(await failedPing(second, SHARED)).toMatch(CURE);
    const { server, client } = await startPair({ server: first.site, client: second.site }, [
      'ibv_rc_pingpong',
      '-g',
      '0',
    ]);
    expect((await server.finished()).stderr).toMatch(CURE);
    await client.stop();
    expect(await routers[1].api('GET', `/v1/endpoints/${second.id}/checks`)).toContainEqual(
      expect.objectContaining({ subject: `address ${SHARED}`, outcome: 'warning' }),
    );

    await first.remove();
    await eventually(async () => {
      const findings = await routers[2].api('GET', `/v1/reachability?from=${elsewhere.id}&to=${SHARED}`);
      expect(findings.filter(({ outcome }) => outcome !== 'ok')).toEqual([]);
    });
    expect(await rping({ server: second.byOverlay, client: elsewhere.site })).toMatch(/rdma-ping-2/);
  });

  it('is still refused to an endpoint that asks for it by name', async () => {
    const reply = await routers[0].request('PUT', '/v1/endpoints/db', { tenant: 'blue', addresses: ['10.88.0.3'] });
    expect(reply.body.code).toBe('address-in-use');
  });
});
