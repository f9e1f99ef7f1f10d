import { Socket } from 'node:net';
import { cmEvent } from '../clients/commands/cm.js';
import type { CmEvent } from './model.js';

/** No id has more events pending than resolved, response, disconnected and timewait. */
const UNREAD_EVENTS_PER_ID = 4;
/** For ids destroyed with their events unread. */
const SPARE_UNREAD_EVENTS = 4096;

/** Sends one process its events, a batch in each turn of the event loop. */
export class EventStream {
  readonly #socket: Socket;
  #batch: CmEvent[] = [];

  /** Owns `fd`. `onEnd` runs once, when the process has closed its end or has let too much pile up. */
  constructor(
    fd: number,
    private readonly idCount: () => number,
    onEnd: () => void,
  ) {
    this.#socket = new Socket({ fd, readable: true, writable: true });
    // The library never writes here.
    for (const event of ['data', 'end', 'error']) this.#socket.on(event, () => this.close());
    this.#socket.on('close', onEnd);
  }

  get closed(): boolean {
    return this.#socket.destroyed;
  }

  send(event: CmEvent): void {
    if (this.#batch.push(event) === 1) setImmediate(() => this.#flush());
  }

  close(): void {
    this.#socket.destroy();
  }

  #flush(): void {
    const batch = this.#batch;
    this.#batch = [];
    if (this.closed) return;
    const unread = this.#socket.writableLength / cmEvent.size;
    if (unread > this.idCount() * UNREAD_EVENTS_PER_ID + SPARE_UNREAD_EVENTS) {
      this.close();
      return;
    }
    const records = Buffer.allocUnsafe(batch.length * cmEvent.size).fill(0);
    for (const [index, event] of batch.entries()) cmEvent.write(records, index * cmEvent.size, event);
    this.#socket.write(records);
  }
}
