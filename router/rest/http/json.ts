/** A long answer leaves in pieces, so that it does not hold the event loop. */
import { Readable } from 'node:stream';
import { isMapping } from '../../../src/common/mapping.js';
import { inPieces } from '../../../src/common/slices.js';

const LONG_LIST = 256;
/** A list of hosts, a host, its view, and a list in that. */
const DEEPEST_LIST = 3;

function isLong(value: unknown, depth: number): boolean {
  if (Array.isArray(value) && value.length >= LONG_LIST) return true;
  if (depth === DEEPEST_LIST || typeof value !== 'object' || value === null) return false;
  return Object.values(value).some((part) => isLong(part, depth + 1));
}

function* textsOf(value: unknown, depth: number): Generator<string> {
  if (!isLong(value, depth)) return yield JSON.stringify(value);
  const hasKeys = isMapping(value);
  let separator = '';
  yield hasKeys ? '{' : '[';
  for (const [key, part] of hasKeys ? Object.entries(value) : (value as unknown[]).entries()) {
    if (part === undefined) continue;
    yield hasKeys ? `${separator}${JSON.stringify(key)}:` : separator;
    // The items of a long list are short.
    yield* textsOf(part, hasKeys || (value as unknown[]).length < LONG_LIST ? depth + 1 : DEEPEST_LIST);
    separator = ',';
  }
  yield hasKeys ? '}' : ']';
}

export function serialize(value: unknown): string | Readable {
  return isLong(value, 0) ? Readable.from(inPieces(textsOf(value, 0)), { objectMode: false }) : JSON.stringify(value);
}
