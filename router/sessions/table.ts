import { closeSync } from 'node:fs';
import { type Command, MAX_EXPLANATION_BYTES, replyHeader, requestHeader } from '../protocol/commands/command.js';
import { LayoutError } from '../protocol/layout.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from './client.js';
import type { Context } from './context.js';

/** One command being served. */
export class Call {
  readonly descriptors: number[] = [];
  /** Its effect outlives the router, so the next one must give the same reply and not serve it again. */
  isLasting = false;
  readonly #closers: (() => void)[] = [];
  readonly #ownContext: Context | undefined;

  constructor(
    readonly client: Client,
    ownContext?: Context,
  ) {
    this.#ownContext = ownContext;
  }

  /** Only commands with `inContext` have one. */
  get context(): Context {
    if (!this.#ownContext) throw new Error('this command has no context');
    return this.#ownContext;
  }

  /** Sends `fd` with the reply. It is closed afterwards, whether or not the command succeeds. */
  sendDescriptor(fd: number, close: (fd: number) => void = closeSync): void {
    this.descriptors.push(fd);
    this.#closers.push(() => close(fd));
  }

  closeDescriptors(): void {
    for (const close of this.#closers) close();
  }
}

/** A handler whose reply has no fields need return nothing. */
// biome-ignore lint/suspicious/noConfusingVoidType: the result of a function without one
type Result<Reply> = keyof Reply extends never ? Reply | void : Reply;
export type Handler<Request, Reply> = (request: Request, call: Call) => Result<Reply> | Promise<Result<Reply>>;

export interface RequestHeader {
  command: number;
  tag: number;
  context: number;
}

export function malformed(message: string): Refusal {
  return new Refusal('EINVAL', 'malformed_command', message);
}

export function decodeRequest<Request>(command: Command<Request, unknown>, packet: Buffer): Request {
  return decodeBody(command, packet.subarray(requestHeader.size));
}

/** It must have the command's exact size, and pass its field checks. */
export function decodeBody<Request>(command: Command<Request, unknown>, body: Buffer): Request {
  const size = body.length;
  if (size !== command.request.size) {
    throw malformed(`${command.name} takes ${command.request.size} bytes, not ${size}`);
  }
  try {
    return command.request.read(body, 0, command.name);
  } catch (error) {
    throw error instanceof LayoutError ? new Refusal('EINVAL', 'bad_field', error.message) : error;
  }
}

export function encodeReply<Reply>(header: RequestHeader, command: Command<unknown, Reply>, reply: Reply): Buffer {
  const packet = Buffer.allocUnsafe(replyHeader.size + command.reply.size).fill(0);
  replyHeader.write(packet, 0, { command: header.command, tag: header.tag, error: 0, explanationBytes: 0 });
  command.reply.write(packet, replyHeader.size, reply);
  return packet;
}

export function encodeRefusal({ command, tag }: RequestHeader, refusal: Refusal): Buffer {
  const packet = Buffer.alloc(replyHeader.size + MAX_EXPLANATION_BYTES);
  const explanationBytes = refusal.quiet ? 0 : packet.write(refusal.message, replyHeader.size);
  replyHeader.write(packet, 0, { command, tag, error: refusal.errnoValue, explanationBytes });
  return packet.subarray(0, replyHeader.size + explanationBytes);
}

export interface TableEntry {
  command: Command;
  handler: Handler<unknown, unknown>;
}

/**
 * The virtual uverbs device: a command that has no entry here is refused.
 *
 * To add one, define it under protocol/commands/ with a new code, list it in index.ts there, and `add` its handler.
 */
export class CommandTable {
  readonly #entries = new Map<number, TableEntry>();

  add<Request, Reply>(command: Command<Request, Reply>, handler: Handler<Request, NoInfer<Reply>>): void {
    if (this.#entries.has(command.code)) throw new Error(`command ${command.code} has two handlers`);
    this.#entries.set(command.code, { command, handler: handler as Handler<unknown, unknown> });
  }

  nameOf(code: number): string {
    return this.#entries.get(code)?.command.name ?? `command ${code}`;
  }

  find(code: number, version: number): TableEntry {
    const entry = this.#entries.get(code);
    if (entry && entry.command.sinceVersion <= version) return entry;
    const message = `this router has no command ${code} in protocol version ${version}; upgrade the router`;
    throw new Refusal('EOPNOTSUPP', 'unknown_command', message);
  }
}
