import { closeSync, mkdirSync, openSync, realpathSync, writeFileSync } from 'node:fs';
import type { RouterConfig } from '../src/common/config.js';
import { VerbwayError } from '../src/common/errors.js';
import { lockPath, refuseForeignDirectory, setUpMarkPath } from '../src/common/paths.js';
import { loadAddon } from './engine/addon.js';

/** Makes the run and state directories this process's own until it exits, or calls the result. A loser changes nothing. */
export function lockDirectories({
  runDir,
  stateDir,
  exitWhenIdle,
}: Pick<RouterConfig, 'runDir' | 'stateDir' | 'exitWhenIdle'>): () => void {
  // Runtimes in a user namespace mount shared files from the run directory, but may not list it.
  mkdirSync(runDir, { recursive: true, mode: 0o711 });
  refuseForeignDirectory(runDir);
  mkdirSync(stateDir, { recursive: true, mode: 0o700 });
  const directories = new Set([runDir, stateDir].map((path) => realpathSync(path)));
  const fds: number[] = [];
  const unlock = (): void => {
    for (const fd of fds.splice(0)) closeSync(fd);
  };
  for (const directory of directories) {
    const fd = openSync(lockPath(directory), 'a', 0o600);
    fds.unshift(fd);
    if (loadAddon().lockFile(fd)) continue;
    unlock();
    throw new VerbwayError('conflict', `another router is using ${directory}: stop it, or give this one another`);
  }
  if (exitWhenIdle) return unlock;
  // The run directory does not outlast a reboot, and the state directory may not be the default one.
  // The mark is empty, so that a full disk takes it.
  for (const directory of directories) writeFileSync(setUpMarkPath(directory), '');
  return unlock;
}
