import { type Logger, pino } from 'pino';
import type { RouterConfig } from '../src/common/config.js';
import { messageOf, VerbwayError } from '../src/common/errors.js';
import { installFiles } from '../src/common/installed.js';
import { VERSION } from '../src/common/version.js';
import { lockDirectories } from './directory-lock.js';
import { checkSettings, checkStoreAccess, logFindings } from './monitoring/set-up.js';
import type { Registry } from './registry/registry.js';
import { reload } from './reload.js';
import { startRouter } from './router.js';
import { handleSignals } from './signals.js';
import { startSuccessor, succeed, writePid } from './succession.js';

/** Lets the next command of a script find the router still there. */
const IDLE_LINGER_MS = 2000;
/** How long a router that is to exit when idle waits for its first endpoint. */
const FIRST_USE_MS = 30_000;
const SHUTDOWN_MS = 8000;
const RESTART = 'restart';
/** Lines beyond this are dropped while standard error is blocked or its disk is full. */
const LOG_BACKLOG_BYTES = 2 ** 20;

function createLog(level: RouterConfig['logLevel']): Logger {
  const destination = pino.destination({ dest: 2, sync: true, maxLength: LOG_BACKLOG_BYTES, retryEAGAIN: () => false });
  // A log that cannot be written must not end the tenants' connections.
  destination.on('error', () => {});
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino({ level, base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters }, destination);
}

/** A full disk must not keep the router from serving. */
function installOrReport(config: RouterConfig, log: Logger): void {
  try {
    installFiles(config);
  } catch (error) {
    log.error(
      { reason: messageOf(error) },
      'cannot copy the libraries and hooks for containers to the state directory',
    );
  }
}

function whenIdle(registry: Registry, action: () => void): void {
  let timer: NodeJS.Timeout | undefined;
  const lookAfter = (delayMs: number): void => {
    clearTimeout(timer);
    timer = setTimeout(() => registry.isIdle && action(), delayMs).unref();
  };
  lookAfter(FIRST_USE_MS);
  registry.on('idle', () => lookAfter(IDLE_LINGER_MS));
}

/** Serves until a signal stops it, or with `exitWhenIdle` until the last endpoint has gone. */
export async function runRouter(
  config: RouterConfig,
  readConfigAgain: () => Promise<RouterConfig>,
  { isSuccessor, onReady }: { isSuccessor: boolean; onReady(registry: Registry, log: Logger): void },
): Promise<void> {
  let unlock = isSuccessor ? undefined : lockDirectories(config);
  const log = createLog(config.logLevel);
  // One lost promise is a bug to fix, but no reason to cut every tenant off.
  process.on('unhandledRejection', (err) => log.error({ err }, 'unhandled rejection'));
  process.on('uncaughtExceptionMonitor', (err) => log.fatal({ err }, 'exiting on an uncaught error'));
  // Node would print these as plain text. A library's use of a deprecated call is nothing for an operator to act on.
  process.removeAllListeners('warning');
  process.on('warning', (err) => log[err.name === 'DeprecationWarning' ? 'debug' : 'warn']({ err }, 'Node warns'));
  let stop = (_reason: string): void => {};
  const stopped = new Promise<string>((resolve) => {
    stop = resolve;
  });
  handleSignals(log, { stop, reload: () => void reload(config, readConfigAgain, log) });

  // First, because a misspelt variable is often why the start fails.
  logFindings(log, checkSettings(config));
  let hasSuccessor = false;
  const router = await startRouter(config, log, {
    async takeOver() {
      installOrReport(config, log);
      unlock ??= await succeed(() => lockDirectories(config), 2 * SHUTDOWN_MS);
    },
    async restart() {
      if (hasSuccessor) throw new VerbwayError('conflict', 'the router is restarting already');
      hasSuccessor = true;
      await startSuccessor(config.runDir).catch((error: unknown) => {
        hasSuccessor = false;
        throw error;
      });
      setImmediate(stop, RESTART); // The caller's answer leaves first.
    },
  });
  writePid(config.runDir, process.pid);
  void checkStoreAccess(config).then((findings) => logFindings(log, findings));
  const { runDir, hostId, store, backend } = config;
  log.info({ version: VERSION, runDir, hostId, store, backend }, 'router ready');
  onReady(router.registry, log);
  if (config.exitWhenIdle) whenIdle(router.registry, () => stop('idle'));

  const reason = await stopped;
  log.info({ reason }, 'shutting down');
  const deadline = setTimeout(() => {
    log.error(`the shutdown did not finish in ${SHUTDOWN_MS} ms`);
    process.exit(1);
  }, SHUTDOWN_MS);
  await router.close({ hasSuccessor: reason === RESTART });
  unlock?.();
  clearTimeout(deadline);
}
