/** Host files for runtimes that take bind mounts but run no hook of ours, such as kubelet's. */
import { chmod, copyFile, mkdir, readdir, readlink, rename, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf } from '../../src/common/errors.js';
import { deviceMounts, type Mount } from './edits.js';
import { CONTAINER_ATTACHMENT_DIR, HOST_LIBRARY_DIR, SYSFS_CLASSES } from './layout.js';

async function link(target: string, path: string): Promise<void> {
  await symlink(target, path).catch((error: unknown) => {
    if (errnoOf(error) !== 'EEXIST') throw error;
  });
}

/** The container's user must get in, whatever our umask is. */
async function makeDirectory(path: string): Promise<void> {
  await mkdir(path, { recursive: true });
  await chmod(path, 0o755);
}

/** Replaces each file whole, so that running programs keep the copy they have mapped. */
async function copyLibraries(directory: string): Promise<void> {
  await makeDirectory(directory);
  const scratch = `.new-${process.pid}`;
  for (const name of await readdir(HOST_LIBRARY_DIR)) {
    if (!name.includes('.so')) continue;
    await copyFile(join(HOST_LIBRARY_DIR, name), join(directory, scratch));
    await rename(join(directory, scratch), join(directory, name));
  }
}

/**
 * A runtime cannot create /sys/class/infiniband, so this stands in for all of /sys/class. Its links are relative, and
 * so lead into the container's own sysfs.
 */
async function writeClassDirectory(directory: string): Promise<void> {
  await makeDirectory(directory);
  for (const name of SYSFS_CLASSES) await link(`${CONTAINER_ATTACHMENT_DIR}/sys/class/${name}`, join(directory, name));
  await link('../devices/virtual/net', join(directory, 'net'));
  for (const name of await readdir('/sys/class')) {
    if (name === 'net' || name.startsWith('infiniband')) continue;
    await makeDirectory(join(directory, name));
    for (const device of await readdir(join('/sys/class', name)).catch(() => [])) {
      const target = await readlink(join('/sys/class', name, device)).catch(() => undefined);
      if (target) await link(target, join(directory, name, device));
    }
  }
}

/** Fills `directory`, which must have the same path on the host. Safe to repeat while containers use it. */
export async function writeStaticFiles(directory: string): Promise<void> {
  await Promise.all([copyLibraries(join(directory, 'lib')), writeClassDirectory(join(directory, 'class'))]);
}

/** Every mount that a container needs, given the `directory` of `writeStaticFiles`. */
export function staticMounts(directory: string, attachmentDir: string): Mount[] {
  return [
    ...deviceMounts(attachmentDir, join(directory, 'lib')),
    { hostPath: join(directory, 'class'), containerPath: '/sys/class', readOnly: true },
  ];
}
