import { closeSync, mkdirSync, openSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import type { RouterConfig } from '../src/common/config.js';
import { VerbwayError } from '../src/common/errors.js';
import { loadAddon } from './engine/addon.js';

/** Makes the run and state directories this process's own until it exits. A loser changes nothing in them. */
export function lockDirectories({ runDir, stateDir }: Pick<RouterConfig, 'runDir' | 'stateDir'>): void {
  // Containers of other users reach their attachment through the run directory, but may not list it.
  mkdirSync(runDir, { recursive: true, mode: 0o711 });
  mkdirSync(stateDir, { recursive: true, mode: 0o700 });
  for (const directory of new Set([runDir, stateDir].map((path) => realpathSync(path)))) {
    const fd = openSync(join(directory, 'router.lock'), 'a', 0o600);
    if (loadAddon().lockFile(fd)) continue;
    closeSync(fd);
    throw new VerbwayError('conflict', `another router is using ${directory}: stop it, or give this one another`);
  }
}
