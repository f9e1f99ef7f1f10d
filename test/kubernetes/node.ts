import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { eventually, type Namespace, type Program, ROOT, type Scope, tool } from '../support/index.js';
import { TOOLS_IMAGE } from './images.js';

function removeCgroup(path: string) {
  for (const entry of readdirSync(path, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(join(path, entry.name));
  }
  rmdirSync(path);
}

/** A new cgroup in every hierarchy, below this process's own, so that the node stays within its limits. */
function createCgroups(scope: Scope, name: string) {
  const isUnified = existsSync('/sys/fs/cgroup/cgroup.controllers');
  const paths: string[] = [];
  for (const line of readFileSync('/proc/self/cgroup', 'utf8').trim().split('\n')) {
    const [, controllers, own] = line.split(':');
    // A v2 cgroup that holds processes cannot hand controllers down, so there the node's goes at the top.
    const parent = isUnified
      ? '/sys/fs/cgroup'
      : join('/sys/fs/cgroup', controllers.replace('name=', '') || 'unified', own);
    if (!existsSync(parent)) continue;
    const path = join(parent, name);
    mkdirSync(path);
    scope.defer(() => eventually(() => removeCgroup(path)));
    for (const file of controllers === 'cpuset' ? ['cpuset.cpus', 'cpuset.mems'] : []) {
      writeFileSync(join(path, file), readFileSync(join(parent, file)));
    }
    paths.push(path);
  }
  return paths;
}

const containerdConfig = (directory: string) => `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "${TOOLS_IMAGE}"
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "${tool('kubernetes', 'lib/cni')}"
  conf_dir = "${join(directory, 'cni')}"
`;

const KUBELET_CONFIG = {
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  containerRuntimeEndpoint: 'unix:///run/containerd/containerd.sock',
  authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
  authorization: { mode: 'AlwaysAllow' },
  cgroupDriver: 'cgroupfs',
  failCgroupV1: false,
  failSwapOn: false,
  oomScoreAdj: 0,
  resolvConf: '',
  makeIPTablesUtilChains: false,
  localStorageCapacityIsolation: false,
  imageGCHighThresholdPercent: 100,
  evictionHard: { 'nodefs.available': '0%', 'nodefs.inodesFree': '0%', 'imagefs.available': '0%' },
  nodeStatusUpdateFrequency: '1s',
  crashLoopBackOff: { maxContainerRestartPeriod: '1s' },
  featureGates: { KubeletCrashLoopBackOffMax: true },
};

/** containerd and kubelet, with dual-stack pods in 10.244.N.0/24 and fd44:N::/64. */
export class Node {
  readonly name: string;
  readonly directory: string;
  program!: Program;
  private boots = 0;

  constructor(
    readonly number: number,
    readonly namespace: Namespace,
    clusterDirectory: string,
  ) {
    this.name = `node-${number}`;
    this.directory = join(clusterDirectory, this.name);
    mkdirSync(join(this.directory, 'cni'), { recursive: true });
  }

  get podNetwork() {
    return `10.244.${this.number}.0/24`;
  }

  /** Resolves once the images are imported, and kubelet is starting. */
  async start(scope: Scope) {
    const ipam = {
      type: 'host-local',
      ranges: [[{ subnet: this.podNetwork }], [{ subnet: `fd44:${this.number}::/64` }]],
      routes: [{ dst: '10.244.0.0/16' }, { dst: '10.90.0.0/24' }],
    };
    const cni = { cniVersion: '1.0.0', name: 'pods', plugins: [{ type: 'bridge', isGateway: true, ipam }] };
    writeFileSync(join(this.directory, 'cni/pods.conflist'), JSON.stringify(cni));
    writeFileSync(join(this.directory, 'containerd.toml'), containerdConfig(this.directory));
    writeFileSync(join(this.directory, 'kubelet.json'), JSON.stringify(KUBELET_CONFIG));
    await this.namespace.run(['mount', '-t', 'tmpfs', 'tmpfs', '/var/lib']);
    await this.boot(scope);
  }

  /** As after a power cut: only /var/lib is left. */
  async reboot() {
    await this.program.stop('SIGKILL');
    await this.boot(this.namespace.scope);
  }

  private async boot(scope: Scope) {
    const cgroups = createCgroups(scope, `${basename(join(this.directory, '..'))}-${this.name}-${++this.boots}`);
    const argv = [
      join(ROOT, 'test/kubernetes/node.sh'),
      this.name,
      this.namespace.address,
      this.directory,
      tool('kubernetes'),
    ];
    const enter = [
      'sh',
      '-ec',
      'for cgroup in $0; do echo $$ >"$cgroup/cgroup.procs"; done; exec "$@"',
      cgroups.join(' '),
    ];
    this.program = scope.start([...enter, ...this.namespace.command(argv)]);
    // The end of its first process ends everything in the node's PID namespace.
    scope.defer(() => this.program.stop('SIGKILL'));
    await this.program.printed(/imported/, 300_000);
  }

  async restartKubelet() {
    const restarts = () => this.program.stdout.split('restarting').length;
    const before = restarts();
    this.program.write('restart\n');
    await this.program.until('restarted kubelet', () => restarts() > before, 120_000);
  }

  /** A path in the node's own file system. */
  path(path: string) {
    return `/proc/${this.program.pid}/root${path}`;
  }

  /** Makes the CNI plugin give the next pod `ip`, which must be free. */
  offerNext(ip: string) {
    const previous = ip.replace(/\d+$/, (last) => String(Number(last) - 1));
    writeFileSync(this.path('/var/lib/cni/networks/pods/last_reserved_ip.0'), previous);
  }
}
