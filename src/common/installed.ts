/**
 * The router's copy of all that containers load and that their hooks run. A package manager deletes the package's own
 * files as it upgrades them. The copy is in the state directory, since /run is often mounted noexec.
 */
import { accessSync, chmodSync, constants, readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import {
  CURRENT,
  nameOfRelease,
  publishRelease,
  type Release,
  readRelease,
  replaceLink,
  targetOfLink,
} from './releases.js';
import { labelForContainers } from './selinux.js';
import { PACKAGE_ROOT } from './version.js';

const PACKAGE_LIBRARIES = join(PACKAGE_ROOT, 'build/lib');
/** See native/loader/preloading.h. */
const PRELOAD_LINK = 'libasan.so-follows';
const HELPERS = ['inject', 'addresses', 'watch'].map((name) => `build/bin/verbway-${name}`);
/** They, and what they import, use no other package. */
const PROGRAMS = { hook: 'dist/agent/cdi/hook.js', reportAddresses: 'dist/agent/cdi/report-addresses.js' };

export function installedDirectory(runDir: string): string {
  return join(runDir, 'installed');
}

function libraryRelease(): Release {
  const files = readdirSync(PACKAGE_LIBRARIES, { withFileTypes: true }).filter((entry) => entry.isFile());
  return readRelease(
    PACKAGE_LIBRARIES,
    files.map(({ name }) => name),
  );
}

function hostRelease(): Release {
  const modules = new Set(Object.values(PROGRAMS));
  for (const path of modules) {
    const imports = readFileSync(join(PACKAGE_ROOT, path), 'utf8').matchAll(/\b(?:from |import\()'(\.[^']+)'/g);
    for (const [, name = ''] of imports) modules.add(join(dirname(path), name));
  }
  return readRelease(PACKAGE_ROOT, ['package.json', ...HELPERS, ...modules]);
}

/** Fills the directory that containers have at /dev/verbway-lib. Safe to repeat while they use it. */
export function installLibraries(directory: string): void {
  const release = libraryRelease();
  publishRelease(directory, release);
  for (const name of release.keys()) replaceLink(join(directory, name), join(CURRENT, name));
  replaceLink(join(directory, PRELOAD_LINK), CURRENT);
  labelForContainers(directory);
}

export function installFiles({ runDir, stateDir }: { runDir: string; stateDir: string }): void {
  const directory = installedDirectory(stateDir);
  installLibraries(join(directory, 'lib'));
  publishRelease(join(directory, 'host'), hostRelease());
  // Runtimes in a user namespace must pass through it. All else in it is closed to them.
  if (process.geteuid?.() === 0) chmodSync(stateDir, statSync(stateDir).mode | 0o011);
  if (statSync(runDir).ino !== statSync(stateDir).ino) replaceLink(installedDirectory(runDir), directory);
}

/** False if the router could not make its copy, or that lies on a noexec file system. */
export function hasInstalledFiles(runDir: string): boolean {
  try {
    accessSync(join(installedDirectory(runDir), 'host', CURRENT, HELPERS[0] as string), constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** False between an upgrade of this package and the router's restart. */
export function installedFilesMatchPackage(runDir: string): boolean {
  const current = (part: string): string | undefined => targetOfLink(join(installedDirectory(runDir), part, CURRENT));
  return current('lib') === nameOfRelease(libraryRelease()) && current('host') === nameOfRelease(hostRelease());
}

/** Without the router's copy, this and the next give the package's own files. */
export function installedLibraries(runDir: string): string {
  return hasInstalledFiles(runDir) ? join(installedDirectory(runDir), 'lib') : PACKAGE_LIBRARIES;
}

export function installedProgram(runDir: string, name: keyof typeof PROGRAMS): string {
  const root = hasInstalledFiles(runDir) ? join(installedDirectory(runDir), 'host', CURRENT) : PACKAGE_ROOT;
  return join(root, PROGRAMS[name]);
}
