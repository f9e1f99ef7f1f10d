/** Long work in pieces, between which the event loop serves programs. */
import { setImmediate as nextTurn } from 'node:timers/promises';

const SLICE_MS = 2;

/** Calls `each` for every item, in order. */
export async function forEachInSlices<Item>(
  items: Iterable<Item>,
  each: (item: Item, index: number) => void,
): Promise<void> {
  let [index, until] = [0, performance.now() + SLICE_MS];
  for (const item of items) {
    each(item, index++);
    if (performance.now() < until) continue;
    await nextTurn();
    until = performance.now() + SLICE_MS;
  }
}

export async function mapInSlices<Item, Result>(items: Iterable<Item>, map: (item: Item) => Result): Promise<Result[]> {
  const results: Result[] = [];
  await forEachInSlices(items, (item) => results.push(map(item)));
  return results;
}

const PIECE_LENGTH = 64 * 1024;

/** Joins short texts into pieces that are worth a write. */
export async function* inPieces(texts: Iterable<string>): AsyncGenerator<string> {
  let piece = '';
  for (const text of texts) {
    piece += text;
    if (piece.length < PIECE_LENGTH) continue;
    yield piece;
    piece = '';
    await nextTurn();
  }
  yield piece;
}
