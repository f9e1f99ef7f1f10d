import { spawnSync } from 'node:child_process';
import { VerbwayError } from '../../src/common/errors.js';
import { helperProgram } from './layout.js';

/** Runs one of our short native programs and returns what it printed. */
export function runHelper(name: 'inject' | 'addresses' | 'watch', args: string[], env: NodeJS.ProcessEnv = {}): string {
  const result = spawnSync(helperProgram(name), args, { encoding: 'utf8', env, maxBuffer: 1 << 26 });
  if (result.error) throw result.error;
  if (result.status !== 0) throw new VerbwayError('internal', result.stderr.trim() || `verbway-${name} failed`);
  return result.stdout;
}
