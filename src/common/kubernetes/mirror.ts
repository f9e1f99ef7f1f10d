import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { type ApiObject, type KubernetesApi, listAll, type Query } from './api.js';

const FIRST_RETRY_MS = 200;
const LONGEST_RETRY_MS = 5000;
const CATCH_UP_MS = 10_000;

export interface MirrorOptions<Item> {
  path: string;
  query?: Query;
  /** `item` is undefined when the object has gone; `previous` is what it was. `deleted` if the watch saw it go. */
  onChange(item: Item | undefined, previous: Item | undefined, deleted: boolean): void;
  onFailure(error: unknown): void;
}

/** A copy of one collection, by name, kept current by a watch. It keeps its contents through an outage. */
export class Mirror<Item extends ApiObject> {
  readonly items = new Map<string, Item>();
  /** Why the copy may be behind, until it has been listed again. */
  failure: unknown;
  readonly #stop = new AbortController();
  readonly #waiters = new Set<() => void>();
  /** Resource versions of one collection are whole numbers that only grow. */
  #version = 0n;

  constructor(
    private readonly api: Pick<KubernetesApi, 'send' | 'watch'>,
    private readonly options: MirrorOptions<Item>,
  ) {
    setMaxListeners(0, this.#stop.signal);
  }

  get path(): string {
    return this.options.path;
  }

  /** Rejects if the first listing fails. Later failures are retried until `close`. */
  async start(): Promise<void> {
    await this.#list();
    void this.#follow(false);
  }

  /** Like `start`, but the first listing is retried too, however long that takes. */
  persist(): Promise<void> {
    void this.#follow(true);
    return new Promise((resolve) => {
      const listed = (): void => {
        this.#waiters.delete(listed);
        resolve();
      };
      this.#waiters.add(listed);
    });
  }

  close(): void {
    this.#stop.abort();
  }

  /** Waits until the copy includes the write that made `resourceVersion`. */
  reach(resourceVersion: string): Promise<void> {
    return this.until(() => this.#version >= BigInt(resourceVersion));
  }

  until(holds: () => boolean): Promise<void> {
    if (holds()) return Promise.resolve();
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        this.#waiters.delete(check);
        reject(new Error(`the watch on ${this.path} is more than ${CATCH_UP_MS / 1000} s behind`));
      }, CATCH_UP_MS).unref();
      const check = (): void => {
        if (!holds()) return;
        clearTimeout(timer);
        this.#waiters.delete(check);
        resolve();
      };
      this.#waiters.add(check);
    });
  }

  async #list(): Promise<void> {
    const { path, query } = this.options;
    const list = await listAll<Item>(this.api, path, query);
    this.failure = undefined;
    const listed = new Map(list.items.map((item) => [item.metadata.name, item]));
    for (const name of new Set([...this.items.keys(), ...listed.keys()])) this.#set(name, listed.get(name));
    this.#advance(list.resourceVersion);
  }

  async #follow(mustList: boolean): Promise<void> {
    const { path, query, onFailure } = this.options;
    const { signal } = this.#stop;
    let expired = mustList;
    let retryMs = FIRST_RETRY_MS;
    while (!signal.aborted) {
      try {
        if (expired) await this.#list();
        expired = false;
        const from = { ...query, resourceVersion: String(this.#version) };
        for await (const { type, object } of this.api.watch<Item>(path, from, signal)) {
          expired = type === 'ERROR';
          if (expired) break;
          if (type === 'DELETED') this.#set(object.metadata.name, undefined, true);
          else if (type !== 'BOOKMARK') this.#set(object.metadata.name, object);
          this.#advance(object.metadata.resourceVersion);
        }
        retryMs = FIRST_RETRY_MS;
      } catch (error) {
        this.failure = error;
        if (!signal.aborted) onFailure(error);
        expired = true;
        retryMs = Math.min(retryMs * 2, LONGEST_RETRY_MS);
      }
      // Spread out, so that a restarted API server does not get every node's call at once.
      await sleep(retryMs * (0.5 + Math.random() / 2), undefined, { ref: false });
    }
  }

  #set(name: string, item: Item | undefined, deleted = false): void {
    const previous = this.items.get(name);
    if (previous?.metadata.resourceVersion === item?.metadata.resourceVersion) return;
    if (item) this.items.set(name, item);
    else this.items.delete(name);
    this.options.onChange(item, previous, deleted);
  }

  #advance(resourceVersion: string): void {
    this.#version = BigInt(resourceVersion);
    for (const check of this.#waiters) check();
  }
}
