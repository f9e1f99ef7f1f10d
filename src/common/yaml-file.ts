import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { parseAllDocuments, visit } from 'yaml';
import { messageOf, VerbwayError } from './errors.js';
import { formatSize } from './units.js';

export { isMapping } from './mapping.js';

const MAX_FILE_BYTES = 4 * 1024 * 1024;

/** The YAML parser takes neither a lone CR as a line break, nor the `//` comment lines that people put in JSON. */
function asYaml(text: string): string {
  return text.replace(/\r\n?/g, '\n').replace(/^([ \t]*)\/\//gm, '$1#');
}

/** Slips of copying and pasting, for which the parser's own message points elsewhere. */
function likelyCause(text: string): string {
  if (text.includes('\u00a0')) return '; the file has no-break spaces: replace them with plain ones';
  return /^```/m.test(text) ? '; remove the lines that start with ```' : '';
}

/**
 * The non-empty documents of a YAML or JSON file that a person wrote. The path `-` is standard input. Numbers are
 * left as they were typed, because only the caller knows whether `007` or `1e3` is a number or a name.
 */
export async function readDocuments(path: string, maxBytes = MAX_FILE_BYTES): Promise<unknown[]> {
  try {
    const bytes = await (path === '-' ? buffer(process.stdin) : readFile(path));
    if (bytes.length > maxBytes) throw new Error(`the file is larger than ${formatSize(maxBytes)}`);
    const text = new TextDecoder().decode(bytes);
    if (text.includes('\0')) throw new Error('the file is not UTF-8 text; save it as UTF-8');
    return parseAllDocuments(asYaml(text), { merge: true, logLevel: 'silent' }).flatMap((document) => {
      const [fault] = document.errors;
      // The rest of the message quotes the file, which may hold tokens.
      if (fault) throw new Error(fault.message.replace(/:?\n.*/s, '') + likelyCause(text));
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
