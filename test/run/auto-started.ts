import { readdirSync, readFileSync } from 'node:fs';
import { eventually, type Scope } from '../support/index.js';

/** The routers that `verbway run` has started for `runDir`. */
export function routersOf(runDir: string) {
  const isRouter = (pid: string) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes(`\0router\0--run-dir\0${runDir}\0`);
    } catch {
      return false;
    }
  };
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name) && isRouter(name))
    .map(Number);
}

/** They are detached, so a test that does not wait for them to go idle must end them. */
export function stopRoutersLater(scope: Scope, runDir: string) {
  scope.defer(() =>
    eventually(() => {
      const routers = routersOf(runDir);
      for (const pid of routers) process.kill(pid, 'SIGKILL');
      return routers.length === 0;
    }),
  );
}
