import type { Logger } from 'pino';

const STOPPING = ['SIGTERM', 'SIGINT', 'SIGQUIT', 'SIGXCPU'];
/** Left alone, these end the process with no word. SIGUSR1 opens Node's debugger to every user of the host. */
const IGNORED = ['SIGUSR1', 'SIGUSR2', 'SIGALRM', 'SIGVTALRM', 'SIGIO', 'SIGPWR', 'SIGSTKFLT'];

export function handleSignals(log: Logger, actions: { stop(reason: string): void; reload(): void }): void {
  for (const signal of STOPPING) process.on(signal, () => actions.stop(signal));
  for (const signal of IGNORED) process.on(signal, () => log.warn({ signal }, 'ignoring a signal'));
  process.on('SIGHUP', () => actions.reload());
}
