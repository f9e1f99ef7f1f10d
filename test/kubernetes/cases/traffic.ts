import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { resultRows } from '../../programs/pair.js';
import { LISTENING, listening } from '../../programs/stock-aid.js';
import { inTime, tenant } from '../cluster.js';
import { AIDED, type Cases, endpointsOf, nextPort, PING, ping, runBoth } from '../installation.js';
import { metric, Pod, rest } from '../pods.js';

export default ((shared) => {
  /** Checked pings without end, between the shared pair. */
  async function startTraffic(size: number) {
    const { first, server, client } = shared;
    const command = `echo $$ && exec ${AIDED} rping -V -S ${size} -a ${server.ip} -p ${nextPort()}`;
    const posted = () => metric(first, 'verbway_tenant_posted_bytes_total', 'team');
    const start = await posted();
    const listener = await listening(server.exec(`${command} -s`));
    const caller = client.exec(`${command} -c`);
    await inTime(async () => (await posted()) > start);
    const advances = async () => {
      const before = await posted();
      await inTime(async () => (await posted()) > before || caller.status !== undefined);
      expect([listener.status, caller.status, listener.stderr, caller.stderr]).toEqual([
        undefined,
        undefined,
        LISTENING,
        '',
      ]);
    };
    const stop = async () => {
      await client.exec(`kill -9 ${caller.stdout}`).succeeded();
      await server.exec(`kill -9 ${listener.stdout}`).finished();
      await listener.finished();
    };
    return { posted, advances, stop };
  }

  it('gives unprivileged pods on two nodes a device whose GIDs are their addresses', async () => {
    const { server, client } = shared;
    for (const pod of [server, client]) {
      const output = await pod.exec('grep CapEff /proc/self/status && ibv_devinfo -v').succeeded();
      expect(output).toMatch(/CapEff:\s+0+\n/);
      expect(output).toContain(`GID[  0]:\t\t::ffff:${pod.ip}, RoCE v2`);
      expect(output).toContain(`GID[  4]:\t\t${pod.addresses[1]}, RoCE v2`);
    }
    for (const ip of server.addresses) await ping(server, client, ip);
  });

  it.each(['', '-R'])('carries ib_write_bw %s from one node to the other', async (flag) => {
    const { first, second, server, client } = shared;
    const counters = () =>
      Promise.all([
        metric(second, 'verbway_tenant_posted_bytes_total', 'team'),
        metric(first, 'verbway_tenant_received_bytes_total', 'team'),
      ]);
    const before = await counters();
    const command = `ib_write_bw -F -s 65536 -n 200 -p PORT ${flag}`;
    const output = await runBoth(server, command, client, `${command} ${server.ip}`);
    expect(resultRows(output.client)).toHaveLength(1);
    await inTime(async () => {
      for (const [index, bytes] of (await counters()).entries()) {
        expect(bytes - before[index]).toBeGreaterThanOrEqual(200 * 65536);
      }
    });
  });

  it('refuses a pod of another namespace until both tenants name each other', async () => {
    const { cluster, second, server } = shared;
    const claims = { 'verbway.dev/tenant': 'team' };
    const guest = await Pod.create(cluster, second, 'guests/guest', {}, { labels: claims, annotations: claims });
    const expectRefusal = async () => {
      const { output, status } = await guest.exec(`${PING} -c -a ${server.ip}`).finished();
      expect(output).toMatch(/ADDR_ERROR/);
      expect(status).not.toBe(0);
    };
    await expectRefusal();
    expect(await endpointsOf(guest)).toMatchObject([{ tenant: 'visitors' }]);
    await cluster.apply(tenant('visitors', { peers: ['team'] }));
    expect(await cluster.kubectl('get', 'tenant', 'visitors')).toMatch(/visitors .*\["team"\]/);
    await expectRefusal();
    await cluster.apply(tenant('team', { peers: ['visitors'] }));
    await ping(server, guest);
  });

  it('slows a running transfer to a cap applied with kubectl, which REST shows', async () => {
    const { cluster, first } = shared;
    const bytesPerSecond = 250_000;
    const traffic = await startTraffic(60_000);
    await cluster.apply(tenant('team', { qos: { rateLimit: '2Mbps' } }));
    await inTime(async () => expect(await rest(first, '/v1/tenants/team/qos')).toMatchObject({ rateLimit: '2Mbps' }));
    await traffic.advances();
    const startedMs = performance.now();
    const before = await traffic.posted();
    await sleep(2000);
    const moved = (await traffic.posted()) - before;
    // Beside the rate: 25 ms of allowance, one message on credit, and one that was paid for earlier.
    expect(moved).toBeLessThan(bytesPerSecond * ((performance.now() - startedMs) / 1000 + 0.025) + 2 * 60_100);
    await inTime(async () => (await metric(first, 'verbway_tenant_throttled_seconds_total', 'team')) > 0);
    await traffic.stop();
    await cluster.apply(tenant('team', {}));
  });

  it('charges the pages that the router fills to the pod that they are for', async () => {
    const { cluster, first, server } = shared;
    const command = 'cat /sys/fs/cgroup/memory/memory.stat /sys/fs/cgroup/memory.stat 2>&1 | grep ^shmem';
    const daemon = (await shared.daemonOn(first)).metadata.name;
    const charged = async () => {
      const inRouter = cluster.kubectl('exec', '-n', 'verbway', daemon, '--', 'sh', '-c', command);
      const texts = await Promise.all([inRouter, server.exec(command).succeeded()]);
      return texts.map((text) => Number(/shmem (\d+)/.exec(text)?.[1]));
    };
    const before = await charged();
    const traffic = await startTraffic(60_000);
    const start = await traffic.posted();
    await inTime(async () => (await traffic.posted()) > start + 2 ** 23);
    await inTime(async () => expect((await charged())[1] - before[1]).toBeGreaterThan(2 ** 21));
    expect((await charged())[0] - before[0]).toBeLessThan(2 ** 19);
    await traffic.stop();
  });

  it('validates tenants', async () => {
    const { cluster, first } = shared;
    await expect(cluster.apply(tenant('bad', { qos: { rateLimit: '10G' } }))).rejects.toThrow(/a rate from 8kbps/);
    await expect(cluster.apply(tenant('bad', { cidrs: ['10.0.0.0'] }))).rejects.toThrow(/spec.cidrs/);
    await cluster.apply(tenant('good', { quota: { registeredBytes: '64Gi', sharedBytes: 4096 }, cidrs: ['fd00::/8'] }));
    await inTime(async () => expect(await rest(first, '/v1/tenants/good')).toHaveProperty('quota.sharedBytes', 4096));
    await cluster.kubectl('delete', 'tenant', 'good');
  });
}) satisfies Cases;
