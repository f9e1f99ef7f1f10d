import { homedir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url)).replace(/\/$/, '');
/** Under emulation Node starts fastest from test/hardware/bundle.ts's bundle, and without its compilers. */
const IN_GUEST = ['--jitless', '--no-expose-wasm', join(ROOT, 'build/guest/verbway.js')];
/** The `verbway` command, as an argument vector. */
export const VERBWAY = [
  process.execPath,
  ...(process.env.VERBWAY_TEST_IN_GUEST ? IN_GUEST : [join(ROOT, 'dist/src/cli/main.js')]),
];

/** A test program of our own. */
export const built = (name: string) => join(ROOT, 'build/bin', name);

/** A path in one of the conda-forge environments that deploy/setup.sh makes. */
export function tool(environment: string, path = '') {
  const cache = process.env.XDG_CACHE_HOME ?? join(homedir(), '.cache');
  return join(process.env.VERBWAY_TOOLS_DIR ?? join(cache, 'verbway'), environment, path);
}
