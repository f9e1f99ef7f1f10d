import { writeSync } from 'node:fs';
import { errnoOf } from '../../src/common/errors.js';
import type { Addon, Watcher } from '../engine/addon.js';
import { cmEvent } from '../protocol/commands/cm.js';
import type { CmEvent } from './model.js';

/** No id has more events pending than resolved, response, disconnected and timewait. */
const UNREAD_EVENTS_PER_ID = 4;
/** For ids destroyed with their events unread. */
const SPARE_UNREAD_EVENTS = 4096;

/**
 * Sends one process its events, a batch in each turn of the event loop. It is no `net.Socket`, which would read and
 * close on the event loop whatever descriptors the process sent.
 */
export class EventStream {
  #closed = false;
  readonly #watcher: Watcher;
  #batch: CmEvent[] = [];
  readonly #unsent: Buffer[] = [];
  #unsentBytes = 0;
  #awaitsRoom = false;

  /** Owns `fd`. It closes itself when the process has closed its end, or has let too much pile up. */
  constructor(
    private readonly addon: Pick<Addon, 'watch' | 'setNonBlocking' | 'closeClientSocket'>,
    private readonly fd: number,
    private readonly idCount: () => number,
    private readonly onEnd: (why: 'hangUp' | 'overflow') => void,
  ) {
    addon.setNonBlocking(fd);
    // The library never writes here.
    this.#watcher = addon.watch(fd, (readable) => (readable ? this.#end('hangUp') : this.#write()));
  }

  send(event: CmEvent): void {
    if (this.#batch.push(event) === 1) setImmediate(() => this.#flush());
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#watcher.close();
    this.addon.closeClientSocket(this.fd);
  }

  #end(why: 'hangUp' | 'overflow'): void {
    this.close();
    this.onEnd(why);
  }

  #flush(): void {
    const batch = this.#batch;
    this.#batch = [];
    if (this.#closed) return;
    if (this.#unsentBytes / cmEvent.size > this.idCount() * UNREAD_EVENTS_PER_ID + SPARE_UNREAD_EVENTS) {
      this.#end('overflow');
      return;
    }
    const records = Buffer.allocUnsafe(batch.length * cmEvent.size).fill(0);
    for (const [index, event] of batch.entries()) cmEvent.write(records, index * cmEvent.size, event);
    this.#unsentBytes += records.length;
    if (this.#unsent.push(records) === 1) this.#write();
  }

  #write(): void {
    try {
      for (let next = this.#unsent[0]; next; next = this.#unsent[0]) {
        const written = writeSync(this.fd, next);
        this.#unsentBytes -= written;
        if (written < next.length) this.#unsent[0] = next.subarray(written);
        else this.#unsent.shift();
      }
    } catch (error) {
      if (errnoOf(error) !== 'EAGAIN') this.#end('hangUp');
    }
    if (this.#awaitsRoom === this.#unsent.length > 0) return;
    this.#awaitsRoom = !this.#awaitsRoom;
    this.#watcher.want(true, this.#awaitsRoom);
  }
}
