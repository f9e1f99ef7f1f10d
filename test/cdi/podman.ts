import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Namespace, Scope } from '../support/index.js';
import { cgroupParent } from './cgroups.js';
import type { Image } from './image.js';

const NETWORK = {
  cniVersion: '0.4.0',
  name: 'podman',
  plugins: [
    {
      type: 'bridge',
      bridge: 'podman0',
      isGateway: true,
      ipam: { type: 'host-local', ranges: [[{ subnet: '10.88.0.0/16' }]] },
    },
  ],
};

const PRIVATE_PATHS = '/run /var/lib /dev/shm /etc/cdi';

/** Real podman, with its storage, /run and CDI directory private to the test. */
export class Podman {
  private constructor(
    private readonly scope: Scope,
    private readonly enter: string[],
    private readonly command: string[],
    private readonly cgroup: string,
    /** Shows podman's files, such as the CDI spec, to the test. */
    readonly root: string,
  ) {}

  /** Its bridge goes into `network`. Without one, podman may be used with `--network=host` only. */
  static async create(scope: Scope, network?: Namespace) {
    const home = scope.directory();
    const cgroup = cgroupParent(scope);
    // Not the Namespace's own mounts: its sysfs hides the cgroups.
    const isolate = `for path in ${PRIVATE_PATHS}; do [ ! -d $path ] || mount -t tmpfs tmpfs $path; done; echo ready; exec cat`;
    const inNetwork = network ? ['nsenter', `--target=${network.pid}`, '--net'] : [];
    const holder = scope.start([...inNetwork, 'unshare', '--mount', 'sh', '-ec', isolate]);
    await holder.printed(/ready/);
    mkdirSync(join(home, 'net'));
    writeFileSync(join(home, 'net/podman.conflist'), JSON.stringify(NETWORK));
    const command = [
      ...['podman', '--root=/var/lib/podman', '--runroot=/run/podman', '--tmpdir=/run/libpod', '--runtime=runc'],
      ...['--storage-driver=vfs', '--cgroup-manager=cgroupfs', '--events-backend=none'],
      `--network-config-dir=${join(home, 'net')}`,
    ];
    const enter = ['nsenter', `--target=${holder.pid}`, '--net', '--mount'];
    const podman = new Podman(scope, enter, command, cgroup, `/proc/${holder.pid}/root`);
    // The first command sets up the storage, and must not race another.
    await podman.call('ps').succeeded();
    scope.defer(() => podman.call('rm', '--all', '--force', '--time=0').finished());
    return podman;
  }

  /** Starts a program that sees the files that podman sees. */
  beside(argv: string[]) {
    return this.scope.start([...this.enter, ...argv]);
  }

  call(...args: string[]) {
    return this.beside([...this.command, ...args]);
  }

  /** `podman run`, with only the flags that a machine without systemd or raised limits needs. */
  start(image: Image, flags: string[], argv: string[]) {
    const confined = ['--cgroups=no-conmon', `--cgroup-parent=${this.cgroup}`];
    const limits = ['--ulimit=nofile=1024:1024', '--ulimit=nproc=4096:4096', '--stop-timeout=0'];
    return this.call('run', '--rm', '--interactive', ...confined, ...limits, ...flags, '--rootfs', image.root, ...argv);
  }
}
