// Builds TypeScript into dist/ and the native code into build/.
// usage: node native/build.js [--ts] [--tests] [--target NAME]...
import { spawnSync } from 'node:child_process';
import { chmodSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';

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

/** @returns {void} */
function compileTypeScript() {
  run(join(root, 'node_modules/.bin/tsc'), []);
  const cli = join(root, 'dist/src/cli/main.js');
  if (existsSync(cli)) chmodSync(cli, 0o755);
}

/** Leaves an unchanged header alone, so that nothing is compiled again. @returns {void} */
function generateCommandHeader() {
  const generator = join(root, 'dist/router/clients/generate-header.js');
  if (!existsSync(generator)) return;
  const header = join(build, 'generated/abi/commands.h');
  mkdirSync(dirname(header), { recursive: true });
  run(process.execPath, [generator, `${header}.new`]);
  const text = readFileSync(`${header}.new`, 'utf8');
  if (!existsSync(header) || readFileSync(header, 'utf8') !== text) writeFileSync(header, text);
}

/** @param {boolean} tests @param {string[]} targets @returns {void} */
function compileNative(tests, targets) {
  run('cmake', [
    ...['-S', 'native', '-B', build, '-G', 'Ninja'],
    `-DVERBWAY_TESTS=${tests ? 'ON' : 'OFF'}`,
    `-DNODE_INCLUDE_DIR=${join(dirname(dirname(process.execPath)), 'include/node')}`,
    `-DNODE_ADDON_API_DIR=${dirname(require.resolve('node-addon-api'))}`,
  ]);
  run('ninja', ['-C', build, '-j', String(availableParallelism()), ...targets]);
}

const { values } = parseArgs({
  options: { ts: { type: 'boolean' }, tests: { type: 'boolean' }, target: { type: 'string', multiple: true } },
});
if (existsSync(join(root, 'tsconfig.json'))) compileTypeScript();
if (!values.ts) {
  generateCommandHeader();
  compileNative(values.tests ?? false, values.target ?? []);
}
