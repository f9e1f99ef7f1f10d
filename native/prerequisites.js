// Checks for what the native build needs, so that a missing part is reported as the package to install.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Headers are never downloaded: Node's own builds ship them, and distributions package them. */
export const NODE_INCLUDE_DIR = join(
  process.env.npm_config_nodedir || dirname(dirname(process.execPath)),
  'include/node',
);

/** @param {string} command A program, perhaps with arguments, as in CC. @param {string[]} args @returns {boolean} */
function works(command, args, input = '') {
  const [program, ...flags] = command.trim().split(/\s+/);
  return spawnSync(program, [...flags, ...args], { input, stdio: ['pipe', 'ignore', 'ignore'] }).status === 0;
}

/** @returns {string | undefined} What is missing and how to get it. */
export function missingPrerequisites() {
  const [cc, cxx] = [process.env.CC || 'cc', process.env.CXX || 'c++'];
  const hasCompiler = works(cc, ['--version']);
  /** @param {string} name @returns {boolean} */
  const hasHeader = (name) => hasCompiler && works(cc, ['-E', '-x', 'c', '-'], `#include <${name}>\n`);
  const missing = [
    [hasCompiler, 'a C compiler', 'build-essential', 'gcc'],
    [works(cxx, ['-std=c++20', '-E', '-x', 'c++', '-']), 'a C++20 compiler', 'build-essential', 'gcc-c++'],
    [works('cmake', ['--version']), 'CMake', 'cmake', 'cmake'],
    [works('ninja', ['--version']), 'Ninja', 'ninja-build', 'ninja-build'],
    [hasHeader('infiniband/verbs.h'), 'infiniband/verbs.h', 'libibverbs-dev', 'rdma-core-devel'],
    [hasHeader('rdma/rdma_cma.h'), 'rdma/rdma_cma.h', 'librdmacm-dev', 'rdma-core-devel'],
    [existsSync(join(NODE_INCLUDE_DIR, 'node_api.h')), 'node_api.h', 'libnode-dev', 'nodejs-devel'],
  ].filter(([present]) => !present);
  if (missing.length === 0) return undefined;
  /** @param {number} index @returns {unknown[]} */
  const column = (index) => [...new Set(missing.map((row) => row[index]))];
  return [
    `verbway: cannot build without ${column(1).join(', ')}. Install with:`,
    `  Debian, Ubuntu:  apt-get install ${column(2).join(' ')}`,
    `  Fedora, RHEL:    dnf install ${column(3).join(' ')}`,
  ].join('\n');
}
