/** A planned restart. The next router loads all that it needs while this one still serves, so the pause is short. */
import { spawn } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { VerbwayError } from '../src/common/errors.js';
import { pidPath } from '../src/common/paths.js';

export const SUCCESSOR_FLAG = '--successor';
const LOADING_MS = 120_000;
const LOCK_POLL_MS = 2;

/** systemd reads this again when the main process exits, and so follows a restart. */
export function writePid(runDir: string, pid: number): void {
  writeFileSync(pidPath(runDir), `${pid}\n`);
}

/** Starts what is installed now, with this router's arguments. Resolves once that only waits for this one to go. */
export async function startSuccessor(runDir: string): Promise<void> {
  if (process.pid === 1) {
    throw new VerbwayError('conflict', "this router is its container's first process: restart the container instead");
  }
  const args = [
    ...process.execArgv,
    ...process.argv.slice(1).filter((word) => word !== SUCCESSOR_FLAG),
    SUCCESSOR_FLAG,
  ];
  const child = spawn(process.execPath, args, { stdio: ['ignore', 'inherit', 'inherit', 'ipc'] });
  const timer = setTimeout(() => child.kill('SIGKILL'), LOADING_MS);
  const abandon = (): boolean => child.kill('SIGKILL');
  process.on('exit', abandon);
  try {
    await new Promise((resolve, reject) => {
      const fail = (why: unknown): void =>
        reject(
          new VerbwayError('unavailable', `the next router did not start (${why}), so this one goes on: see its log`),
        );
      child.on('message', resolve).on('error', fail);
      child.on('exit', (status, signal) => fail(signal ?? `status ${status}`));
    });
    writePid(runDir, child.pid as number);
  } catch (error) {
    abandon();
    throw error;
  } finally {
    clearTimeout(timer);
    process.off('exit', abandon);
  }
}

/** In the successor: has its predecessor leave, and tries `lock` until that has let go. */
export async function succeed<Locked>(lock: () => Locked, patienceMs: number): Promise<Locked> {
  process.send?.('ready');
  for (const deadline = performance.now() + patienceMs; ; await sleep(LOCK_POLL_MS)) {
    try {
      return lock();
    } catch (error) {
      if (performance.now() > deadline) throw error;
    }
  }
}
