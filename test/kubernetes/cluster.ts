import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { type IncomingMessage, request } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Bridge, eventually, run, type Scope, tool } from '../support/index.js';
import { buildImages } from './images.js';
import { Node } from './node.js';

export const API_SERVER = { host: '10.90.0.254', port: '6443' };
const PATIENCE_MS = 300_000;

/** A system priority class needs a quota that covers it. */
const AS_ON_GKE = {
  apiVersion: 'apiserver.config.k8s.io/v1',
  kind: 'AdmissionConfiguration',
  plugins: [
    {
      name: 'ResourceQuota',
      configuration: {
        apiVersion: 'apiserver.config.k8s.io/v1',
        kind: 'ResourceQuotaConfiguration',
        limitedResources: [
          {
            resource: 'pods',
            matchScopes: [{ scopeName: 'PriorityClass', operator: 'In', values: ['system-node-critical'] }],
          },
        ],
      },
    },
  ],
};

const binary = (name: string) => tool('kubernetes', `bin/${name}`);

export const namespace = (name: string, labels = {}) => ({
  apiVersion: 'v1',
  kind: 'Namespace',
  metadata: { name, labels },
});

export const tenant = (name: string, spec: object) => ({
  apiVersion: 'verbway.dev/v1',
  kind: 'Tenant',
  metadata: { name },
  spec,
});

/** A control plane and two nodes, in network namespaces that have no route to anywhere else. */
export class Cluster {
  readonly nodes: Node[] = [];
  private proxy?: Promise<unknown>;
  private readonly tokens: string[] = [];

  private constructor(
    readonly directory: string,
    readonly bridge: Bridge,
  ) {}

  get control() {
    return this.bridge.namespace;
  }

  static async start(scope: Scope) {
    const directory = scope.directory();
    const bridge = await Bridge.create(scope, `${API_SERVER.host}/24`);
    const cluster = new Cluster(directory, bridge);
    for (const number of [1, 2]) {
      cluster.nodes.push(new Node(number, await bridge.add(`10.90.0.${number}/24`), directory));
    }
    for (const node of cluster.nodes) {
      const other = cluster.nodes[2 - node.number];
      await node.namespace.ip(`route add ${other.podNetwork} via ${other.namespace.address}`);
      await cluster.control.ip(`route add ${node.podNetwork} via ${node.namespace.address}`);
      cluster.addUser(join(node.directory, 'kubeconfig'), `system:node:${node.name}`, 'system:nodes');
    }
    cluster.addUser(cluster.kubeconfig, 'admin', 'system:masters');
    await Promise.all([buildImages(directory), cluster.startControlPlane()]);
    await Promise.all(cluster.nodes.map((node) => node.start(scope)));
    return cluster;
  }

  /** The API server alone, which starts in seconds. */
  static async startWithoutNodes(scope: Scope) {
    const cluster = new Cluster(scope.directory(), await Bridge.create(scope, `${API_SERVER.host}/24`));
    cluster.addUser(cluster.kubeconfig, 'admin', 'system:masters');
    await cluster.startApiServer();
    return cluster;
  }

  get kubeconfig() {
    return join(this.directory, 'kubeconfig');
  }

  /** Starts `kubectl` or `helm`. */
  start(name: string, args: string[], input?: string) {
    const env = { KUBECONFIG: this.kubeconfig, HOME: this.directory };
    const program = this.control.start([binary(name), ...args], { env });
    if (input !== undefined) program.child.stdin?.end(input);
    return program;
  }

  kubectl(...args: string[]) {
    return this.start('kubectl', args).succeeded(PATIENCE_MS);
  }

  /** One request to the API server, which must succeed. It costs no process, unlike `kubectl`. */
  async call(method: string, path: string, body?: object) {
    const socketPath = join(this.directory, 'proxy.sock');
    this.proxy ??= this.start('kubectl', ['proxy', `--unix-socket=${socketPath}`]).printed(
      /Starting to serve/,
      PATIENCE_MS,
    );
    await this.proxy;
    const headers = { 'content-type': 'application/json' };
    const reply = await new Promise<IncomingMessage>((resolve, reject) => {
      request({ socketPath, method, path, headers, agent: false }, resolve)
        .on('error', reject)
        .end(JSON.stringify(body));
    });
    const answer = await text(reply);
    if ((reply.statusCode ?? 0) >= 300) throw new Error(`${method} ${path}: ${answer}`);
    return reply.headers['content-type']?.includes('json') ? JSON.parse(answer) : answer;
  }

  helm(...args: string[]) {
    return this.start('helm', args).succeeded(PATIENCE_MS);
  }

  async get(...args: string[]) {
    return JSON.parse(await this.kubectl('get', '-o', 'json', ...args));
  }

