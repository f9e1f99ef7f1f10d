/** Tells whether a run directory has a router of its own, which one started by `verbway run` must not replace. */
import { existsSync } from 'node:fs';
import { loadConfig } from '../../src/common/config.js';
import { lockPath, SYSTEM_RUN_DIR, setUpMarkPath, startedRouterLogPath } from '../../src/common/paths.js';

/** Made by `systemctl enable`, so it is there before the service first runs. */
const ENABLED_UNIT = '/etc/systemd/system/multi-user.target.wants/verbway.service';

/** The files that show that a router has been set up for `runDir`, or for the state that one started there would use. */
export async function signsOfSetUp(runDir: string): Promise<string[]> {
  const { stateDir } = await loadConfig({ runDir });
  const marks = new Set([runDir, stateDir].map(setUpMarkPath));
  if (runDir === SYSTEM_RUN_DIR) marks.add(ENABLED_UNIT);
  const signs = [...marks].filter((path) => existsSync(path));
  // Version 0.1 left no mark. `verbway run` makes the log before its router makes the lock.
  if (existsSync(lockPath(runDir)) && !existsSync(startedRouterLogPath(runDir))) signs.push(lockPath(runDir));
  return signs;
}
