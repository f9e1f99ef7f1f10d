// Builds TypeScript into dist/ and the native code into build/. --sanitized builds it again in build/sanitized/.
// usage: node native/build.js [--ts] [--tests] [--sanitized] [--target NAME]... [--if-missing]
import { spawnSync } from 'node:child_process';
import { chmodSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { BUILT_MARK } from './first-use.js';
import { missingPrerequisites, NODE_INCLUDE_DIR } from './prerequisites.js';

const root = dirname(dirname(fileURLToPath(import.meta.url)));
const build = join(root, 'build');
const require = createRequire(import.meta.url);

/** @param {string} program @param {string[]} args @returns {void} */
function run(program, args) {
  const result = spawnSync(program, args, { cwd: root, encoding: 'utf8', maxBuffer: 1 << 28 });
  const output = result.error?.message ?? result.stdout + result.stderr;
  if (result.status !== 0 || output.includes('warning:')) console.error(output);
  if (result.status !== 0) process.exit(1);
}

/** @param {boolean} checked An installed package lacks the type definitions. @returns {void} */
function compileTypeScript(checked) {
  const compiler = join(dirname(require.resolve('typescript/package.json')), 'bin/tsc');
  run(process.execPath, [compiler, ...(checked ? [] : ['--noCheck'])]);
  const cli = join(root, 'dist/src/cli/main.js');
  if (existsSync(cli)) chmodSync(cli, 0o755);
}

/** Leaves an unchanged header alone, so that nothing is compiled again. @param {string} tree @returns {void} */
function generateCommandHeader(tree) {
  const generator = join(root, 'dist/router/protocol/header/generate.js');
  if (!existsSync(generator)) return;
  const header = join(tree, 'generated/abi/commands.h');
  mkdirSync(dirname(header), { recursive: true });
  run(process.execPath, [generator, `${header}.new`]);
  const text = readFileSync(`${header}.new`, 'utf8');
  if (!existsSync(header) || readFileSync(header, 'utf8') !== text) writeFileSync(header, text);
}

/** @param {string} tree @param {string} option @param {string[]} targets @returns {void} */
function compileNative(tree, option, targets) {
  const missing = missingPrerequisites();
  if (missing) {
    console.error(missing);
    process.exit(1);
  }
  generateCommandHeader(tree);
  run('cmake', [
    ...['-S', 'native', '-B', tree, '-G', 'Ninja'],
    option,
    `-DNODE_INCLUDE_DIR=${NODE_INCLUDE_DIR}`,
    `-DNODE_ADDON_API_DIR=${dirname(require.resolve('node-addon-api'))}`,
  ]);
  run('ninja', ['-C', tree, '-j', String(availableParallelism()), ...targets]);
}

const { values } = parseArgs({
  options: {
    'if-missing': { type: 'boolean' },
    ts: { type: 'boolean' },
    tests: { type: 'boolean' },
    sanitized: { type: 'boolean' },
    target: { type: 'string', multiple: true },
  },
});
if (values['if-missing'] && existsSync(BUILT_MARK)) process.exit(0);
compileTypeScript(!values['if-missing']);
if (!values.ts) {
  compileNative(build, `-DVERBWAY_TESTS=${values.tests ? 'ON' : 'OFF'}`, values.target ?? []);
  if (!values.target) writeFileSync(BUILT_MARK, '');
  if (values.sanitized) compileNative(join(build, 'sanitized'), '-DVERBWAY_SANITIZE=ON', []);
}
