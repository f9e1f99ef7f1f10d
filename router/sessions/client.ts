import type { ClientRef } from '../engine/addon.js';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../registry/registry.js';
import type { Account } from './account.js';
import type { Board } from './board.js';
import { Context } from './context.js';
import type { ClientRecord } from './ledger.js';
import type { FairScheduler } from './scheduler.js';

/** Its socket, and those of one reply: the kernel counts descriptors in flight against the sender. */
export const CONNECTION_DESCRIPTORS = 3;
const CONNECTION_CHARGE = { clients: 1, descriptors: CONNECTION_DESCRIPTORS };
const LAST_HANDLE = 2 ** 32 - 1;

let lastClientId = 0;

/** A process's place on the switch. */
export interface ClientPort {
  readonly rings: ClientRef;
  readonly board: Board;
  close(): Promise<void>;
}

/** One connected process of a tenant, and the handles that it holds. Its identity is the endpoint that it reached. */
export class Client {
  readonly id = ++lastClientId;
  readonly endpointId: string;
  readonly tenant: string;
  closed = false;
  /** Set by `openRings`. */
  port: ClientPort | undefined;
  /** Set while it would outlive this router. */
  record: ClientRecord | undefined;
  /** From a restart until it has declared its objects again. */
  isReturning = false;
  #dismiss: (() => void) | undefined;
  readonly #afterReturn: (() => void)[] = [];
  readonly #contexts = new Map<number, Context>();
  readonly #cleanUps = new Set<() => unknown>();
  #lastHandle = 0;
  readonly #scheduler: FairScheduler;

  /** `disconnect` ends its connection, and with that the client. */
  constructor(
    readonly endpoint: Endpoint,
    readonly account: Account,
    scheduler: FairScheduler,
    public disconnect: (why?: Refusal) => void,
  ) {
    this.#scheduler = scheduler;
    this.endpointId = endpoint.id;
    this.tenant = endpoint.tenant;
    account.take(CONNECTION_CHARGE);
  }

  get hasRings(): boolean {
    return this.port !== undefined && !this.closed;
  }

  /** The engine's name for this client. */
  get rings(): ClientRef {
    return this.#requirePort().rings;
  }

  get board(): Board {
    return this.#requirePort().board;
  }

  /** Makes its library ask again for the answers that it has kept. */
  invalidateQueries(): void {
    this.port?.board.invalidateQueries();
  }

  newHandle(): number {
    if (this.#lastHandle === LAST_HANDLE) {
      throw new Refusal('ENOMEM', 'out_of_handles', 'this process has used all its handles; restart it');
    }
    return ++this.#lastHandle;
  }

  /** Makes this the next handle. */
  skipToHandle(handle: number): void {
    if (handle <= this.#lastHandle) throw new Refusal('EINVAL', 'bad_handle', `handle ${handle} is out of order`);
    this.#lastHandle = handle - 1;
  }

  /** `dismiss` erases the record, and tells the process not to wait for another router. */
  keep(record: ClientRecord, dismiss: () => void): void {
    this.record = record;
    this.#dismiss = dismiss;
  }

  /** From now on it ends with this router. */
  forfeit(): void {
    this.#dismiss?.();
    this.record = this.#dismiss = undefined;
  }

  /** Runs when it has declared all that it still has, or has gone. */
  afterReturn(settle: () => void): void {
    this.#afterReturn.push(settle);
  }

  finishReturn(): void {
    this.isReturning = false;
    for (const settle of this.#afterReturn.splice(0)) settle();
    this.account.endReservation();
  }

  /**
   * Runs when the process has gone: after its last command and its verbs objects, latest first.
   * Returns the function that cancels it.
   */
  onClose(cleanUp: () => unknown): () => void {
    this.#cleanUps.add(cleanUp);
    return () => void this.#cleanUps.delete(cleanUp);
  }

  /** Lets long work give way to other tenants. */
  nextTurn(): Promise<void> {
    return new Promise((resolve) => this.#scheduler.submit(this.tenant, resolve));
  }

  hasOpen(device: number): boolean {
    return [...this.#contexts.values()].some((context) => context.device === device);
  }

  openContext(device = 0): Context {
    this.#requirePort();
    const context = new Context(this, device);
    this.account.take({ contexts: 1 });
    this.#contexts.set(context.handle, context);
    return context;
  }

  context(handle: number): Context {
    const context = this.#contexts.get(handle);
    if (context) return context;
    throw new Refusal('EINVAL', 'bad_handle', `context ${handle} is closed or belongs to another process`);
  }

  async closeContext(context: Context): Promise<void> {
    await context.clear();
    this.#contexts.delete(context.handle);
    this.account.give({ contexts: 1 });
  }

  /** Frees everything. `lastCommand` is the one in progress, which closing the port lets finish. */
  async close(lastCommand: Promise<void> | undefined, onFailure: (error: unknown) => void): Promise<void> {
    const attempt = async (step: () => unknown): Promise<void> => {
      try {
        await step();
      } catch (error) {
        onFailure(error);
      }
    };
    this.closed = true;
    void attempt(() => this.forfeit());
    await attempt(() => this.port?.close());
    await lastCommand;
    await attempt(() => this.finishReturn());
    for (const context of this.#contexts.values()) await attempt(() => this.closeContext(context));
    for (const cleanUp of [...this.#cleanUps].reverse()) await attempt(cleanUp);
    this.account.give(CONNECTION_CHARGE);
  }

  #requirePort(): ClientPort {
    if (this.port) return this.port;
    throw new Refusal('EINVAL', 'out_of_order', 'openRings must come before this command');
  }
}
