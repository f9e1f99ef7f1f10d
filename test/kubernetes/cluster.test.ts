import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, beforeEach, describe, expect, it, onTestFailed } from 'vitest';
import { finishPair, resultRows } from '../programs/pair.js';
import { LISTENING, listening, pace, STOCK_AID } from '../programs/stock-aid.js';
import { needs, ROOT, tool } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { API_SERVER, Cluster, inTime, tenant } from './cluster.js';
import { VERBWAY_IMAGE } from './images.js';
import type { Node } from './node.js';
import { container, metric, Pod, RESOURCE, rest } from './pods.js';

const CHART = join(ROOT, 'deploy/chart');
const AIDED = `env LD_PRELOAD=${STOCK_AID}`;
const PING = 'rping -V -v -C 10';

let lastPort = 18600;

const namespace = (name: string) => ({ apiVersion: 'v1', kind: 'Namespace', metadata: { name } });

/** Runs a server and its client to their end, on a port of their own. */
async function runBoth(
  serverPod: Pod,
  serverCommand: string,
  clientPod: Pod,
  clientCommand: string,
  inContainer?: string,
) {
  const port = `${++lastPort}`;
  const server = await listening(serverPod.exec(`${AIDED} ${serverCommand.replace('PORT', port)}`, inContainer));
  return finishPair({
    server,
    client: pace(server, clientPod.exec(`${AIDED} ${clientCommand.replace('PORT', port)}`)),
  });
}

async function ping(server: Pod, client: Pod, ip = server.ip, inContainer?: string) {
  const output = await runBoth(
    server,
    `${PING} -s -a ${ip} -p PORT`,
    client,
    `${PING} -c -a ${ip} -p PORT`,
    inContainer,
  );
  expect(output.client.match(/^ping data: rdma-ping-/gm)).toHaveLength(10);
}

