import { request } from 'node:http';
import { json, text } from 'node:stream/consumers';
import { type Cluster, inTime } from './cluster.js';
import { TOOLS_IMAGE } from './images.js';
import type { Node } from './node.js';

export const RESOURCE = 'verbway.dev/rdma';

/** Not root, no capabilities, a read-only root, and one device. */
export function container(name: string, script = 'sleep 86400', extra: object = {}) {
  return {
    name,
    image: TOOLS_IMAGE,
    imagePullPolicy: 'Never',
    command: ['sh', '-c', script],
    resources: { limits: { [RESOURCE]: 1 } },
    securityContext: {
      runAsUser: 1000,
      runAsNonRoot: true,
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'] },
      seccompProfile: { type: 'RuntimeDefault' },
    },
    ...extra,
  };
}

export function podSpec(node: Node, spec: object = {}) {
  return {
    nodeSelector: { 'kubernetes.io/hostname': node.name },
    terminationGracePeriodSeconds: 1,
    restartPolicy: 'Never',
    dnsPolicy: 'Default',
    automountServiceAccountToken: false,
    containers: [container('main')],
    ...spec,
  };
}

export class Pod {
  addresses: string[] = [];

  constructor(
    readonly cluster: Cluster,
    readonly node: Node,
    readonly namespace: string,
    readonly name: string,
  ) {}

  /** `path` is NAMESPACE/NAME. Resolves once the pod has started and has its addresses. */
  static async create(cluster: Cluster, node: Node, path: string, spec: object = {}, metadata: object = {}) {
    const [namespace, name] = path.split('/');
    const manifest = {
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { name, namespace, ...metadata },
      spec: podSpec(node, spec),
    };
    // A new namespace takes a moment to get its service account.
    await inTime(() => cluster.apply(manifest));
    return new Pod(cluster, node, namespace, name).started();
  }

  async started() {
    const { status } = await inTime(async () => {
      const current = await this.get();
      return current.status.phase !== 'Pending' && current;
    });
    if (status.phase === 'Failed') throw new Error(`pod ${this.name} failed: ${JSON.stringify(status)}`);
    this.addresses = status.podIPs.map(({ ip }) => ip);
    return this;
  }

  get ip() {
    return this.addresses[0];
  }

  get() {
    return this.cluster.get('-n', this.namespace, 'pod', this.name);
  }

  exec(command: string, containerName = 'main') {
    const target = ['-n', this.namespace, this.name, '-c', containerName];
    return this.cluster.start('kubectl', ['exec', '-i', ...target, '--', 'sh', '-c', command]);
  }

  logs(containerName = 'main') {
    return this.cluster.kubectl('logs', '-n', this.namespace, this.name, '-c', containerName);
  }

  delete() {
    return this.cluster.kubectl('delete', 'pod', '-n', this.namespace, this.name);
  }
}

/** A call to the REST socket of a node's router. */
export function rest(node: Node, path: string, method = 'GET', body?: object) {
  // biome-ignore lint/suspicious/noExplicitAny: tests look into replies of every shape
  return new Promise<any>((resolve, reject) => {
    const headers = body ? { 'content-type': 'application/json' } : {};
    request({ socketPath: node.path('/run/verbway/api.sock'), path, method, headers, agent: false }, (reply) => {
      resolve(reply.headers['content-type']?.includes('json') ? json(reply) : text(reply));
    })
      .on('error', reject)
      .end(JSON.stringify(body));
  });
}

/** The sum of a metric's series for one tenant. */
export async function metric(node: Node, name: string, tenant: string) {
  const lines: string[] = (await rest(node, '/metrics')).split('\n');
  return lines
    .filter((line) => line.startsWith(`${name}{`) && line.includes(`tenant="${tenant}"`))
    .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}