  /** The server still validates; this only saves kubectl fetching the schemas. */
  apply(...items: object[]) {
    const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
    return this.start('kubectl', ['apply', '--validate=false', '--openapi-patch=false', '-f', '-'], list).succeeded(
      PATIENCE_MS,
    );
  }

  /** Those of `items` that the API server would create, as it would store them. */
  async admitted(items: object[]) {
    const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
    const args = ['create', '--dry-run=server', '--validate=false', '-o', 'jsonpath={@}{"\\n"}', '-f', '-'];
    const { stdout } = await this.start('kubectl', args, list).finished(PATIENCE_MS);
    return stdout.split('\n').flatMap((line) => (line === '' ? [] : [JSON.parse(line)]));
  }

  /** What to look at when a test has failed. */
  async describe() {
    const commands = [
      'get nodes,pods,verbway -A -o wide',
      'get events -A --field-selector type=Warning,reason!=MissingClusterDNS',
      'logs -n verbway -l app.kubernetes.io/name=verbway --all-containers --prefix --tail 25',
    ];
    const answers = await Promise.all(commands.map((command) => this.start('kubectl', command.split(' ')).finished()));
    const logs = this.nodes.map(({ directory }) => readFileSync(join(directory, 'kubelet.log'), 'utf8').slice(-1500));
    return [...answers.map(({ output }) => output), ...logs].join('\n');
  }

  private addUser(file: string, name: string, group: string) {
    const token = randomBytes(16).toString('hex');
    this.tokens.push(`${token},${name},${name},${group}\n`);
    const cluster = {
      server: `https://${API_SERVER.host}:${API_SERVER.port}`,
      'certificate-authority': join(this.directory, 'api.crt'),
    };
    const config = {
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'test', cluster }],
      users: [{ name, user: { token } }],
      contexts: [{ name: 'test', context: { cluster: 'test', user: name } }],
      'current-context': 'test',
    };
    writeFileSync(file, JSON.stringify(config), { mode: 0o600 });
  }

  private async startApiServer() {
    const [certificate, key, tokens, data] = ['api.crt', 'api.key', 'tokens.csv', 'etcd'].map((name) =>
      join(this.directory, name),
    );
    const admission = join(this.directory, 'admission.json');
    writeFileSync(admission, JSON.stringify(AS_ON_GKE));
    writeFileSync(tokens, this.tokens.join(''), { mode: 0o600 });
    const subject = ['-subj', '/CN=kubernetes', '-addext', `subjectAltName=IP:${API_SERVER.host}`];
    const keyType = ['-newkey', 'rsa:2048', '-nodes'];
    await run(['openssl', 'req', '-x509', ...keyType, ...subject, '-keyout', key, '-out', certificate]);

    this.control.start([binary('etcd'), '--data-dir', data, '--unsafe-no-fsync']);
    const server = this.control.start([
      binary('kube-apiserver'),
      '--etcd-servers=http://127.0.0.1:2379',
      `--bind-address=${API_SERVER.host}`,
      `--advertise-address=${API_SERVER.host}`,
      `--tls-cert-file=${certificate}`,
      `--tls-private-key-file=${key}`,
      `--token-auth-file=${tokens}`,
      `--service-account-key-file=${key}`,
      `--service-account-signing-key-file=${key}`,
      '--service-account-issuer=https://kubernetes.default.svc',
      '--service-cluster-ip-range=10.96.0.0/24',
      '--authorization-mode=Node,RBAC',
      '--allow-privileged',
      `--admission-control-config-file=${admission}`,
      '--kubelet-preferred-address-types=InternalIP',
      '--disable-admission-plugins=TaintNodesByCondition',
      '--feature-gates=WatchList=false',
    ]);
    // Killed outright: it would wait a minute for its clients.
    this.control.scope.defer(() => server.stop('SIGKILL'));
    const isReady = async () => (await this.start('kubectl', ['get', '--raw', '/readyz']).finished()).status === 0;
    await server.until('became ready', () => sleep(500).then(isReady), PATIENCE_MS);
    return certificate;
  }

  private async startControlPlane() {
    const certificate = await this.startApiServer();
    const common = [`--kubeconfig=${this.kubeconfig}`, '--leader-elect=false', '--secure-port=0'];
    const controllers =
      '--controllers=daemonset,garbagecollector,serviceaccount,root-ca-cert-publisher,namespace,resourcequota,replicaset';
    this.control.start([binary('kube-controller-manager'), ...common, controllers, `--root-ca-file=${certificate}`]);
    this.control.start([binary('kube-scheduler'), ...common]);
  }
}

/** `eventually`, for checks that cost a process each and wait on a busy cluster. */
export function inTime<T>(check: () => T | Promise<T>) {
  let attempts = 0;
  return eventually(() => sleep(attempts++ && 400).then(check), 120_000);
}
