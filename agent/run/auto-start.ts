/** Starts a router for `verbway run` when there is none. */
import { type ChildProcess, spawn } from 'node:child_process';
import { closeSync, fstatSync, lstatSync, mkdirSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { errnoOf, VerbwayError } from '../../src/common/errors.js';
import { defaultRunDir } from '../../src/common/paths.js';
import { RouterUnreachableError } from '../../src/common/rest-client.js';
import { CLI_PATH } from '../wiring/layout.js';

const START_TIMEOUT_MS = 120_000;
const POLL_MS = 15;
/** A router also fails when another is just starting or leaving in the same directory, so one failure is not final. */
const MAX_FAILED_STARTS = 4;
const RESTART_PAUSE_MS = 400;
const ROUTER_ABSENT = new Set(['ENOENT', 'ECONNREFUSED', 'ECONNRESET', 'EPIPE', 'EAGAIN']);

/** The default may lie in /tmp, where another user could have made it first. */
function refuseForeignDirectory(runDir: string): void {
  const owner = runDir === defaultRunDir() ? lstatSync(runDir, { throwIfNoEntry: false })?.uid : undefined;
  if (owner !== undefined && owner !== process.geteuid?.() && process.geteuid?.() !== 0) {
    throw new VerbwayError('forbidden', `${runDir} belongs to another user: name your own with VERBWAY_RUN_DIR`);
  }
}

class StartedRouter {
  readonly #log: string;
  readonly #logStart: number;
  readonly #process: ChildProcess;
  endedAt: number | undefined;

  constructor(runDir: string) {
    mkdirSync(runDir, { recursive: true, mode: 0o700 });
    refuseForeignDirectory(runDir);
    this.#log = join(runDir, 'router.log');
    const log = openSync(this.#log, 'a', 0o600);
    this.#logStart = fstatSync(log).size;
    const args = [CLI_PATH, 'router', '--run-dir', runDir, '--exit-when-idle'];
    this.#process = spawn(process.execPath, args, { detached: true, stdio: ['ignore', log, log] });
    closeSync(log);
    const ended = (): void => {
      this.endedAt = performance.now();
    };
    this.#process.on('exit', ended).on('error', ended).unref();
  }

  failure(what: string): VerbwayError {
    const lastLines = readFileSync(this.#log).subarray(this.#logStart).toString().trim().split('\n').slice(-5);
    return new VerbwayError('unavailable', `the router ${what}. ${this.#log} ends with:\n${lastLines.join('\n')}`);
  }
}

/** Repeats `request` until a router answers it, starting one if need be. */
export async function withRouter<Result>(runDir: string, request: () => Promise<Result>): Promise<Result> {
  refuseForeignDirectory(runDir);
  const deadline = performance.now() + START_TIMEOUT_MS;
  let router: StartedRouter | undefined;
  let failedStarts = 0;
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof RouterUnreachableError && ROUTER_ABSENT.has(errnoOf(error.cause) ?? ''))) throw error;
    }
    if (router?.endedAt !== undefined && performance.now() > router.endedAt + RESTART_PAUSE_MS) {
      if (++failedStarts === MAX_FAILED_STARTS) throw router.failure('did not start');
      router = undefined;
    }
    router ??= new StartedRouter(runDir);
    if (performance.now() > deadline) throw router.failure(`did not answer in ${START_TIMEOUT_MS / 1000} s`);
    await sleep(POLL_MS);
  }
}
