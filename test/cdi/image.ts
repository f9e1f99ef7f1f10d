import { execFileSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { STOCK_AID } from '../programs/stock-aid.js';
import type { Scope } from '../support/index.js';

export const RDMA_LIBRARY = /lib(ibverbs|rdmacm)\.so/;

function hostPathOf(program: string) {
  if (program.includes('/')) return program;
  return ['/usr/bin', '/usr/sbin'].map((folder) => join(folder, program)).find(existsSync) ?? program;
}

/** The host's files that `programs` load. */
export function librariesOf(programs: string[]) {
  const listing = execFileSync('ldd', programs.map(hostPathOf), { encoding: 'utf8' });
  return [...new Set([...listing.matchAll(/(\/\S+) \(0x/g)].map(([, path]) => path))];
}

/** A container's root, made of the host's files, with busybox for a shell. */
export class Image {
  readonly root: string;

  /** Has `programs` and what they load, except the libraries that match `omitted`. */
  constructor(scope: Scope, programs: string[], omitted = RDMA_LIBRARY) {
    this.root = scope.directory();
    for (const folder of [
      'dev',
      'etc',
      'proc',
      'run/secrets',
      'sys',
      'tmp',
      'var/tmp',
      'usr/bin',
      'usr/lib',
      'usr/lib64',
    ]) {
      mkdirSync(join(this.root, folder), { recursive: true });
    }
    // podman mounts over these, and cannot create them from a user namespace.
    for (const file of ['etc/hostname', 'etc/hosts', 'etc/resolv.conf', 'run/.containerenv']) {
      writeFileSync(join(this.root, file), '');
    }
    for (const folder of ['bin', 'lib', 'lib64']) symlinkSync(`usr/${folder}`, join(this.root, folder));
    for (const program of [...programs, 'stdbuf', 'busybox'].map(hostPathOf))
      this.add(program, `/bin/${basename(program)}`);
    for (const library of librariesOf([...programs, 'stdbuf'])) if (!omitted.test(library)) this.add(library);
    // Every glibc system has these. Our libraries name the first two, and pthread_exit loads the third.
    const [libc] = librariesOf(['stdbuf']);
    for (const name of ['libpthread.so.0', 'libdl.so.2', 'libgcc_s.so.1']) this.add(join(dirname(libc), name));
    this.add('/usr/libexec/coreutils/libstdbuf.so');
    this.add(STOCK_AID);
    for (const applet of ['sh', 'cat', 'env', 'ls']) symlinkSync('busybox', join(this.root, 'usr/bin', applet));
  }

  add(hostPath: string, path = hostPath) {
    mkdirSync(dirname(join(this.root, path)), { recursive: true });
    copyFileSync(realpathSync(hostPath), join(this.root, path));
  }
}
