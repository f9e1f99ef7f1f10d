import { closeSync } from 'node:fs';
import { constants } from 'node:os';
import { loadAddon, type Watcher } from '../../router/engine/addon.js';
import {
  type Command,
  MAX_PACKET_BYTES,
  PROTOCOL_MAGIC,
  PROTOCOL_VERSION,
  replyHeader,
  requestHeader,
} from '../../router/protocol/commands/command.js';
import { hello } from '../../router/protocol/commands/session.js';
import type { Struct } from '../../router/protocol/layout.js';

export type Some<T> = T extends Buffer | unknown[] ? T : T extends object ? { [Name in keyof T]?: Some<T[Name]> } : T;

export interface Answer {
  command: number;
  tag: number;
  /** Undefined for success. */
  errno: string | undefined;
  explanation: string;
  body: Buffer;
  fds: number[];
}

export class Refused extends Error {
  constructor(
    readonly errno: string,
    readonly explanation: string,
  ) {
    super(`${errno}: ${explanation}`);
  }
}

export const HELLO = { magic: PROTOCOL_MAGIC, oldestVersion: PROTOCOL_VERSION, newestVersion: PROTOCOL_VERSION };
const errnoNames = new Map(
  Object.entries(constants.errno)
    .filter(([name]) => name !== 'EWOULDBLOCK' && name !== 'ENOTSUP')
    .map(([name, value]) => [value, name]),
);
const scratch = Buffer.alloc(MAX_PACKET_BYTES);

function writeSome(layout: Struct<unknown>, packet: Buffer, start: number, values: object) {
  for (const { name, offset, field } of layout.members) {
    const value = (values as Record<string, object | undefined>)[name];
    if (value === undefined) continue;
    if ('members' in field) writeSome(field as Struct<unknown>, packet, start + offset, value);
    else field.write(packet, start + offset, value);
  }
}

/** A request packet. Fields that are left out are zero. */
export function packetOf<Request>(command: Command<Request>, request: Some<Request>, context = 0, tag = 0) {
  const packet = Buffer.alloc(requestHeader.size + command.request.size);
  requestHeader.write(packet, 0, { command: command.code, tag, context });
  writeSome(command.request, packet, requestHeader.size, request as object);
  return packet;
}

/** Speaks the socket protocol without the library, so it can also get it wrong. */
export class RawClient {
  readonly socket: number;
  /** The router has hung up, or `close` was called. */
  ended = false;
  private closed = false;
  private readonly watcher: Watcher;
  private readonly waiting: ((answer: Answer | undefined) => void)[] = [];

  constructor(path: string) {
    this.socket = loadAddon().connect(path);
    this.watcher = loadAddon().watch(this.socket, () => this.receive());
  }

  static async greeted(path: string) {
    const client = new RawClient(path);
    try {
      await client.call(hello, HELLO);
    } catch (error) {
      client.close();
      throw error;
    }
    return client;
  }

  /** False if the socket is full or the router has hung up. */
  send(packet: Uint8Array, fds: number[] = []) {
    try {
      return !this.ended && loadAddon().send(this.socket, packet, fds);
    } catch {
      return false;
    }
  }

  /** Gives the next answer, or undefined if the connection ends first. */
  exchange(packet: Uint8Array, fds: number[] = []) {
    if (!this.send(packet, fds)) return Promise.resolve(undefined);
    return new Promise<Answer | undefined>((resolve) => this.waiting.push(resolve));
  }

  /** Rejects with `Refused`. */
  async call<Request, Reply>(command: Command<Request, Reply>, request: Some<NoInfer<Request>>, context = 0) {
    const answer = await this.exchange(packetOf(command, request, context));
    if (!answer) throw new Refused('closed', `no answer to ${command.name}`);
    if (answer.errno) throw new Refused(answer.errno, answer.explanation);
    return { ...command.reply.read(answer.body, 0, command.name), fds: answer.fds };
  }

  stopReading() {
    if (!this.ended) this.watcher.close();
    this.receive = () => {};
  }

  close() {
    if (this.closed) return;
    this.closed = true;
    this.end();
    closeSync(this.socket);
  }

  private end() {
    if (!this.ended) this.watcher.close();
    this.ended = true;
    for (const resolve of this.waiting.splice(0)) resolve(undefined);
  }

  private receive() {
    const fds: number[] = [];
    let length = 0;
    try {
      length = loadAddon().receive(this.socket, scratch, fds);
    } catch {
      // The router hung up with some of our packets unread.
    }
    if (length === 0) this.end();
    if (length <= 0) return;
    const { command, tag, error } = replyHeader.read(scratch, 0, 'reply');
    const body = Buffer.from(scratch.subarray(replyHeader.size, length));
    const resolve = this.waiting.shift();
    if (resolve)
      resolve({ command, tag, errno: errnoNames.get(error), explanation: error ? `${body}` : '', body, fds });
    else for (const fd of fds) closeSync(fd);
  }
}
