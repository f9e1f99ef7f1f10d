/** Host files for runtimes that take bind mounts but run no hook of ours, such as kubelet's. */
import { readdir, readlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { installLibraries } from '../../src/common/installed.js';
import { makeOpenDirectory, replaceLink } from '../../src/common/releases.js';
import { labelForContainers } from '../../src/common/selinux.js';
import { directoryMounts, type Mount, readOnly } from './edits.js';
import { CONTAINER_ATTACHMENT_DIR, DEVICE_NODE, PRELOAD_LIST, SYSFS_CLASSES } from './layout.js';

/** A container with a network of its own, one on the host's network, or a gVisor sandbox. */
export type ViewKind = 'private' | 'host' | 'sandbox';

/**
 * kubelet fixes a container's mounts before we know its pod. So each view has one spare mount, whose target in
 * /sys/class may be a link to where the view needs it.
 */
const SPARE = '.spare';

export function viewOf(directory: string, kind: ViewKind): string {
  return join(directory, 'views', kind);
}

function link(path: string, target: string): void {
  makeOpenDirectory(dirname(path));
  replaceLink(path, target);
}

/** The links are relative, and so lead into the container's own sysfs. */
async function linkOtherClasses(classDirs: string[]): Promise<void> {
  for (const name of await readdir('/sys/class')) {
    if (name === 'net' || name.startsWith('infiniband')) continue;
    for (const directory of classDirs) makeOpenDirectory(join(directory, name));
    for (const device of await readdir(join('/sys/class', name)).catch(() => [])) {
      const target = await readlink(join('/sys/class', name, device)).catch(() => undefined);
      if (target) for (const directory of classDirs) replaceLink(join(directory, name, device), target);
    }
  }
}

/** A runtime cannot create /sys/class/infiniband, so each view has a stand-in for all of /sys/class. */
export async function writeViews(directory: string): Promise<void> {
  const at = (kind: ViewKind, ...path: string[]): string => join(viewOf(directory, kind), ...path);
  for (const kind of ['private', 'host', 'sandbox'] as const) {
    for (const name of SYSFS_CLASSES) link(at(kind, 'class', name), `${CONTAINER_ATTACHMENT_DIR}/sys/class/${name}`);
  }
  link(at('private', 'class/net'), '../devices/virtual/net');
  makeOpenDirectory(at('private', 'class', SPARE));
  makeOpenDirectory(at('private', 'spare'));

  makeOpenDirectory(at('host', 'class/net'));
  link(at('host', 'class', SPARE), 'net');
  link(at('host', 'spare'), '/sys/class/net');

  // perftest exits if it finds no PCI bus.
  makeOpenDirectory(at('sandbox', 'class/net'));
  link(at('sandbox', 'class', SPARE), '../bus');
  makeOpenDirectory(at('sandbox', 'spare/pci/devices'));

  await linkOtherClasses([at('private', 'class'), at('host', 'class')]);
  labelForContainers(directory);
}

export function viewMounts(viewDir: string): Mount[] {
  return [readOnly(join(viewDir, 'class'), '/sys/class'), readOnly(join(viewDir, 'spare'), `/sys/class/${SPARE}`)];
}

/** Fills `directory`, which must have the same path on the host. Safe to repeat while containers use it. */
export async function writeStaticFiles(directory: string): Promise<void> {
  installLibraries(join(directory, 'lib'));
  // A link, since a pod with a user namespace can mount nothing from the host's /dev.
  link(join(directory, DEVICE_NODE), '/dev/null');
  await writeViews(directory);
}

/** Every mount that a container needs, given the `directory` of `writeStaticFiles`. `viewDir` may be a link to a view. */
export function staticMounts(
  directory: string,
  attachmentDir: string,
  viewDir = viewOf(directory, 'private'),
): Mount[] {
  return [
    ...directoryMounts(attachmentDir, join(directory, 'lib')),
    readOnly(join(directory, dirname(DEVICE_NODE)), dirname(DEVICE_NODE)),
    readOnly(join(directory, 'lib', PRELOAD_LIST), `/etc/${PRELOAD_LIST}`),
    ...viewMounts(viewDir),
  ];
}
