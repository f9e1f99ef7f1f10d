import { closeSync, constants, mkdirSync, openSync, readdirSync, rmSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import type { Addon } from '../engine/addon.js';
import { Lifeline } from '../protocol/commands/session.js';

/**
 * A named pipe for each process, which only that process holds open. So any router can tell whether it is alive, stopped
 * or not, and wake it, with no process id and across namespaces and sandboxes.
 */
export class Lifelines {
  readonly #addon: Pick<Addon, 'namedPipe' | 'watch'>;
  readonly #directory: string;

  constructor(addon: Pick<Addon, 'namedPipe' | 'watch'>, directory: string) {
    this.#addon = addon;
    this.#directory = directory;
  }

  names(): string[] {
    mkdirSync(this.#directory, { recursive: true, mode: 0o700 });
    return readdirSync(this.#directory);
  }

  /** Gives the descriptor for the process. */
  create(name: string): number {
    return this.#addon.namedPipe(join(this.#directory, name));
  }

  /** Undefined if its process has died already. Otherwise gives the function that stops watching. */
  watch(name: string, onDeath: () => void): (() => void) | undefined {
    let fd = this.#open(name);
    if (fd === undefined) return undefined;
    // This end cannot be read, so it is ready only with the error that says that nobody holds the other.
    const watcher = this.#addon.watch(fd, onDeath);
    return () => {
      watcher.close();
      if (fd !== undefined) closeSync(fd);
      fd = undefined;
    };
  }

  summon(name: string): void {
    this.#say(name, Lifeline.ready);
  }

  /** Tells its process not to wait for a router. */
  cut(name: string): void {
    this.#say(name, Lifeline.dismissed);
    rmSync(join(this.#directory, name), { force: true });
  }

  #open(name: string): number | undefined {
    try {
      return openSync(join(this.#directory, name), constants.O_WRONLY | constants.O_NONBLOCK);
    } catch {
      return undefined;
    }
  }

  #say(name: string, word: number): void {
    const fd = this.#open(name);
    if (fd === undefined) return;
    try {
      writeSync(fd, Uint8Array.of(word));
    } catch {
      // Its process has just died, or has filled the pipe itself.
    }
    closeSync(fd);
  }
}
