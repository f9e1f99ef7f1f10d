/**
 * A second path to one attachment, for a runtime that mounts as the container's root, as runsc does in a user
 * namespace. That user cannot pass the router's private directory, so its group gets a private one of its own.
 */
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { chmod, chown, mkdir, rmdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import type { AttachmentView } from '../../src/common/schemas.js';

const run = promisify(execFile);

function mountPointOf(runDir: string, attachmentId: string): string {
  return join(runDir, 'gates', attachmentId, 'device');
}

/** Needs root. Returns what the group `gid` can mount in place of the attachment's directory. */
export async function openGate(runDir: string, { id, directory }: AttachmentView, gid: number): Promise<string> {
  const mountPoint = mountPointOf(runDir, id);
  const gate = dirname(mountPoint);
  await mkdir(mountPoint, { recursive: true, mode: 0o700 });
  await chmod(dirname(gate), 0o711);
  await run('mount', ['--bind', '--', directory, mountPoint]);
  // By group, since an owner could swap the mount point for a link before root unmounts it.
  await chown(gate, -1, gid);
  await chmod(gate, 0o710);
  return mountPoint;
}

/** Does nothing if the attachment has no gate. */
export async function closeGate(runDir: string, attachmentId: string): Promise<void> {
  const mountPoint = mountPointOf(runDir, attachmentId);
  if (!existsSync(mountPoint)) return;
  // It may not be mounted. If it still is, rmdir says so.
  await run('umount', ['--lazy', '--no-canonicalize', '--', mountPoint]).catch(() => {});
  await rmdir(mountPoint);
  await rmdir(dirname(mountPoint));
}
