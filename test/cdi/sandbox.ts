import { writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { Program, type Router, type Scope, type Site, VERBWAY } from '../support/index.js';
import { cgroupParent } from './cgroups.js';
import type { Image } from './image.js';

const RUNTIMES = {
  runsc: ['runsc', '--platform=ptrace', '--network=none', '--ignore-cgroups', '--host-uds=open'],
  runc: ['runc'],
};

export type Runtime = keyof typeof RUNTIMES;

interface Isolation {
  runtime: Runtime;
  /** The host's id for the container's root, in a user namespace. */
  hostId?: number;
  hostNetwork?: boolean;
}

export interface BundleOptions extends Isolation {
  address: string;
  tenant?: string;
  memory?: string;
}

interface Wiring {
  mounts?: object[];
  env?: string[];
  /** A command that edits the bundle first. */
  prepare?: string[];
}

/** An OCI bundle that runs one program at a time. */
export class Bundle {
  readonly directory: string;
  readonly #cgroup: string;
  readonly #command: string[];
  #count = 0;

  constructor(
    private readonly scope: Scope,
    private readonly image: Image,
    private readonly isolation: Isolation,
  ) {
    this.#cgroup = cgroupParent(scope);
    this.#command = [...RUNTIMES[isolation.runtime], `--root=${scope.directory()}`];
    this.directory = scope.directory();
  }

  start(argv: string[], { prepare = ['true'], ...wiring }: Wiring) {
    // runsc names an abstract socket after the id.
    const id = `${basename(this.directory)}-${this.#count++}`;
    writeFileSync(join(this.directory, 'config.json'), JSON.stringify(this.#config(argv, id, wiring)));
    const script = `"$@" && exec ${this.#command.join(' ')} run --bundle=${this.directory} ${id}`;
    const program = this.scope.start(['sh', '-c', script, 'sh', ...prepare]);
    this.scope.defer(() => program.status === 0 || new Program([...this.#command, 'delete', '--force', id]).finished());
    return program;
  }

  #config(args: string[], id: string, { mounts = [], env = [] }: Wiring) {
    const { hostId: hostID, hostNetwork } = this.isolation;
    const types = ['pid', 'ipc', 'uts', 'mount', ...(hostNetwork ? [] : ['network']), ...(hostID ? ['user'] : [])];
    const mappings = hostID && [{ containerID: 0, hostID, size: 65536 }];
    return {
      ociVersion: '1.0.2',
      root: { path: this.image.root, readonly: true },
      process: { args, cwd: '/', env: ['PATH=/bin', ...env], user: { uid: 1000, gid: 1000 }, noNewPrivileges: true },
      mounts: [
        { destination: '/proc', type: 'proc', source: 'proc' },
        { destination: '/dev', type: 'tmpfs', source: 'tmpfs', options: ['mode=755'] },
        { destination: '/sys', type: 'sysfs', source: 'sysfs', options: ['ro'] },
        ...mounts,
      ],
      linux: {
        cgroupsPath: `${this.#cgroup}/${id}`,
        namespaces: types.map((type) => ({ type })),
        uidMappings: mappings,
        gidMappings: mappings,
      },
    };
  }
}

/** A bundle that `verbway cdi bundle` wires. It has no network but the device. */
export function bundleSite(router: Router, image: Image, options: BundleOptions) {
  const { runtime, address, tenant = 'default', memory = 'staged' } = options;
  const bundle = new Bundle(router.scope, image, options);
  const flags = [`--runtime=${runtime}`, `--tenant=${tenant}`, `--ip=${address}`, `--memory=${memory}`];
  const prepare = [...VERBWAY, 'cdi', 'bundle', ...flags, `--run-dir=${router.runDir}`, bundle.directory];
  return { address, start: (argv) => bundle.start(argv, { prepare }) } as Site;
}
