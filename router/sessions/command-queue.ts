import { MAX_QUEUED_COMMANDS } from '../protocol/commands/command.js';

interface Entry {
  readonly packet: Buffer;
  /** Set for a posted command that others may wait for. */
  readonly settle: (() => void) | undefined;
}

/** One connection's commands, which are served one at a time and in order. */
export class CommandQueue {
  /** By tenant: the posted commands that their programs take for done. */
  static readonly #unsettled = new Map<string, Set<Promise<void>>>();

  readonly #entries: Entry[] = [];
  #current: Entry | undefined;
  #inProgress: Promise<void> | undefined;
  #lastPosted: Promise<void> | undefined;
  readonly #submit: (job: () => void) => void;
  readonly #serve: (packet: Buffer) => Promise<void>;

  constructor(submit: (job: () => void) => void, serve: (packet: Buffer) => Promise<void>) {
    this.#submit = submit;
    this.#serve = serve;
  }

  /** What a tenant's processes have posted so far may free what another of them was refused. Undefined if nothing. */
  static postedBy(tenant: string): Promise<unknown> | undefined {
    const posted = CommandQueue.#unsettled.get(tenant);
    return posted && Promise.all(posted);
  }

  get isFull(): boolean {
    return this.#entries.length >= MAX_QUEUED_COMMANDS;
  }

  /** The same for this connection alone. */
  get posted(): Promise<void> | undefined {
    return this.#lastPosted;
  }

  push(packet: Buffer, poster?: string): void {
    // The library posts nothing while it awaits a reply. Waiting for such a command could close a circle.
    const isTracked = poster !== undefined && this.#entries.every(({ settle }) => settle);
    this.#entries.push({ packet, settle: isTracked ? this.#track(poster) : undefined });
    this.#scheduleNext();
  }

  /** Drops what has not begun, and gives the command in progress. */
  stop(): Promise<void> | undefined {
    for (const { settle } of this.#entries.splice(0)) settle?.();
    return this.#inProgress;
  }

  #track(tenant: string): () => void {
    let resolve = (): void => {};
    const served = new Promise<void>((settle) => {
      resolve = settle;
    });
    const posted = CommandQueue.#unsettled.get(tenant) ?? new Set();
    CommandQueue.#unsettled.set(tenant, posted.add(served));
    this.#lastPosted = served;
    return () => {
      if (posted.delete(served) && posted.size === 0) CommandQueue.#unsettled.delete(tenant);
      if (this.#lastPosted === served) this.#lastPosted = undefined;
      resolve();
    };
  }

  /** A command stays in the queue until it has been served. */
  #scheduleNext(): void {
    const entry = this.#entries[0];
    if (this.#current || !entry) return;
    this.#current = entry;
    this.#submit(() => {
      if (this.#entries[0] !== entry) return;
      this.#inProgress = this.#serve(entry.packet).then(() => {
        this.#entries.shift();
        this.#current = undefined;
        entry.settle?.();
        this.#scheduleNext();
      });
    });
  }
}
