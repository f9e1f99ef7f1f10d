import { open, rename, rm } from 'node:fs/promises';
import { dirname } from 'node:path';

/** Ends the name of a file that is still being written, or that a crash left behind. */
export const PARTIAL_SUFFIX = '.partial';

export async function flushDirectory(path: string): Promise<void> {
  const directory = await open(path, 'r');
  try {
    await directory.sync();
  } finally {
    await directory.close();
  }
}

/** Leaves the old contents or the new, for the owner alone to read. With `durable`, also after a power cut. */
export async function replaceFile(path: string, text: string, { durable }: { durable: boolean }): Promise<void> {
  const partial = path + PARTIAL_SUFFIX;
  try {
    // Made anew, so that a link which someone left under this name is not followed.
    await rm(partial, { force: true });
    const file = await open(partial, 'wx', 0o600);
    try {
      await file.writeFile(text);
      if (durable) await file.sync();
    } finally {
      await file.close();
    }
    await rename(partial, path);
    if (durable) await flushDirectory(dirname(path));
  } catch (error) {
    await rm(partial, { force: true }).catch(() => undefined);
    throw error;
  }
}
