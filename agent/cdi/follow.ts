/** Keeps the generated specs in step with the tenants. `verbway router` runs it, through its own REST socket. */
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf, messageOf } from '../../src/common/errors.js';
import { RestClient } from '../../src/common/rest-client.js';
import { removeEndedContainers } from './containers.js';
import { jsonText, writeAtomically } from './spec.js';
import { virtualSpec } from './virtual-spec.js';

const MAX_FOLLOWED_FILES = 16;

function listPath(runDir: string): string {
  return join(runDir, 'cdi-specs.json');
}

function readIfPresent(path: string): Promise<string | undefined> {
  return readFile(path, 'utf8').catch((error: unknown) => {
    if (errnoOf(error) === 'ENOENT') return undefined;
    throw error;
  });
}

export async function followedFiles(runDir: string): Promise<string[]> {
  const text = await readIfPresent(listPath(runDir));
  return text === undefined ? [] : (JSON.parse(text) as { files: string[] }).files;
}

export async function followFile(runDir: string, path: string): Promise<void> {
  const others = (await followedFiles(runDir).catch(() => [])).filter((file) => file !== path);
  const files = [...others, path].slice(-MAX_FOLLOWED_FILES);
  await writeAtomically(listPath(runDir), jsonText({ version: 1, files }));
}

async function rewriteSpecs(runDir: string): Promise<void> {
  const files = await followedFiles(runDir);
  if (files.length === 0) return;
  const text = jsonText(await virtualSpec(runDir));
  for (const file of files) {
    const present = await readIfPresent(file);
    // A file that was deleted, or that now serves another router, is no longer ours.
    const isOurs = present?.includes(JSON.stringify(`--run-dir=${runDir}`));
    if (isOurs && present !== text) await writeAtomically(file, text);
  }
}

/** Catches up with what happened while the router was down. Call the result whenever the devices may have changed. */
export function followDevices(runDir: string, warn: (message: string) => void): () => void {
  let queue: Promise<unknown> = Promise.resolve();
  let waiting = false;
  const enqueue = (job: () => Promise<unknown>): void => {
    queue = queue.then(job).catch((error: unknown) => warn(`cannot update the CDI devices: ${messageOf(error)}`));
  };
  const changed = (): void => {
    if (waiting) return;
    waiting = true;
    enqueue(() => {
      waiting = false;
      return rewriteSpecs(runDir);
    });
  };
  enqueue(() => removeEndedContainers(new RestClient({ runDir })));
  changed();
  return changed;
}
