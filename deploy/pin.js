// npm ignores a package's lock file when it installs that package, so package.json itself names the locked version of
// all that Verbway loads. What only its dependencies need is under optionalDependencies, which npm places first.
// usage: node deploy/pin.js [--check]     after each change to the dependencies
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';

const root = new URL('..', import.meta.url);
/** @param {string} name */
const read = (name) => JSON.parse(readFileSync(new URL(name, root), 'utf8'));
const [manifest, { packages }] = [read('package.json'), read('package-lock.json')];

/** Where Node finds `name`, from the package at `path`. @param {string} path @param {string} name @returns {string} */
function locate(path, name) {
  const candidate = `${path && `${path}/`}node_modules/${name}`;
  if (candidate in packages || path === '') return candidate;
  return locate(path.slice(0, Math.max(path.lastIndexOf('/node_modules/'), 0)), name);
}

const needed = new Set(Object.keys(manifest.dependencies).map((name) => locate('', name)));
for (const path of needed) {
  const { dependencies, peerDependencies = {}, peerDependenciesMeta = {} } = packages[path];
  const peers = Object.keys(peerDependencies).filter((name) => !peerDependenciesMeta[name]?.optional);
  for (const name of [...Object.keys(dependencies ?? {}), ...peers]) needed.add(locate(path, name));
}
const pins = [...needed]
  .filter((path) => path.lastIndexOf('node_modules/') === 0)
  .map((path) => [path.slice('node_modules/'.length), packages[path].version])
  // Type definitions are never loaded.
  .filter(([name]) => !name.startsWith('@types/') && name !== 'undici-types')
  .sort(([a], [b]) => a.localeCompare(b, 'en'));
const pinned = {
  ...manifest,
  dependencies: Object.fromEntries(pins.filter(([name]) => name in manifest.dependencies)),
  optionalDependencies: Object.fromEntries(pins.filter(([name]) => !(name in manifest.dependencies))),
};

if (!process.argv.includes('--check')) {
  writeFileSync(new URL('package.json', root), `${JSON.stringify(pinned, null, 2)}\n`);
  execFileSync('npm', ['install', '--package-lock-only', '--ignore-scripts', '--no-audit'], { cwd: root });
} else if (!isDeepStrictEqual(pinned, manifest)) {
  console.error('package.json does not pin what package-lock.json has: run "node deploy/pin.js"');
  process.exit(1);
}
