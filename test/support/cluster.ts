import { join } from 'node:path';
import { escapeHostId } from '../../src/common/router-names.js';
import type { SitePair } from './layouts.js';
import { Bridge, type Namespace, namespacePair } from './network.js';
import { VERBWAY } from './paths.js';
import { type Program, run } from './program.js';
import { Router, type RouterOptions, Site } from './router.js';
import type { Scope } from './scope.js';

/** An etcd member, alone unless `args` say otherwise. Its data survives `program.stop()` and another `launch()`. */
export class Etcd {
  program!: Program;
  private readonly dataDir: string;

  /** Without a namespace it runs in the test's own, where `url` must be on loopback. */
  constructor(
    private readonly scope: Scope,
    readonly url: string,
    private readonly namespace?: Namespace,
    private readonly args: string[] = [],
  ) {
    this.dataDir = join(scope.directory(), 'etcd');
  }

  async launch() {
    const client = ['--listen-client-urls', this.url, '--advertise-client-urls', this.url];
    // If no other member calls, the peer port may be any free one.
    const peer = this.args.includes('--listen-peer-urls') ? [] : ['--listen-peer-urls', 'http://127.0.0.1:0'];
    const timing = ['--heartbeat-interval', '20', '--election-timeout', '100'];
    const argv = ['etcd', '--data-dir', this.dataDir, ...client, ...peer, ...timing, ...this.args];
    const env = { ETCD_UNSUPPORTED_ARCH: process.arch === 'x64' ? undefined : process.arch };
    this.program = (this.namespace ?? this.scope).start(argv, { env });
    await this.program.printed(/ready to serve client requests/, 120_000);
    return this;
  }
}

export const certificatesOf = (authority: string, host: string) => join(authority, 'hosts', escapeHostId(host));

/** Gives the authority's directory. */
export async function makeCertificates(scope: Scope, ...hosts: string[]) {
  const directory = join(scope.directory(), 'tls');
  await run([...VERBWAY, 'cluster', 'init', directory, ...hosts]);
  return directory;
}

/** The same for every host, or by its index. */
type HostOptions = RouterOptions | ((index: number) => RouterOptions);

/**
 * Routers in namespaces of their own. Host `i` (from 0) reaches the others at 10.78.0.i+1 on `eth1`, and etcd over
 * `eth0`, so that either can be cut alone.
 */
export class Cluster {
  private constructor(
    readonly etcd: Etcd,
    readonly tlsDir: string,
    readonly routers: Router[],
  ) {}

  static async start(scope: Scope, size: number, given: HostOptions = {}) {
    const control = await Bridge.create(scope, '10.79.0.254/24');
    const etcd = new Etcd(scope, 'http://10.79.0.254:2379', control.namespace);
    const ids = Array.from({ length: size }, (_, index) => `10.78.0.${index + 1}`);
    const [tlsDir, hosts] = await Promise.all([
      makeCertificates(scope, ...ids),
      wireHosts(scope, control, size),
      etcd.launch(),
    ]);
    const routers = hosts.map((namespace, index) => {
      const options = typeof given === 'function' ? given(index) : given;
      const args = [
        '--store',
        'etcd',
        '--etcd',
        etcd.url,
        '--advertise',
        ids[index],
        '--tls-dir',
        certificatesOf(tlsDir, ids[index]),
      ];
      return Router.start(scope, { ...options, namespace, args: [...args, ...(options.args ?? [])] });
    });
    return new Cluster(etcd, tlsDir, await Promise.all(routers));
  }

  /** Silently drops all that host `index` sends to or gets from `what`, until the returned function is called. */
  async cut(index: number, what: 'routers' | 'etcd' = 'routers') {
    const { namespace } = this.routers[index];
    const device = what === 'etcd' ? 'eth0' : 'eth1';
    const rules = [
      `add table inet ${what}`,
      `add chain inet ${what} in { type filter hook input priority 0; }`,
      `add chain inet ${what} out { type filter hook output priority 0; }`,
      `add rule inet ${what} in iifname ${device} drop`,
      `add rule inet ${what} out oifname ${device} drop`,
    ];
    await namespace.run(['nft', rules.join('; ')]);
    return async () => void (await namespace.run(['nft', `delete table inet ${what}`]));
  }
}

/** Two hosts share a bare veth, as the benchmarks' TCP baseline does; more share a bridge. */
async function wireHosts(scope: Scope, control: Bridge, size: number) {
  const hosts: Namespace[] = [];
  for (let index = 1; index <= size; index++) hosts.push(await control.add(`10.79.0.${index}/24`));
  if (size === 2) {
    await hosts[0].join(['10.78.0.1/24'], hosts[1], ['10.78.0.2/24']);
    return hosts;
  }
  const fabric = await Bridge.create(scope);
  for (const [index, host] of hosts.entries()) {
    const [, port] = await host.join([`10.78.0.${index + 1}/24`], fabric.namespace, []);
    await fabric.namespace.ip(`link set ${port} master br0`);
  }
  return hosts;
}

/** Two containers on a veth, each served by a router of its own. */
export async function twoHosts(
  scope: Scope,
  options?: HostOptions,
): Promise<SitePair & { cluster: Cluster; routers: Router[] }> {
  const cluster = await Cluster.start(scope, 2, options);
  const { routers } = cluster;
  const [server, client] = await namespacePair(scope);
  return { cluster, routers, server: new Site(routers[0], server), client: new Site(routers[1], client) };
}
