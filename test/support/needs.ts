import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';

function lacks(requirement: string) {
  if (requirement === 'root') return process.getuid?.() !== 0;
  if (requirement === 'userns')
    return spawnSync('unshare', ['--user', '--map-root-user', '--net', 'true']).status !== 0;
  if (requirement.includes('/')) return !existsSync(requirement);
  const folders = [...(process.env.PATH ?? '').split(':'), '/usr/sbin'];
  return !folders.some((folder) => existsSync(`${folder}/${requirement}`));
}

/**
 * For `describe.runIf(needs('root', 'podman'))`. A requirement is `root`, `userns`, a program or a path.
 * A missing one is printed as the reason for the skip; in CI it is a failure.
 */
export function needs(...requirements: string[]) {
  const missing = requirements.filter(lacks);
  if (missing.length === 0) return true;
  const reason = `needs ${missing.join(', ')}`;
  if (process.env.CI) throw new Error(reason);
  console.warn(`skipped: ${reason}`);
  return false;
}
