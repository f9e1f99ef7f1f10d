/** Runs the user's command, and stands in for it towards our own parent. */
import { type ChildProcess, spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { constants } from 'node:os';
import { isatty } from 'node:tty';
import { helperProgram } from '../wiring/layout.js';

const PASSED_ON = ['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM', 'SIGUSR1', 'SIGUSR2', 'SIGALRM', 'SIGWINCH'] as const;
const SENT_BY_TERMINAL = new Set<NodeJS.Signals>(['SIGINT', 'SIGQUIT', 'SIGWINCH']);
/** Those that end Node quietly. Repeating any other would leave a core dump of the wrong process. */
const REPEATED = new Set<NodeJS.Signals>(['SIGHUP', 'SIGINT', 'SIGTERM', 'SIGKILL']);

export interface Outcome {
  code: number | null;
  signal: NodeJS.Signals | null;
  /** Why the mounts could not be made. If set, the command has not run. */
  mountFailure: string | undefined;
}

export interface Launch {
  command: string[];
  environment: NodeJS.ProcessEnv;
  mounts?: { attachmentDir: string; runDir: string };
}

function inTerminalForeground(): boolean {
  if (!isatty(0)) return false;
  const status = readFileSync('/proc/self/stat', 'utf8');
  const [, , group, , , foregroundGroup] = status.slice(status.lastIndexOf(')') + 2).split(' ');
  return group === foregroundGroup;
}

export async function runChild({ command, environment, mounts }: Launch): Promise<Outcome> {
  let child: ChildProcess | undefined;
  const passOn = (signal: NodeJS.Signals): void => {
    // The terminal signals the whole group, and a second Ctrl-C means "abort" to many programs.
    if (!(SENT_BY_TERMINAL.has(signal) && inTerminalForeground())) child?.kill(signal);
  };
  for (const signal of PASSED_ON) process.on(signal, passOn);
  return new Promise<Outcome>((resolve, reject) => {
    const args = [String(process.pid), mounts?.attachmentDir ?? '', mounts?.runDir ?? '', ...command];
    child = spawn(helperProgram('launch'), args, { env: environment, stdio: [0, 1, 2, 'pipe'] });
    let report = '';
    child.stdio[3]?.on('data', (data: Buffer) => {
      report += data;
    });
    child.on('error', reject);
    child.on('close', (code, signal) => resolve({ code, signal, mountFailure: report.trim() || undefined }));
  });
}

/** Ends this process as the command ended. */
export function exitLike({ code, signal }: Outcome): never {
  if (signal && REPEATED.has(signal)) {
    process.removeAllListeners(signal);
    process.kill(process.pid, signal);
  }
  process.exit(signal ? 128 + constants.signals[signal] : (code ?? 1));
}
