import { beforeAll, describe, expect, it } from 'vitest';
import { Cluster, eventually, Namespace, needs, Site } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { lengthen, limitRate } from './paths.js';

/** perftest's default: eight tries of 67 ms. */
const HASTY = 14;
const KIB = 1024;
const SENDERS = [1, 2, 3];

describe.runIf(needs('userns', 'etcd', 'tc', '/dev/net/tun'))(
  'checked traffic ends whole, with nothing sent twice',
  () => {
    const scope = suiteScope();
    let cluster: Cluster;
    let container: Namespace;
    let tenants = 0;
    beforeAll(async () => {
      [cluster, container] = await Promise.all([Cluster.start(scope, 4), Namespace.create(scope)]);
    });

    /** From each of the hosts given to the first, for a new tenant, which has links of its own. */
    async function start(senders: number[], qps: number, bytes: number) {
      const tenant = `paths-${tenants++}`;
      await cluster.routers[0].api('PUT', `/v1/tenants/${tenant}`, {});
      const site = (host: number, ip: string) =>
        new Site(cluster.routers[host], container, { tenant, flags: ['--ip', ip] });
      const startFlows = (network: string, args: string[]) =>
        Promise.all(
          senders.map((host) =>
            Traffic.start(
              { server: site(0, `${network}.${host}.1`), client: site(host, `${network}.${host}.2`) },
              { program: 'many-qps', timeout: HASTY, args },
            ),
          ),
        );
      const repeated = () =>
        Promise.all(cluster.routers.map((router) => router.metric('verbway_tenant_retransmissions_total', { tenant })));
      // What is posted during a link's handshake is lost at the switch, and rightly sent again.
      await Promise.all((await startFlows('10.2', ['1', '64'])).map((flow) => flow.finish()));
      const repeatedAtFirst = await repeated();
      const flows = await startFlows('10.1', [String(qps), String(bytes)]);
      const posted = (host: number) => cluster.routers[host].metric('verbway_tenant_posted_bytes_total', { tenant });
      const finish = async () => {
        for (const rounds of await Promise.all(flows.map((flow) => flow.finish())))
          expect(rounds).toBeGreaterThanOrEqual(qps);
        expect(await repeated()).toEqual(repeatedAtFirst);
        for (const router of cluster.routers) expect(router.log).not.toMatch(new RegExp(`"${tenant}".*a link is down`));
      };
      return { flows, posted, finish };
    }

    // Each first round is several times the least window, and takes a second or two.
    it.each([
      [1, 512 * KIB],
      [500, 2 * KIB],
    ])('over 10 Mb/s, on %i QP(s)', async (qps, bytes) => {
      await limitRate(testScope(), cluster.routers.slice(0, 2), '10mbit');
      await (await start([1], qps, bytes)).finish();
    });

    it.each([
      [1, 4096 * KIB],
      [500, 16 * KIB],
    ])('over a round trip of 50 ms, on %i QP(s)', async (qps, bytes) => {
      await lengthen(testScope(), cluster.routers, { roundTripMs: 50, mtu: 9000 });
      await (await start([1], qps, bytes)).finish();
    });

    it.each([
      [1, 2048 * KIB],
      [500, 8 * KIB],
    ])('with 1% loss, on %i QP(s)', async (qps, bytes) => {
      await lengthen(testScope(), cluster.routers, { roundTripMs: 1, loss: 0.01 });
      await (await start([1], qps, bytes)).finish();
    });

    it.each([
      [1, 8192 * KIB],
      [500, 24 * KIB],
    ])('from three hosts into one, on %i QP(s) each, also when their targets stop', async (qps, bytes) => {
      const { flows, posted, finish } = await start(SENDERS, qps, bytes);
      const before = await Promise.all(SENDERS.map(posted));
      for (const { responder } of flows) responder.signalGroup('SIGSTOP');
      // The senders have come to rest when two looks give the same count.
      await eventually(async () => {
        const now = await Promise.all(SENDERS.map(posted));
        expect(before.splice(0, before.length, ...now)).toEqual(now);
      });
      for (const { responder } of flows) responder.signalGroup('SIGCONT');
      await Promise.all(flows.map((flow) => flow.advances()));
      await finish();
    });
  },
);
