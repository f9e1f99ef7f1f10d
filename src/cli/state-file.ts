/** The file of `verbway state export` and `import`. The path `-` is standard output or input. */
import { realpath, stat, writeFile } from 'node:fs/promises';
import { messageOf, VerbwayError } from '../common/errors.js';
import { isMapping } from '../common/mapping.js';
import { replaceFile } from '../common/replace-file.js';
import { MAX_STATE_BYTES, SavedState } from '../common/state-schemas.js';
import { fromYaml, validate } from '../common/validate.js';
import { readDocuments } from '../common/yaml-file.js';

/** An earlier backup at `path` stays whole if this fails. */
export async function writeStateFile(path: string, state: SavedState): Promise<void> {
  const text = `${JSON.stringify(state, null, 2)}\n`;
  if (Buffer.byteLength(text) > MAX_STATE_BYTES) {
    console.error(
      `the file is larger than the ${MAX_STATE_BYTES / 2 ** 20} MiB that one import takes: split its lists`,
    );
  }
  if (path === '-') return void process.stdout.write(text);
  try {
    const present = await stat(path).catch(() => undefined);
    // A pipe or a device must be written to, not replaced.
    if (present && !present.isFile()) await writeFile(path, text);
    else await replaceFile(present ? await realpath(path) : path, text, { durable: true });
  } catch (cause) {
    throw new VerbwayError('storage-failed', `cannot write ${path}: ${messageOf(cause)}`, { cause });
  }
}

export async function readStateFile(path: string): Promise<SavedState> {
  const [document, ...others] = await readDocuments(path, MAX_STATE_BYTES);
  try {
    if (document === undefined) throw new Error('it is empty');
    if (!isMapping(document) || document.format === undefined) {
      throw new Error(
        'it has no "format", so is not from "verbway state export"; for tenants alone, use "verbway tenant apply"',
      );
    }
    if (others.length > 0) throw new Error('it holds several documents: import one at a time');
    // The format comes first: a later one may have keys that would otherwise look misspelt.
    const { format } = SavedState.properties;
    validate(format, fromYaml(format, document.format), 'format');
    return validate(SavedState, fromYaml(SavedState, document), 'the file');
  } catch (cause) {
    throw new VerbwayError('invalid', `${path}: ${messageOf(cause)}`, { cause });
  }
}
