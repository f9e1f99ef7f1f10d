/** Starts a router for `verbway run` where none has been set up. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, fstatSync, mkdirSync, openSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { errnoOf, VerbwayError } from '../../src/common/errors.js';
import { refuseForeignDirectory, startedRouterLogPath } from '../../src/common/paths.js';
import { RouterUnreachableError } from '../../src/common/rest-client.js';
import { CLI_PATH } from '../wiring/layout.js';

const START_TIMEOUT_MS = 120_000;
const POLL_MS = 15;
const SET_UP_POLL_MS = 100;
/** A router also fails when another is just starting or leaving in the same directory, so one failure is not final. */
const MAX_FAILED_STARTS = 4;
const RESTART_PAUSE_MS = 400;
const ROUTER_ABSENT = new Set(['ENOENT', 'ECONNREFUSED', 'ECONNRESET', 'EPIPE', 'EAGAIN']);

class StartedRouter {
  readonly #log: string;
  readonly #logStart: number;
  /** The shell that leaves it behind has ended. The router is no child of ours, or the command would inherit it. */
  readonly detached: Promise<unknown>;
  endedAt: number | undefined;

  constructor(runDir: string) {
    mkdirSync(runDir, { recursive: true, mode: 0o700 });
    refuseForeignDirectory(runDir);
    this.#log = startedRouterLogPath(runDir);
    const log = openSync(this.#log, 'a', 0o600);
    this.#logStart = fstatSync(log).size;
    const router = [process.execPath, CLI_PATH, 'router', '--run-dir', runDir, '--exit-when-idle'];
    const shell = spawn('/bin/sh', ['-c', '"$@" &', 'sh', ...router], {
      detached: true,
      stdio: ['ignore', log, log, 'pipe'],
    });
    closeSync(log);
    this.detached = once(shell, 'exit');
    shell.stdio[3]?.on('close', () => {
      this.endedAt = performance.now();
    });
  }

  failure(what: string): VerbwayError {
    const lastLines = readFileSync(this.#log).subarray(this.#logStart).toString().trim().split('\n').slice(-5);
    return new VerbwayError('unavailable', `the router ${what}. ${this.#log} ends with:\n${lastLines.join('\n')}`);
  }
}

function notBack(runDir: string, waitSeconds: number, signs: string[]): VerbwayError {
  return new VerbwayError(
    'unavailable',
    `the router that is set up for ${runDir} did not answer in ${waitSeconds} s: start it. ` +
      `If it is gone for good, delete ${signs.join(' and ')}, and \`verbway run\` will start its own`,
  );
}

/**
 * Repeats `request` until a router answers it. Where one has been set up, that one gets `waitSeconds`: another in its
 * place would have neither its tenants nor their limits, and would lock it out. Elsewhere one is started.
 */
export async function withRouter<Result>(
  runDir: string,
  waitSeconds: number,
  request: () => Promise<Result>,
): Promise<Result> {
  refuseForeignDirectory(runDir);
  const start = performance.now();
  let router: StartedRouter | undefined;
  let failedStarts = 0;
  let announced = false;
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
    const waitedMs = performance.now() - start;
    const signs = router ? [] : await (await import('./set-up.js')).signsOfSetUp(runDir);
    if (signs.length > 0) {
      if (waitedMs >= waitSeconds * 1000) throw notBack(runDir, waitSeconds, signs);
      if (!announced) console.error(`verbway: waiting up to ${waitSeconds} s for the router of ${runDir}`);
      announced = true;
      await sleep(SET_UP_POLL_MS);
      continue;
    }
    router ??= new StartedRouter(runDir);
    await router.detached;
    if (waitedMs > START_TIMEOUT_MS) throw router.failure(`did not answer in ${START_TIMEOUT_MS / 1000} s`);
    await sleep(POLL_MS);
  }
}
