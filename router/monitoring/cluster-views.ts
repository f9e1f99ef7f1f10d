/** Asks every router for its part of a view. A part travels in pages, which bounds messages and the event loop's turns. */
import { randomUUID } from 'node:crypto';
import { type Static, type TObject, Type } from 'typebox';
import { messageOf } from '../../src/common/errors.js';
import type { OfHost } from '../../src/common/report-schemas.js';
import { peerMethod } from '../cluster/peers.js';
import type { Selection } from './failures.js';
import type { ObservedParts } from './parts.js';

const PAGE_LENGTH = 128 * 1024;
const MOST_PAGES = 4096;
const MOST_CURSORS = 64;
const CURSOR_LIFE_MS = 10_000;

const Word = Type.Optional(Type.String({ maxLength: 512 }));
const PageRequest = Type.Object({ tenant: Word, endpoint: Word, cursor: Word });

type View = Record<string, unknown>;

/** Each page has the view's shape, with some of the items of its lists. The last is the generator's result. */
function* pagesOf(view: View): Generator<View, View> {
  const emptied = (): View =>
    Object.fromEntries(Object.entries(view).map(([key, value]) => [key, Array.isArray(value) ? [] : value]));
  let [page, length] = [emptied(), 0];
  for (const [key, items] of Object.entries(view)) {
    for (const item of Array.isArray(items) ? items : []) {
      if (length >= PAGE_LENGTH) {
        yield page;
        [page, length] = [emptied(), 0];
      }
      (page[key] as unknown[]).push(item);
      length += JSON.stringify(item).length;
    }
  }
  return page;
}

function append(view: View, page: View): void {
  for (const [key, items] of Object.entries(view)) if (Array.isArray(items)) items.push(...(page[key] as unknown[]));
}

export class ClusterView<Schema extends TObject> {
  readonly schema: Schema;
  /** This router's part. */
  readonly local: (wanted: Selection) => Promise<Static<Schema>>;
  readonly #sources: Pick<ObservedParts, 'peers' | 'store'>;
  readonly #method;
  readonly #cursors = new Map<string, { pages: Generator<View, View>; timer: NodeJS.Timeout }>();

  constructor(
    sources: Pick<ObservedParts, 'peers' | 'store'>,
    name: string,
    schema: Schema,
    local: (wanted: Selection) => Promise<Static<Schema>>,
  ) {
    this.schema = schema;
    this.local = local;
    this.#sources = sources;
    this.#method = peerMethod(`view.${name}`, PageRequest, Type.Object({ page: schema as TObject, cursor: Word }));
    sources.peers.handle(this.#method, (request) => this.#nextPage(request));
  }

  /** In order of the hosts' names. */
  ofAllHosts(wanted: Selection): Promise<OfHost<Static<Schema>>[]> {
    const { peers, store } = this.#sources;
    const hosts = [...new Set([peers.self, ...store.hosts().keys()])];
    const ask = async (host: string): Promise<OfHost<Static<Schema>>> => {
      try {
        return { host, view: await (host === peers.self ? this.local(wanted) : this.#fetch(host, wanted)) };
      } catch (error) {
        return { host, error: messageOf(error) };
      }
    };
    return Promise.all(hosts.sort((a, b) => a.localeCompare(b, 'en', { numeric: true })).map(ask));
  }

  async #fetch(host: string, wanted: Selection): Promise<Static<Schema>> {
    const { peers } = this.#sources;
    let { page: view, cursor } = await peers.request(host, this.#method, wanted);
    for (let pages = 1; cursor !== undefined; pages++) {
      if (pages === MOST_PAGES) throw new Error(`router ${host} sends more than any router holds`);
      const next = await peers.request(host, this.#method, { cursor });
      append(view, next.page);
      cursor = next.cursor;
    }
    return view as Static<Schema>;
  }

  async #nextPage({ cursor, ...wanted }: Static<typeof PageRequest>): Promise<{ page: View; cursor?: string }> {
    const pages = cursor === undefined ? pagesOf((await this.local(wanted)) as View) : this.#takeCursor(cursor);
    if (!pages) throw new Error('the rest of the view was asked for too late');
    const { value: page, done } = pages.next();
    if (done) return { page };
    if (this.#cursors.size >= MOST_CURSORS) throw new Error(`${MOST_CURSORS} views are being read already`);
    const next = randomUUID();
    this.#cursors.set(next, { pages, timer: setTimeout(() => this.#takeCursor(next), CURSOR_LIFE_MS).unref() });
    return { page, cursor: next };
  }

  #takeCursor(cursor: string): Generator<View, View> | undefined {
    const open = this.#cursors.get(cursor);
    clearTimeout(open?.timer);
    this.#cursors.delete(cursor);
    return open?.pages;
  }
}
