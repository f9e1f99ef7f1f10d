/** A directory with a copy of some files for each release, and a link to the current one. Any user may read it. */
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';

export const CURRENT = 'current';
/** A running program may load more of its own release later. */
const KEPT_RELEASES = 8;
const RELEASE_NAME = /^[0-9a-f]{16}$/;

/** Contents by relative path. */
export type Release = ReadonlyMap<string, Buffer>;

export function readRelease(root: string, paths: Iterable<string>): Release {
  return new Map([...paths].sort().map((path) => [path, fs.readFileSync(join(root, path))]));
}

export function nameOfRelease(release: Release): string {
  const hash = createHash('sha256');
  for (const [path, contents] of release) hash.update(`${path}\0${contents.length}\0`).update(contents);
  return hash.digest('hex').slice(0, 16);
}

/** Makes it and its missing parents open to all, whatever our umask is. */
export function makeOpenDirectory(path: string): void {
  if (fs.existsSync(path)) return;
  makeOpenDirectory(dirname(path));
  fs.mkdirSync(path, { recursive: true });
  fs.chmodSync(path, 0o755);
}

export function targetOfLink(path: string): string | undefined {
  return fs.lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink() ? fs.readlinkSync(path) : undefined;
}

/** Nobody sees the name missing. */
export function replaceLink(path: string, target: string): void {
  if (targetOfLink(path) === target) return;
  const scratch = `${path}.new-${process.pid}`;
  fs.rmSync(scratch, { force: true });
  fs.symlinkSync(target, scratch);
  fs.renameSync(scratch, path);
}

/** A power cut may have left a file short. */
function isWhole(directory: string, release: Release): boolean {
  return [...release].every(([path, contents]) => {
    const file = join(directory, path);
    return fs.existsSync(file) && fs.readFileSync(file).equals(contents);
  });
}

function write(directory: string, release: Release): void {
  const scratch = join(dirname(directory), '.new');
  const remove = (path: string): void => fs.rmSync(path, { recursive: true, force: true });
  remove(scratch);
  try {
    for (const [path, contents] of release) {
      makeOpenDirectory(dirname(join(scratch, path)));
      fs.writeFileSync(join(scratch, path), contents);
      fs.chmodSync(join(scratch, path), 0o755);
    }
    remove(directory);
    fs.renameSync(scratch, directory);
  } finally {
    remove(scratch);
  }
}

function prune(directory: string, current: string): void {
  const madeAt = (name: string): number => fs.statSync(join(directory, name)).mtimeMs;
  const others = fs.readdirSync(directory).filter((name) => RELEASE_NAME.test(name) && name !== current);
  for (const name of others.sort((a, b) => madeAt(b) - madeAt(a)).slice(KEPT_RELEASES - 1)) {
    fs.rmSync(join(directory, name), { recursive: true });
  }
}

/** Makes `release` the current one in one step. If this fails, the one before stays. */
export function publishRelease(directory: string, release: Release): void {
  const name = nameOfRelease(release);
  if (!isWhole(join(directory, name), release)) write(join(directory, name), release);
  replaceLink(join(directory, CURRENT), name);
  prune(directory, name);
}
