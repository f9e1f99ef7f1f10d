/** Where the device's parts are, on the host and in a container. */
import { join } from 'node:path';
import { PACKAGE_ROOT } from '../../src/common/version.js';

export const CLI_PATH: string = join(PACKAGE_ROOT, 'dist/src/cli/main.js');

/** Both lie in /dev, which is a fresh tmpfs even when the image is read-only or its /run is a link. */
export const CONTAINER_ATTACHMENT_DIR = '/dev/verbway';
export const CONTAINER_LIBRARY_DIR = '/dev/verbway-lib';
export const DEVICE_NODE = '/dev/infiniband/uverbs0';

/** Where the loaders of Debian and Red Hat images look. */
export const IMAGE_LIBRARY_DIRS: readonly string[] = [
  `/usr/lib/${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}-linux-gnu`,
  '/usr/lib64',
];

export const AUDIT_LIBRARY = 'libverbway-audit.so';
export const PATHS_LIBRARY = 'libverbway-paths.so';
/** Lies among the libraries, and goes in /etc. */
export const PRELOAD_LIST = 'ld.so.preload';

/** The classes that the router keeps under `sys/class` in each attachment. */
export const SYSFS_CLASSES = ['infiniband', 'infiniband_verbs'] as const;

export function helperProgram(name: 'launch' | 'inject' | 'addresses' | 'watch'): string {
  return join(PACKAGE_ROOT, 'build/bin', `verbway-${name}`);
}
