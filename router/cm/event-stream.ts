import { writevSync } from 'node:fs';
import { errnoOf } from '../../src/common/errors.js';
import type { Addon, Watcher } from '../engine/addon.js';
import { cmEvent } from '../protocol/commands/cm.js';
import { Refusal } from '../protocol/refusal.js';
import type { ClientRecord } from '../sessions/ledger.js';
import type { CmEvent } from './model.js';

/** No id has more events pending than resolved, response, disconnected and timewait. */
const UNREAD_EVENTS_PER_ID = 4;
/** For ids destroyed with their events unread. */
const SPARE_UNREAD_EVENTS = 4096;
const EVENTS_PER_WRITE = 256;
const KIND = 'cmEvent';

/**
 * Sends one process its events, a batch in each turn of the event loop, and keeps each until it has been read: the next
 * router sends the rest. It is no `net.Socket`, which would read and close on the event loop whatever descriptors the
 * process sent.
 */
export class EventStream {
  /** By number, counting from the session's first. The latest stays, so that the record shows the count. */
  readonly #events = new Map<number, Buffer>();
  #count = 0;
  #sentBytes = 0;
  #socket: { fd: number; watcher: Watcher; awaitsRoom: boolean } | undefined;
  #isFlushDue = false;
  #isOver = false;

  /** It ends by itself when the process has closed its end, or has let too much pile up. */
  constructor(
    private readonly addon: Pick<Addon, 'watch' | 'setNonBlocking' | 'closeClientSocket' | 'unreadBytes'>,
    private readonly record: ClientRecord | undefined,
    private readonly idCount: () => number,
    private readonly onEnd: (why: 'hangUp' | 'overflow') => void,
  ) {}

  /** Takes over the last router's. */
  restore(): void {
    for (const [number, text] of this.record?.numbered<string>(KIND) ?? []) {
      if (this.#events.size === 0) this.#sentBytes = number * cmEvent.size;
      this.#events.set(number, Buffer.from(text, 'base64'));
      this.#count = number + 1;
    }
  }

  /** Sends all but the first `received` events on the socket that `open` makes. */
  attach(received: number, open: () => number): void {
    if (this.#isOver || received > this.#count || received < this.#count - this.#events.size) {
      throw new Refusal('EINVAL', 'bad_field', `the events after the first ${received} cannot be sent`);
    }
    this.#detach();
    const fd = open();
    this.addon.setNonBlocking(fd);
    // The library never writes here.
    const watcher = this.addon.watch(fd, (readable) => (readable ? this.#end('hangUp') : this.#write()));
    this.#socket = { fd, watcher, awaitsRoom: false };
    this.#sentBytes = received * cmEvent.size;
    this.#write();
  }

  send(event: CmEvent): void {
    if (this.#isOver) return;
    const bytes = Buffer.allocUnsafe(cmEvent.size).fill(0);
    cmEvent.write(bytes, 0, event);
    this.record?.set(`${KIND}/${this.#count}`, () => bytes.toString('base64'));
    this.#events.set(this.#count++, bytes);
    if (!this.#isFlushDue) setImmediate(() => this.#flush());
    this.#isFlushDue = true;
  }

  close(): void {
    this.#isOver = true;
    this.#detach();
    this.#forgetBefore(this.#count);
  }

  #detach(): void {
    this.#socket?.watcher.close();
    if (this.#socket) this.addon.closeClientSocket(this.#socket.fd);
    this.#socket = undefined;
  }

  #end(why: 'hangUp' | 'overflow'): void {
    this.close();
    this.onEnd(why);
  }

  #forgetBefore(end: number): void {
    for (let number = this.#count - this.#events.size; number < end; number++) {
      this.#events.delete(number);
      this.record?.delete(`${KIND}/${number}`);
    }
  }

  #flush(): void {
    this.#isFlushDue = false;
    if (this.#isOver) return;
    // The kernel's figure includes its overheads, so it is never too low.
    const unreadBytes = this.#socket && this.record ? this.addon.unreadBytes(this.#socket.fd) : 0;
    this.#forgetBefore(Math.min(Math.floor((this.#sentBytes - unreadBytes) / cmEvent.size), this.#count - 1));
    if (!this.#socket?.awaitsRoom) this.#write();
    const unsent = this.#count - this.#sentBytes / cmEvent.size;
    if (!this.#isOver && unsent > this.idCount() * UNREAD_EVENTS_PER_ID + SPARE_UNREAD_EVENTS) this.#end('overflow');
  }

  #unsent(): Buffer[] {
    const first = Math.floor(this.#sentBytes / cmEvent.size);
    return Array.from({ length: Math.min(this.#count - first, EVENTS_PER_WRITE) }, (_, index) => {
      const bytes = this.#events.get(first + index) as Buffer;
      return index === 0 ? bytes.subarray(this.#sentBytes % cmEvent.size) : bytes;
    });
  }

  #write(): void {
    const socket = this.#socket;
    if (!socket) return;
    this.record?.flush();
    const hasUnsent = (): boolean => this.#sentBytes < this.#count * cmEvent.size;
    try {
      while (hasUnsent()) this.#sentBytes += writevSync(socket.fd, this.#unsent());
    } catch (error) {
      if (errnoOf(error) !== 'EAGAIN') this.#end('hangUp');
    }
    if (socket.awaitsRoom === hasUnsent()) return;
    socket.awaitsRoom = !socket.awaitsRoom;
    socket.watcher.want(true, socket.awaitsRoom);
  }
}
