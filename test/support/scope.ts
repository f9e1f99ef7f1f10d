import { chmodSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Program, type ProgramOptions } from './program.js';

/** Owns what a test makes, and undoes it in reverse order on `close`. */
export class Scope {
  private readonly undo: (() => unknown)[] = [];

  defer(action: () => unknown) {
    this.undo.push(action);
  }

  directory() {
    const path = mkdtempSync(join(tmpdir(), 'vw-'));
    chmodSync(path, 0o755);
    this.defer(() => rmSync(path, { recursive: true, force: true }));
    return path;
  }

  start(argv: string[], options?: ProgramOptions) {
    const program = new Program(argv, options);
    this.defer(() => program.stop());
    return program;
  }

  async close() {
    const errors: unknown[] = [];
    for (const action of this.undo.splice(0).reverse()) {
      try {
        await action();
      } catch (error) {
        errors.push(error);
      }
    }
    if (errors.length > 0) throw errors[0];
  }
}

export async function withScope<T>(body: (scope: Scope) => Promise<T>) {
  const scope = new Scope();
  try {
    return await body(scope);
  } finally {
    await scope.close();
  }
}
