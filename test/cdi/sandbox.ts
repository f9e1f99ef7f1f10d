import { writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { Program, type Router, type Site, VERBWAY } from '../support/index.js';
import { cgroupParent } from './cgroups.js';
import type { Image } from './image.js';

const RUNTIMES = {
  runsc: ['runsc', '--platform=ptrace', '--network=none', '--ignore-cgroups', '--host-uds=open'],
  runc: ['runc'],
};

export interface BundleOptions {
  runtime: keyof typeof RUNTIMES;
  address: string;
  tenant?: string;
  memory?: string;
  /** The host's id for the container's root, in a user namespace. */
  hostId?: number;
}

function configOf(image: Image, args: string[], cgroupsPath: string, hostID?: number) {
  const namespaces = ['pid', 'network', 'ipc', 'uts', 'mount', ...(hostID ? ['user'] : [])].map((type) => ({ type }));
  const mappings = hostID && [{ containerID: 0, hostID, size: 65536 }];
  return {
    ociVersion: '1.0.2',
    root: { path: image.root, readonly: true },
    process: { args, cwd: '/', env: ['PATH=/bin'], user: { uid: 1000, gid: 1000 }, noNewPrivileges: true },
    mounts: [
      { destination: '/proc', type: 'proc', source: 'proc' },
      { destination: '/dev', type: 'tmpfs', source: 'tmpfs', options: ['mode=755'] },
      { destination: '/sys', type: 'sysfs', source: 'sysfs', options: ['ro'] },
    ],
    linux: { cgroupsPath, namespaces, uidMappings: mappings, gidMappings: mappings },
  };
}

/** Runs one program at a time in an OCI bundle, wired by `verbway cdi bundle`. It has no network but the device. */
export function bundleSite(router: Router, image: Image, options: BundleOptions) {
  const { scope } = router;
  const { runtime, address, tenant = 'default', memory = 'staged' } = options;
  const cgroup = cgroupParent(scope);
  const command = [...RUNTIMES[runtime], `--root=${scope.directory()}`];
  const bundle = scope.directory();
  const flags = `--runtime=${runtime} --tenant=${tenant} --ip=${address} --memory=${memory} --run-dir=${router.runDir}`;
  let count = 0;
  const start = (argv: string[]) => {
    // runsc names an abstract socket after the id.
    const id = `${basename(bundle)}-${count++}`;
    writeFileSync(
      join(bundle, 'config.json'),
      JSON.stringify(configOf(image, argv, `${cgroup}/${id}`, options.hostId)),
    );
    const script = `"$1" "$2" cdi bundle ${flags} ${bundle} && exec ${command.join(' ')} run --bundle=${bundle} ${id}`;
    const program = scope.start(['sh', '-c', script, 'sh', ...VERBWAY]);
    scope.defer(() => program.status === 0 || new Program([...command, 'delete', '--force', id]).finished());
    return program;
  };
  return { address, start } as Site;
}
