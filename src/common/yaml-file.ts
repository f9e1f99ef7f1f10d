import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { parseAllDocuments, visit } from 'yaml';
import { messageOf, VerbwayError } from './errors.js';

const MAX_FILE_BYTES = 4 * 1024 * 1024;

/**
 * The non-empty documents of a YAML or JSON file that a person wrote. The path `-` is standard input. Numbers are
 * left as they were typed, because only the caller knows whether `007` or `1e3` is a number or a name.
 */
export async function readDocuments(path: string): Promise<unknown[]> {
  try {
    const bytes = await (path === '-' ? buffer(process.stdin) : readFile(path));
    if (bytes.length > MAX_FILE_BYTES) throw new Error('the file is larger than 4 MiB');
    const text = new TextDecoder().decode(bytes);
    if (text.includes('\0')) throw new Error('the file is not UTF-8 text; save it as UTF-8');
    return parseAllDocuments(text, { merge: true, logLevel: 'silent' }).flatMap((document) => {
      const [fault] = document.errors;
      // The rest of the message quotes the file, which may hold tokens.
      if (fault) throw new Error(fault.message.split('\n')[0]?.replace(/:$/, ''));
      visit(document, {
        Scalar(_key, scalar): void {
          if (typeof scalar.value === 'number') scalar.value = scalar.source;
        },
      });
      const value: unknown = document.toJS();
      return value === null ? [] : [value];
    });
  } catch (cause) {
    throw new VerbwayError('invalid', `${path}: ${messageOf(cause)}`, { cause });
  }
}

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
