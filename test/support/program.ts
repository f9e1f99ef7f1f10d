import { type ChildProcess, spawn } from 'node:child_process';
import { eventually } from './eventually.js';

export interface ProgramOptions {
  env?: Record<string, string | undefined>;
  cwd?: string;
}

const running = new Set<Program>();
process.on('exit', () => {
  for (const program of running) program.signalGroup('SIGKILL');
});

/** A child process in a process group of its own, with its output collected. */
export class Program {
  readonly child: ChildProcess;
  stdout = '';
  stderr = '';
  /** The exit code, or the name of the signal; undefined while it runs. */
  status: number | string | undefined;
  readonly exited: Promise<number | string>;

  constructor(
    readonly argv: string[],
    options: ProgramOptions = {},
  ) {
    const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin`, ...options.env };
    this.child = spawn(argv[0], argv.slice(1), { env, cwd: options.cwd, detached: true });
    running.add(this);
    this.child.stdout?.on('data', (data) => {
      this.stdout += data;
    });
    this.child.stderr?.on('data', (data) => {
      this.stderr += data;
    });
    this.child.stdin?.on('error', () => {});
    this.child.on('error', (error) => {
      this.stderr += error.message;
    });
    this.exited = new Promise((resolve) => {
      this.child.on('close', (code, signal) => {
        running.delete(this);
        this.status = code ?? signal ?? -1;
        resolve(this.status);
      });
    });
  }

  get pid() {
    return this.child.pid as number;
  }

  get output() {
    return this.stdout + this.stderr;
  }

  write(text: string) {
    this.child.stdin?.write(text);
  }

  signalGroup(signal: NodeJS.Signals) {
    if (this.status !== undefined || this.child.pid === undefined) return;
    try {
      process.kill(-this.pid, signal);
    } catch {
      // The group has just ended.
    }
  }

  /** Waits for the exit, whatever its status. */
  async finished(timeoutMs = 90_000) {
    let late = false;
    const timer = setTimeout(() => {
      late = true;
      this.signalGroup('SIGKILL');
    }, timeoutMs);
    await this.exited;
    clearTimeout(timer);
    if (late) throw this.failure(`still running after ${timeoutMs} ms`);
    return this;
  }

  /** Waits for exit status 0, and gives the standard output. */
  async succeeded(timeoutMs?: number) {
    await this.finished(timeoutMs);
    if (this.status !== 0) throw this.failure(`ended with ${this.status}`);
    return this.stdout;
  }

  /** Waits until `check` holds, and fails at once if the program ends first. */
  async until(what: string, check: () => boolean | Promise<boolean>, timeoutMs?: number) {
    const outcome = await eventually(async () => {
      const ended = this.status !== undefined;
      return (await check()) ? 'held' : ended && 'ended';
    }, timeoutMs).catch(() => 'late');
    if (outcome !== 'held') throw this.failure(`never ${what} (status ${this.status})`);
  }

  /** Waits until either stream matches. */
  async printed(pattern: RegExp, timeoutMs?: number) {
    await this.until(`printed ${pattern}`, () => pattern.test(this.output), timeoutMs);
    return this.output.match(pattern) as RegExpMatchArray;
  }

  /** Signals the group, and kills what is left of it after ten seconds. */
  async stop(signal: NodeJS.Signals = 'SIGTERM') {
    this.signalGroup(signal);
    this.signalGroup('SIGCONT');
    await this.finished(10_000).catch(() => {});
  }

  failure(what: string) {
    return new Error(`${this.argv.join(' ')}: ${what}\n${this.stdout.slice(-4000)}${this.stderr.slice(-4000)}`);
  }
}

/** Runs a command to a successful end, and gives its standard output. */
export const run = (argv: string[], options?: ProgramOptions) => new Program(argv, options).succeeded();
