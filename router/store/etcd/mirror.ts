import type { IDuplexStream, IKeyValue, IRangeResponse, IWatchRequest, IWatchResponse } from 'etcd3';
import type { Members } from './members.js';
import { PREFIX } from './records.js';

const PAGE_KEYS = 2000;
const RANGE = { key: Buffer.from(PREFIX), range_end: Buffer.from(`${PREFIX.slice(0, -1)}0`) };

export interface Entry {
  value: string;
  revision: number;
  lease: string;
}

/** `deleted` says that the deletion was seen, as opposed to a snapshot lacking the key. */
type OnChange = (key: string, entry: Entry | undefined, deleted: boolean) => void;

/** A copy of our keys in etcd: a snapshot, and from there on a watch. */
export class Mirror {
  readonly entries = new Map<string, Entry>();
  readonly #members: Members;
  readonly #onChange: OnChange;
  readonly #waiters = new Set<() => void>();
  #revision = 0;
  #watch: IDuplexStream<IWatchRequest, IWatchResponse> | undefined;
  #loading: Promise<void> | undefined;
  #closed = false;

  constructor(members: Members, onChange: OnChange) {
    this.#members = members;
    // A hung member keeps its watch open and silent.
    members.onSwitch(() => this.watching && void this.#startWatch().catch(() => this.stopWatching()));
    this.#onChange = onChange;
  }

  get watching(): boolean {
    return this.#watch !== undefined;
  }

  /** Starts again from a snapshot, which also copes with compaction and with a restored backup. */
  reload(): Promise<void> {
    this.#loading ??= this.#load().finally(() => {
      this.#loading = undefined;
    });
    return this.#loading;
  }

  /** Resolves once the copy holds everything up to `revision`. */
  async reach(revision: number): Promise<void> {
    if (this.#revision < revision && this.watching) await this.#awaitWatch(revision);
    // A load that was already under way may be too old, but the one after it cannot be.
    for (let load = 0; load < 2 && this.#revision < revision; load++) await this.reload();
  }

  stopWatching(): void {
    const watch = this.#watch;
    this.#watch = undefined;
    watch?.cancel();
    this.#wake();
  }

  close(): void {
    this.#closed = true;
    this.stopWatching();
  }

  #awaitWatch(revision: number): Promise<void> {
    return new Promise((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        this.#waiters.delete(check);
        resolve();
      };
      const check = (): void => {
        if (this.#revision >= revision || !this.watching) finish();
      };
      const timer = setTimeout(finish, 500);
      this.#waiters.add(check);
    });
  }

  #wake(): void {
    for (const check of this.#waiters) check();
  }

  async #load(): Promise<void> {
    this.stopWatching();
    const found = new Map<string, IKeyValue>();
    let revision = 0;
    for (let key: Buffer | undefined = RANGE.key; key; ) {
      const page: IRangeResponse = await this.#members.range({ ...RANGE, key, revision, limit: PAGE_KEYS });
      revision ||= Number(page.header.revision);
      for (const pair of page.kvs) found.set(pair.key.toString(), pair);
      const last = page.kvs.at(-1);
      key = page.more && last ? Buffer.concat([last.key, Buffer.alloc(1)]) : undefined;
    }
    if (this.#closed) return;
    for (const key of this.entries.keys()) if (!found.has(key)) this.#apply(key, undefined);
    for (const [key, pair] of found) this.#apply(key, pair);
    this.#revision = revision;
    await this.#startWatch();
  }

  async #startWatch(): Promise<void> {
    const watch = await this.#members.current.watchClient.watch();
    const ended = (): void => {
      if (this.#watch === watch) this.stopWatching();
    };
    this.#watch?.cancel();
    this.#watch = watch;
    watch.on('error', ended).on('end', ended);
    watch.on('data', (response) => {
      if (this.#watch !== watch) return;
      // etcd cancels a watch whose next revision has been compacted.
      if (response.canceled) return ended();
      for (const { type, kv } of response.events) {
        const deleted = String(type).toLowerCase() === 'delete';
        this.#apply(kv.key.toString(), deleted ? undefined : kv, deleted);
        this.#revision = Number(kv.mod_revision);
      }
      this.#wake();
    });
    if (this.#closed) this.stopWatching();
    else watch.write({ create_request: { ...RANGE, start_revision: this.#revision + 1 } });
  }

  #apply(key: string, pair: IKeyValue | undefined, deleted = false): void {
    const entry = pair && { value: pair.value.toString(), revision: Number(pair.mod_revision), lease: pair.lease };
    const old = this.entries.get(key);
    if (entry?.revision === old?.revision && entry?.value === old?.value) return;
    if (entry) this.entries.set(key, entry);
    else this.entries.delete(key);
    this.#onChange(key, entry, deleted);
  }
}
