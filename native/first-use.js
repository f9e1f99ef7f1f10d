// Builds an installed package: from npm's install script or, if npm skipped that, from the first command.
import { spawnSync } from 'node:child_process';
import { accessSync, constants, existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = dirname(dirname(fileURLToPath(import.meta.url)));

/** Written last, so that an interrupted build is taken up again. */
export const BUILT_MARK = join(root, 'build/complete');

/** @returns {boolean} */
function isWritable() {
  try {
    accessSync(root, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** Leaves standard input and output alone: they belong to the user's command. @returns {boolean} Whether it is built. */
export function ensureBuilt() {
  if (existsSync(BUILT_MARK)) return true;
  if (!isWritable()) {
    console.error(
      `verbway: ${root} is not built yet, and you cannot write there: run "verbway --version" once as its owner`,
    );
    return false;
  }
  console.error('verbway: compiling for this machine, once');
  // A server and its client are often the first two commands, at the same moment.
  const build = [root, process.execPath, join(root, 'native/build.js'), '--if-missing'];
  const result = spawnSync('flock', build, { stdio: ['ignore', 2, 2] });
  if (result.error) console.error(`verbway: cannot run flock (${result.error.message}): install util-linux`);
  return result.status === 0;
}