describe.runIf(needs('root', 'containerd', 'runc', '/bin/busybox', tool('kubernetes', 'bin/kubelet')))(
  'Kubernetes',
  () => {
    const scope = suiteScope();
    let cluster: Cluster;
    let first: Node;
    let second: Node;
    let server: Pod;
    let client: Pod;

    const install = (...settings: string[]) => {
      const values = {
        image: { ...VERBWAY_IMAGE, pullPolicy: 'Never' },
        // There is no kube-proxy.
        env: { KUBERNETES_SERVICE_HOST: API_SERVER.host, KUBERNETES_SERVICE_PORT: API_SERVER.port },
        tenantOfNamespace: { guests: 'visitors' },
      };
      const flags = Object.entries(values).map(([key, value]) => `--set-json=${key}=${JSON.stringify(value)}`);
      return cluster.helm(
        'upgrade',
        '--install',
        'verbway',
        CHART,
        '-n',
        'verbway',
        '--create-namespace',
        ...flags,
        ...settings,
      );
    };
    const daemons = async () => (await cluster.get('pods', '-n', 'verbway')).items;
    const daemonOn = async (node: Node) => (await daemons()).find(({ spec }) => spec.nodeName === node.name);
    const allocatable = async (node: Node) => (await cluster.get('node', node.name)).status.allocatable[RESOURCE];
    const ready = () =>
      inTime(async () => {
        const states = (await daemons()).flatMap(({ status }) => status.containerStatuses.map((each) => each.ready));
        expect(states).toEqual([true, true, true, true]);
        for (const node of cluster.nodes) expect(await allocatable(node)).toBe('1k');
      });
    const endpointsOf = async (pod: Pod) =>
      (await rest(pod.node, '/v1/endpoints')).filter(({ labels }) => labels['verbway.dev/pod'] === pod.name);

    /** Checked pings without end, between the shared pair. */
    async function startTraffic(size: number) {
      const command = `echo $$ && exec ${AIDED} rping -V -S ${size} -a ${server.ip} -p ${++lastPort}`;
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

    beforeAll(async () => {
      cluster = await Cluster.start(scope);
      [first, second] = cluster.nodes;
      try {
        await cluster.apply(namespace('team'), namespace('guests'));
        await install();
        await ready();
        [server, client] = await Promise.all([
          Pod.create(cluster, first, 'team/server'),
          Pod.create(cluster, second, 'team/client'),
        ]);
      } catch (error) {
        console.error(await cluster.describe());
        throw error;
      }
    });

    beforeEach(() => onTestFailed(async () => console.error(await cluster.describe())));

    it('gives unprivileged pods on two nodes a device whose GIDs are their addresses', async () => {
      for (const pod of [server, client]) {
        const output = await pod.exec('grep CapEff /proc/self/status && ibv_devinfo -v').succeeded();
        expect(output).toMatch(/CapEff:\s+0+\n/);
        expect(output).toContain(`GID[  0]:\t\t::ffff:${pod.ip}, RoCE v2`);
        expect(output).toContain(`GID[  4]:\t\t${pod.addresses[1]}, RoCE v2`);
      }
      for (const ip of server.addresses) await ping(server, client, ip);
    });

    it.each(['', '-R'])('carries ib_write_bw %s from one node to the other', async (flag) => {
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
      const claims = { 'verbway.dev/tenant': 'team' };
      const guest = await Pod.create(cluster, second, 'guests/guest', {}, { labels: claims, annotations: claims });
      const expectRefusal = async () => {
        const { output, status } = await guest.exec(`${PING} -c -a ${server.ip}`).finished();
        expect(output).toMatch(/ADDR_ERROR/);
        expect(status).not.toBe(0);
      };
      await expectRefusal();
      expect(await endpointsOf(guest)).toMatchObject([{ tenant: 'visitors' }]);
      await rest(second, '/v1/tenants/visitors', 'PUT', { peers: ['team'] });
      expect(await cluster.kubectl('get', 'tenant', 'visitors')).toMatch(/visitors\s+\["team"\]/);
      await expectRefusal();
      await cluster.apply(tenant('team', { peers: ['visitors'] }));
      await ping(server, guest);
    });

    it('slows a running transfer to a cap applied with kubectl, which REST shows', async () => {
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

    it('validates tenants and the examples', async () => {
      await expect(cluster.apply(tenant('bad', { qos: { rateLimit: '10G' } }))).rejects.toThrow(/a rate from 8kbps/);
      await expect(cluster.apply(tenant('bad', { cidrs: ['10.0.0.0'] }))).rejects.toThrow(/spec.cidrs/);
      await cluster.apply(
        tenant('good', { quota: { registeredBytes: '64Gi', sharedBytes: 4096 }, cidrs: ['fd00::/8'] }),
      );
      await inTime(async () => expect(await rest(first, '/v1/tenants/good')).toHaveProperty('quota.sharedBytes', 4096));
      await rest(second, '/v1/tenants/good', 'DELETE');
      await expect(cluster.get('tenant', 'good')).rejects.toThrow(/NotFound/);
      const examples = ['perftest', 'two-tenants'].map((name) => `--filename=${ROOT}/deploy/examples/${name}.yaml`);
      expect(await cluster.kubectl('apply', '--dry-run=server', ...examples)).toContain('tenant.verbway.dev/batch');
    });

    it('serves an init container at once, and a sidecar and two containers on one port space', async () => {
      const spec = {
        initContainers: [
          container('init', 'ibv_devinfo -v'),
          container('sidecar', undefined, { restartPolicy: 'Always' }),
        ],
        containers: [container('main'), container('other')],
      };
      const annotations = { 'verbway.dev/device-name': 'mlx5_0', 'verbway.dev/memory': 'mapped' };
      const pod = await Pod.create(cluster, first, 'team/many', spec, { annotations });
      expect(await pod.logs('init')).toMatch(new RegExp(`hca_id:\\s+mlx5_0[^]*::ffff:${pod.ip},`));
      await ping(pod, pod, '127.0.0.1', 'sidecar');
      await ping(pod, pod, pod.ip, 'other');
      expect(await endpointsOf(pod)).toMatchObject([{ memory: 'mapped' }]);
      await pod.delete();
      await inTime(async () => expect(await endpointsOf(pod)).toEqual([]));
    });

    it('carries nothing over to a pod that gets the same address and device id', async () => {
      // Two pods that each take more than half of the ids must have some in common.
      const greedy = {
        containers: [container('main', undefined, { resources: { limits: { [RESOURCE]: 900 } } })],
      };
      const old = await Pod.create(cluster, first, 'team/old', greedy, {
        annotations: { 'verbway.dev/device-name': 'old0' },
      });
      await ping(old, client);
      await old.delete();
      first.offerNext(old.ip);
      const heir = await Pod.create(cluster, first, 'default/heir', greedy);
      expect(heir.ip).toBe(old.ip);
      expect(await heir.exec('ibv_devinfo').succeeded()).toMatch(/hca_id:\s+vway0/);
      expect(await endpointsOf(heir)).toMatchObject([{ tenant: 'default' }]);
      expect(await endpointsOf(old)).toEqual([]);
      expect((await client.exec(`${PING} -c -a ${heir.ip}`).finished()).output).toMatch(/ADDR_ERROR/);
      await heir.delete();
      await inTime(async () =>
        expect(await cluster.kubectl('get', 'overlayaddresses', '-A')).not.toContain(`${heir.ip} `),
      );
    });

    it('leaves running traffic alone through restarts of kubelet and the agent, and a helm upgrade', async () => {
      // The server is the pod's own process, since `kubectl exec` would not survive its kubelet.
      const command = `${AIDED} rping -V -s -a 0.0.0.0`;
      const lasting = await Pod.create(cluster, first, 'team/lasting', { containers: [container('main', command)] });
      await cluster.apply(tenant('team', { qos: { messageRate: 200 } }));
      const operations = () => metric(first, 'verbway_tenant_operations_total', 'team');
      const idle = await operations();
      await inTime(async () => (await lasting.logs()).includes(LISTENING));
      const caller = client.exec(`rping -V -a ${lasting.ip} -c`);
      await inTime(async () => (await operations()) > idle);
      const advances = async () => {
        const before = await operations();
        await inTime(async () => (await operations()) > before + 10 || caller.status !== undefined);
        expect([caller.status, caller.output]).toEqual([undefined, '']);
      };
      await advances();
      const daemon = await daemonOn(first);
      const agent = ['-n', 'verbway', daemon.metadata.name, '-c', 'agent'];
      const registrations = async () =>
        (await cluster.kubectl('logs', ...agent)).split('registered with kubelet').length - 1;

      const before = await registrations();
      await first.restartKubelet();
      await inTime(async () => (await registrations()) > before);
      await advances();

      const restarts = async () => (await daemonOn(first)).status.containerStatuses.map((each) => each.restartCount);
      const [agentRestarts, routerRestarts] = await restarts();
      await cluster.start('kubectl', ['exec', ...agent, '--', 'kill', '1']).finished();
      await inTime(async () => expect(await restarts()).toEqual([agentRestarts + 1, routerRestarts]));
      await advances();

      const secret = () => cluster.get('secret', '-n', 'verbway', 'verbway-tls');
      const { data } = await secret();
      await install('--set=logLevel=debug');
      await ready();
      expect((await secret()).data).toEqual(data);
      await ping(await Pod.create(cluster, first, 'team/newcomer'), client);
      expect((await daemonOn(first)).metadata).toMatchObject({ uid: daemon.metadata.uid });
      await advances();
      await lasting.delete();
      await cluster.apply(tenant('team', {}));
    });

    it('withdraws the devices while the router cannot serve, and serves running pods again after its restart', async () => {
      await rest(second, '/v1/drain', 'PUT', { draining: true });
      await inTime(async () => expect(await allocatable(second)).toBe('0'));
      const { metadata } = await daemonOn(second);
      await cluster.kubectl('delete', 'pod', '-n', 'verbway', metadata.name);
      await ready();
      await ping(server, client);
    });
  },
);
