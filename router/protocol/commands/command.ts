import { type Fields, type Struct, snakeCase, struct, u16, u32, type Values } from '../layout.js';

/** Both ends of the handshake name a range of these. They cover commands, rings and packets, which change by addition. */
export const OLDEST_PROTOCOL_VERSION = 2;
export const PROTOCOL_VERSION = 2;
/** "VWAY" in memory. */
export const PROTOCOL_MAGIC = 0x59415756;
/** The longest packet in either direction, header included. */
export const MAX_PACKET_BYTES = 4096;
/** The longest explanation in a refusal. It is not NUL-terminated. */
export const MAX_EXPLANATION_BYTES = 511;
export const MAX_REPLY_DESCRIPTORS = 4;
/** A request with this tag is posted: it is served in its turn, even if its process has exited, and gets no reply. */
export const POSTED_TAG = 0xffff;
/** That a connection may have sent and not seen served. The library awaits a reply before it would exceed this. */
export const MAX_QUEUED_COMMANDS = 32;

/** Starts every request packet; the command's request struct follows. */
export const requestHeader = struct('request_header', {
  command: u16(),
  /** Echoed in the reply. */
  tag: u16(),
  /** The handle that `openContext` gave, for commands that have `inContext`; else zero. */
  context: u32(),
});

/** Starts every reply packet. With `error` zero the reply struct follows, else `explanationBytes` of text. */
export const replyHeader = struct('reply_header', {
  command: u16(),
  tag: u16(),
  /** A positive errno. */
  error: u16(),
  /** One line of cause and cure for standard error. Zero where programs probe and expect the failure. */
  explanationBytes: u16(),
});

export interface Command<Request = unknown, Reply = unknown> {
  readonly name: string;
  /** Released codes and layouts never change. */
  readonly code: number;
  readonly sinceVersion: number;
  readonly inContext: boolean;
  readonly request: Struct<Request>;
  readonly reply: Struct<Reply>;
  /** What a successful reply carries as SCM_RIGHTS, in order. */
  readonly descriptors: readonly string[];
}

export type RequestOf<C> = C extends Command<infer Request, unknown> ? Request : never;
export type ReplyOf<C> = C extends Command<unknown, infer Reply> ? Reply : never;

export interface CommandDefinition<Request extends Fields, Reply extends Fields> {
  code: number;
  request: Request;
  reply: Reply;
  inContext?: boolean;
  sinceVersion?: number;
  descriptors?: readonly string[];
}

/** `command("allocPd", …)` gives C `VW_CMD_ALLOC_PD`, `struct vw_alloc_pd_request` and `struct vw_alloc_pd_reply`. */
export function command<Request extends Fields, Reply extends Fields>(
  name: string,
  definition: CommandDefinition<Request, Reply>,
): Command<Values<Request>, Values<Reply>> {
  return {
    name,
    code: definition.code,
    sinceVersion: definition.sinceVersion ?? OLDEST_PROTOCOL_VERSION,
    inContext: definition.inContext ?? false,
    request: struct(`${snakeCase(name)}_request`, definition.request),
    reply: struct(`${snakeCase(name)}_reply`, definition.reply),
    descriptors: definition.descriptors ?? [],
  };
}
