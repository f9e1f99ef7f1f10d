import { join } from 'node:path';
import { expect } from 'vitest';
import { finishPair } from '../programs/pair.js';
import { listening, pace, STOCK_AID } from '../programs/stock-aid.js';
import { ROOT, type Scope } from '../support/index.js';
import { API_SERVER, Cluster, inTime, namespace } from './cluster.js';
import { VERBWAY_IMAGE } from './images.js';
import type { Node } from './node.js';
import { Pod, RESOURCE, rest } from './pods.js';

export const CHART = join(ROOT, 'deploy/chart');
export const AIDED = `env LD_PRELOAD=${STOCK_AID}`;
export const PING = 'rping -V -v -C 10';

export const TENANT_DEFAULTS = { qos: { weight: 3 }, quota: { qps: 4096, sharedBytes: '2GiB' } };

const VALUES = {
  image: { ...VERBWAY_IMAGE, pullPolicy: 'Never' },
  // There is no kube-proxy.
  env: { KUBERNETES_SERVICE_HOST: API_SERVER.host, KUBERNETES_SERVICE_PORT: API_SERVER.port },
  tenantOfNamespace: { guests: 'visitors' },
  tenantDefaults: TENANT_DEFAULTS,
  'resource.maxPerPod': 900,
};

let lastPort = 18600;
export const nextPort = () => ++lastPort;

/** Runs a server and its client to their end, on a port of their own. */
export async function runBoth(
  serverPod: Pod,
  serverCommand: string,
  clientPod: Pod,
  clientCommand: string,
  inContainer?: string,
) {
  const port = `${nextPort()}`;
  const server = await listening(serverPod.exec(`${AIDED} ${serverCommand.replace('PORT', port)}`, inContainer));
  return finishPair({
    server,
    client: pace(server, clientPod.exec(`${AIDED} ${clientCommand.replace('PORT', port)}`)),
  });
}

export async function ping(server: Pod, client: Pod, ip = server.ip, inContainer?: string) {
  const command = (role: string) => `${PING} ${role} -a ${ip} -p PORT`;
  const output = await runBoth(server, command('-s'), client, command('-c'), inContainer);
  expect(output.client.match(/^ping data: rdma-ping-/gm)).toHaveLength(10);
}

export async function endpointsOf(pod: Pod) {
  return (await rest(pod.node, '/v1/endpoints')).filter(({ labels }) => labels['verbway.dev/pod'] === pod.name);
}

/** The cluster that all of cases/ share, with the chart installed, and a pod of namespace `team` on each node. */
export class Installation {
  cluster!: Cluster;
  first!: Node;
  second!: Node;
  server!: Pod;
  client!: Pod;

  async start(scope: Scope) {
    const cluster = await Cluster.start(scope);
    this.cluster = cluster;
    [this.first, this.second] = cluster.nodes;
    try {
      await cluster.apply(namespace('team'), namespace('guests'));
      await this.install();
      await this.ready();
      [this.server, this.client] = await Promise.all([
        Pod.create(cluster, this.first, 'team/server'),
        Pod.create(cluster, this.second, 'team/client'),
      ]);
    } catch (error) {
      console.error(await cluster.describe());
      throw error;
    }
  }

  /** Installs or upgrades. `settings` are further flags of helm's. */
  install(...settings: string[]) {
    const flags = Object.entries(VALUES).map(([key, value]) => `--set-json=${key}=${JSON.stringify(value)}`);
    const release = ['verbway', CHART, '-n', 'verbway', '--create-namespace'];
    return this.cluster.helm('upgrade', '--install', ...release, ...flags, ...settings);
  }

  async daemons() {
    return (await this.cluster.get('pods', '-n', 'verbway')).items;
  }

  async daemonOn(node: Node) {
    return (await this.daemons()).find(({ spec }) => spec.nodeName === node.name);
  }

  async allocatable(node: Node) {
    return (await this.cluster.get('node', node.name)).status.allocatable[RESOURCE];
  }

  ready() {
    return inTime(async () => {
      const states = (await this.daemons()).flatMap(({ status }) => status.containerStatuses.map((each) => each.ready));
      expect(states).toEqual([true, true, true, true]);
      for (const node of this.cluster.nodes) expect(await this.allocatable(node)).toBe('1k');
    });
  }
}

/** The default export of each file in cases/. It declares tests; the fields of `shared` are set once they run. */
export type Cases = (shared: Installation) => void;
