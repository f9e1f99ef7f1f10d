import { errnoOf } from '../../src/common/errors.js';
import type { Addon, Watcher } from '../engine/addon.js';
import {
  MAX_PACKET_BYTES,
  MAX_QUEUED_COMMANDS,
  OLDEST_PROTOCOL_VERSION,
  POSTED_TAG,
  PROTOCOL_MAGIC,
  PROTOCOL_VERSION,
  type RequestOf,
  requestHeader,
} from '../protocol/commands/command.js';
import { hello, helloAgain } from '../protocol/commands/session.js';
import { Refusal } from '../protocol/refusal.js';
import { type Client, CONNECTION_DESCRIPTORS } from './client.js';
import { CommandQueue } from './command-queue.js';
import { LastReply } from './last-reply.js';
import type { RefusalLog, RefusalSource } from './refusal-log.js';
import type { FairScheduler } from './scheduler.js';
import {
  Call,
  type CommandTable,
  decodeRequest,
  encodeRefusal,
  encodeReply,
  malformed,
  type RequestHeader,
} from './table.js';

export const HELLO_TIMEOUT_MS = 10_000;
/** Stands for the tenant, in the scheduler and the log, until an attachment is bound. No tenant has this name. */
export const NO_TENANT = '(pending)';
const UNREAD_POLL_MS = 250;

const receiveBuffer = Buffer.alloc(MAX_PACKET_BYTES);

/** What serves the commands of every connection. */
export interface Dispatch {
  readonly table: CommandTable;
  readonly scheduler: FairScheduler;
  readonly refusals: RefusalLog;
}

/** What a connection needs from the attachment that it arrived on. */
export interface Entrance {
  /** Undefined while the attachment is pending. */
  identity(): { id: string; tenant: string } | undefined;
  /** Resolves when the attachment is bound or `abandoned` holds; rejects with a refusal after a bounded wait. */
  bound(abandoned: () => boolean): Promise<void>;
  admit(connection: Connection): Client;
  readmit(connection: Connection, token: Buffer): Client;
  /** The socket has closed, perhaps during `lastCommand`. */
  left(connection: Connection, lastCommand: Promise<void> | undefined): void;
}

function decodeGreeting(header: RequestHeader, packet: Buffer): RequestOf<typeof hello> & { token?: Buffer } {
  if (header.command === hello.code) return decodeRequest(hello, packet);
  if (header.command !== helloAgain.code)
    throw new Refusal('EPROTO', 'out_of_order', 'the first command must be hello');
  const { magic, version, token } = decodeRequest(helloAgain, packet);
  return { magic, oldestVersion: version, newestVersion: version, token };
}

