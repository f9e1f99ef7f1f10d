import type { ClientRecord } from './ledger.js';

const KEY = 'reply';
/** The header with its tag, and the handle that the command is about. */
const NAMING_BYTES = 12;

type Saved = [request: string, reply: string];

const nameOf = (request: Buffer): string => request.toString('base64', 0, NAMING_BYTES);

/** A router can die between serving a command and answering it. The library then sends it again, before any other. */
export class LastReply {
  #restored: Saved | undefined;

  save(record: ClientRecord | undefined, request: Buffer, reply: Buffer): void {
    record?.set(KEY, (): Saved => [nameOf(request), reply.toString('base64')]);
  }

  restore(record: ClientRecord | undefined): void {
    this.#restored = record?.get<Saved>(KEY);
  }

  /** The reply that the last router had for `request`, if it had one. */
  repeat(request: Buffer): Buffer | undefined {
    const restored = this.#restored;
    this.#restored = undefined;
    return restored && restored[0] === nameOf(request) ? Buffer.from(restored[1], 'base64') : undefined;
  }
}
