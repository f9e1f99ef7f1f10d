import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

/** Unlike /sys/fs/selinux, this shows inside a pod too. */
function hasSelinux(): boolean {
  return readFileSync('/proc/filesystems', 'utf8').includes('selinuxfs');
}

/**
 * Lets any confined container use `directory` once it is mounted there, as podman's `:z` does. What is made in it later
 * inherits the label. A policy that lacks the type confines no container, so a failure is no fault.
 */
export function labelForContainers(directory: string): void {
  if (hasSelinux()) spawnSync('chcon', ['-R', '-h', '-t', 'container_file_t', '-l', 's0', '--', directory]);
}