/** One socket from a container: the handshake, then commands, one at a time and in order. */
export class Connection {
  client: Client | undefined;
  #version: number | undefined;
  readonly #queue = new CommandQueue(
    (job) => this.#dispatch.scheduler.submit(this.#tenant, job),
    (packet) => this.#serve(packet),
  );
  #closed = false;
  readonly #lastReply = new LastReply();
  #sentDescriptors = false;
  readonly #watcher: Watcher;
  readonly #helloTimer: NodeJS.Timeout;
  readonly #addon: Addon;
  readonly #socket: number;
  readonly #dispatch: Dispatch;
  readonly #entrance: Entrance;

  constructor(addon: Addon, socket: number, dispatch: Dispatch, entrance: Entrance) {
    this.#addon = addon;
    this.#socket = socket;
    this.#dispatch = dispatch;
    this.#entrance = entrance;
    this.#watcher = addon.watch(socket, () => {
      while (this.#receive());
    });
    const late = (): void => this.close(new Refusal('ETIMEDOUT', 'no_handshake', 'a connection sent no handshake'));
    this.#helloTimer = setTimeout(late, HELLO_TIMEOUT_MS).unref();
  }

  close(why?: Refusal): void {
    if (this.#closed) return;
    this.#closed = true;
    if (why) this.#dispatch.refusals.record(this.#source('connection'), why);
    clearTimeout(this.#helloTimer);
    this.#watcher.close();
    this.#closeSocket();
    this.#entrance.left(this, this.#queue.stop());
  }

  get #tenant(): string {
    return this.client?.tenant ?? this.#entrance.identity()?.tenant ?? NO_TENANT;
  }

  get #mayHoldDescriptors(): boolean {
    return this.#sentDescriptors && this.#addon.unreadBytes(this.#socket) > 0;
  }

  /** Descriptors that the client leaves unread outlive our end of the socket, so their charge stays until they go. */
  #closeSocket(): void {
    if (!this.client || !this.#mayHoldDescriptors) {
      this.#addon.closeClientSocket(this.#socket);
      return;
    }
    const { account } = this.client;
    const charge = { descriptors: CONNECTION_DESCRIPTORS };
    account.count(charge);
    const timer = setInterval(() => {
      if (this.#mayHoldDescriptors) return;
      clearInterval(timer);
      this.#addon.closeClientSocket(this.#socket);
      account.give(charge);
    }, UNREAD_POLL_MS).unref();
  }

  /** Returns whether it took a posted command, which more may follow. */
  #receive(): boolean {
    let length = 0;
    try {
      length = this.#addon.receive(this.#socket, receiveBuffer);
    } catch (error) {
      // Any other failure is one more way to leave.
      if (errnoOf(error) === 'EPERM') this.close(malformed('a packet carries descriptors'));
    }
    if (length < 0) return false;
    if (length === 0) {
      this.#closeAfterPosted();
    } else if (length < requestHeader.size || length > MAX_PACKET_BYTES) {
      this.close(malformed(`a packet has ${length} bytes; the range is ${requestHeader.size} to ${MAX_PACKET_BYTES}`));
    } else if (this.#queue.isFull) {
      this.close(new Refusal('ENOBUFS', 'too_many_commands', `more than ${MAX_QUEUED_COMMANDS} commands are waiting`));
    } else {
      const isPosted = requestHeader.read(receiveBuffer, 0, 'header').tag === POSTED_TAG;
      this.#queue.push(Buffer.from(receiveBuffer.subarray(0, length)), isPosted ? this.client?.tenant : undefined);
      return isPosted;
    }
    return false;
  }

  #closeAfterPosted(): void {
    const { posted } = this.#queue;
    if (posted) {
      this.#watcher.close();
      void posted.then(() => this.close());
    } else {
      this.close();
    }
  }

  /** `firstRefusal` marks a second try, and is its answer if it fails: the first may have used up a backing. */
  async #serve(packet: Buffer, firstRefusal?: Refusal): Promise<void> {
    const header = requestHeader.read(packet, 0, 'header');
    const isPosted = header.tag === POSTED_TAG;
    let call: Call | undefined;
    try {
      if (this.#version === undefined) {
        this.#greet(header, packet);
        return;
      }
      const { command, handler } = this.#dispatch.table.find(header.command, this.#version);
      const request = decodeRequest(command, packet);
      if (!command.inContext && header.context !== 0) throw malformed(`${command.name} takes no context`);
      if (command.descriptors.length > 0 && this.#mayHoldDescriptors) {
        throw new Refusal('EAGAIN', 'replies_unread', `read the earlier replies before ${command.name}`);
      }
      if (!this.client) {
        await this.#entrance.bound(() => this.#closed);
        if (this.#closed) return;
        this.client = this.#entrance.admit(this);
      }
      const repeated = isPosted || this.client.isReturning ? undefined : this.#lastReply.repeat(packet);
      if (repeated) return this.#send(repeated);
      call = new Call(this.client, command.inContext ? this.client.context(header.context) : undefined);
      const reply = await handler(request, call);
      if (isPosted) return;
      const encoded = encodeReply(header, command, reply);
      if (call.isLasting) this.#lastReply.save(this.client.record, packet, encoded);
      this.#send(encoded, call.descriptors);
    } catch (error) {
      // A command that its client's departure cut short has nobody to answer.
      if (this.#closed) return;
      // Another process may have destroyed something before this command was sent.
      const isOverQuota = error instanceof Refusal && error.reason === 'quota_exceeded';
      if (isOverQuota && this.#version !== undefined && !isPosted && !firstRefusal) {
        await CommandQueue.postedBy(this.#tenant);
        return this.#closed ? undefined : await this.#serve(packet, error);
      }
      const name = this.#version === undefined ? hello.name : this.#dispatch.table.nameOf(header.command);
      const refusal = this.#dispatch.refusals.recordError(this.#source(name), firstRefusal ?? error);
      if (!isPosted) this.#send(encodeRefusal(header, refusal));
      if (this.#version === undefined) this.close();
    } finally {
      call?.closeDescriptors();
    }
  }

  #greet(header: RequestHeader, packet: Buffer): void {
    const { magic, oldestVersion, newestVersion, token } = decodeGreeting(header, packet);
    if (magic !== PROTOCOL_MAGIC) throw new Refusal('EPROTO', 'malformed_command', 'this is not a Verbway handshake');
    const version = Math.min(newestVersion, PROTOCOL_VERSION);
    if (version < Math.max(oldestVersion, OLDEST_PROTOCOL_VERSION)) {
      const cure =
        newestVersion < OLDEST_PROTOCOL_VERSION
          ? 'restart the program, or its container, to load the new library'
          : 'upgrade the router';
      const message =
        `the library speaks protocol versions ${oldestVersion} to ${newestVersion} and the router ` +
        `${OLDEST_PROTOCOL_VERSION} to ${PROTOCOL_VERSION}; ${cure}`;
      throw new Refusal('EPROTONOSUPPORT', 'version_mismatch', message);
    }
    if (token) {
      this.client = this.#entrance.readmit(this, token);
      this.#lastReply.restore(this.client.record);
    } else if (this.#entrance.identity()) {
      this.client = this.#entrance.admit(this);
    }
    this.#version = version;
    clearTimeout(this.#helloTimer);
    this.#send(encodeReply(header, hello, { version }));
  }

  #send(packet: Buffer, descriptors: readonly number[] = []): void {
    if (this.#closed) return;
    this.client?.record?.flush();
    this.#sentDescriptors ||= descriptors.length > 0;
    try {
      if (this.#addon.send(this.#socket, packet, descriptors)) return;
      this.close(new Refusal('ENOBUFS', 'replies_unread', 'the client does not read its replies'));
    } catch (error) {
      const code = errnoOf(error);
      const gone = code === 'EPIPE' || code === 'ECONNRESET';
      this.close(gone ? undefined : new Refusal('EIO', 'send_failed', `a reply could not be sent: ${code}`));
    }
  }

  #source(command: string): RefusalSource {
    return { tenant: this.#tenant, endpoint: this.#entrance.identity()?.id, command };
  }
}
