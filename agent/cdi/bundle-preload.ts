/** Gives a bundle's container the list that makes its loader preload our libraries. */
import { lstat, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Mount, readOnly } from '../wiring/edits.js';
import { PRELOAD_LIST } from '../wiring/layout.js';
import { writeAtomically } from './spec.js';

const MERGED_LIST = `verbway-${PRELOAD_LIST}`;
const MAX_LIST_BYTES = 65536;

export function isOurList(source: unknown): boolean {
  return [`/installed/lib/${PRELOAD_LIST}`, `/build/lib/${PRELOAD_LIST}`, `/${MERGED_LIST}`].some((end) =>
    String(source).endsWith(end),
  );
}

/** The image is untrusted, so no link in it is followed. Undefined if it has no place for a mount. */
async function imagesOwnList(root: string): Promise<Buffer | undefined> {
  const status = (path: string) => lstat(path).catch(() => undefined);
  const path = join(root, 'etc', PRELOAD_LIST);
  if (!(await status(join(root, 'etc')))?.isDirectory()) return undefined;
  // A runtime that cannot make the mount point fails the container.
  await writeFile(path, '', { flag: 'wx' }).catch(() => {});
  const file = await status(path);
  return file?.isFile() && file.size <= MAX_LIST_BYTES ? readFile(path) : undefined;
}

export async function preloadMounts(bundle: string, root: string, libraries: string): Promise<Mount[]> {
  const theirs = await imagesOwnList(root);
  if (!theirs) return [];
  const [ours, merged, target] = [join(libraries, PRELOAD_LIST), join(bundle, MERGED_LIST), `/etc/${PRELOAD_LIST}`];
  if (theirs.length === 0) return [readOnly(ours, target)];
  await writeAtomically(merged, `${theirs}\n${await readFile(ours)}`);
  return [readOnly(merged, target)];
}
