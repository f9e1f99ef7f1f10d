import { errnoOf } from '../../src/common/errors.js';
import type { Watcher } from '../engine/addon.js';
import type { Parts } from '../parts.js';
import {
  MAX_PACKET_BYTES,
  OLDEST_PROTOCOL_VERSION,
  PROTOCOL_MAGIC,
  PROTOCOL_VERSION,
  requestHeader,
} from '../protocol/commands/command.js';
import { hello } from '../protocol/commands/session.js';
import { Refusal } from '../protocol/refusal.js';
import { type Client, CONNECTION_DESCRIPTORS } from './client.js';
import { Call, decodeRequest, encodeRefusal, encodeReply, malformed, type RequestHeader } from './table.js';

/** The library sends one command at a time. */
export const MAX_QUEUED_COMMANDS = 8;
export const HELLO_TIMEOUT_MS = 10_000;
/** Stands for the tenant, in the scheduler and the log, until an attachment is bound. No tenant has this name. */
export const NO_TENANT = '(pending)';
const UNREAD_POLL_MS = 250;
const EXHAUSTION = ['ENOMEM', 'EMFILE', 'ENFILE', 'ENOSPC', 'ENOBUFS'];

const receiveBuffer = Buffer.alloc(MAX_PACKET_BYTES);

/** What a connection needs from the attachment that it arrived on. */
export interface Entrance {
  /** Undefined while the attachment is pending. */
  identity(): { id: string; tenant: string } | undefined;
  /** Resolves when the attachment is bound or `abandoned` holds; rejects with a refusal after a bounded wait. */
  bound(abandoned: () => boolean): Promise<void>;
  admit(connection: Connection): Client;
  /** The socket has closed; `freed` resolves when all that the client owned has gone. */
  left(connection: Connection, freed: Promise<void>): void;
}

/** One socket from a container: the handshake, then commands, one at a time and in order. */
export class Connection {
  client: Client | undefined;
  private version: number | undefined;
  private readonly queue: Buffer[] = [];
  private busy = false;
  private inProgress: Promise<void> | undefined;
  private closed = false;
  private sentDescriptors = false;
  private readonly watcher: Watcher;
  private readonly helloTimer: NodeJS.Timeout;

  constructor(
    private readonly parts: Parts,
    private readonly socket: number,
    private readonly entrance: Entrance,
  ) {
    this.watcher = parts.addon.watch(socket, () => this.receive());
    const late = (): void => this.close(new Refusal('ETIMEDOUT', 'no_handshake', 'a connection sent no handshake'));
    this.helloTimer = setTimeout(late, HELLO_TIMEOUT_MS).unref();
  }

  close(why?: Refusal): void {
    if (this.closed) return;
    this.closed = true;
    if (why) this.record('connection', why);
    clearTimeout(this.helloTimer);
    this.watcher.close();
    this.closeSocket();
    this.entrance.left(this, this.client?.close(this.inProgress) ?? Promise.resolve());
  }

  private get tenant(): string {
    return this.client?.tenant ?? this.entrance.identity()?.tenant ?? NO_TENANT;
  }

  private get mayHoldDescriptors(): boolean {
    return this.sentDescriptors && this.parts.addon.unreadBytes(this.socket) > 0;
  }

  /** Descriptors that the client leaves unread outlive our end of the socket, so their charge stays until they go. */
  private closeSocket(): void {
    if (!this.mayHoldDescriptors) {
      this.parts.addon.closeClientSocket(this.socket);
      return;
    }
    const { tenant, parts } = this;
    const charge = { descriptors: CONNECTION_DESCRIPTORS };
    parts.quotas.count(tenant, charge);
    const timer = setInterval(() => {
      if (this.mayHoldDescriptors) return;
      clearInterval(timer);
      parts.addon.closeClientSocket(this.socket);
      parts.quotas.give(tenant, charge);
    }, UNREAD_POLL_MS).unref();
  }

  private receive(): void {
    let length = 0;
    try {
      length = this.parts.addon.receive(this.socket, receiveBuffer);
    } catch (error) {
      // Any other failure is one more way to leave.
      if (errnoOf(error) === 'EPERM') this.close(malformed('a packet carries descriptors'));
    }
    if (length < 0) return;
    if (length === 0) {
      this.close();
    } else if (length < requestHeader.size || length > MAX_PACKET_BYTES) {
      this.close(malformed(`a packet has ${length} bytes; the range is ${requestHeader.size} to ${MAX_PACKET_BYTES}`));
    } else if (this.queue.length === MAX_QUEUED_COMMANDS) {
      this.close(new Refusal('ENOBUFS', 'too_many_commands', `more than ${MAX_QUEUED_COMMANDS} commands are waiting`));
    } else {
      this.queue.push(Buffer.from(receiveBuffer.subarray(0, length)));
      this.scheduleNext();
    }
  }

  private scheduleNext(): void {
    if (this.busy || this.closed || this.queue.length === 0) return;
    this.busy = true;
    this.parts.scheduler.submit(this.tenant, () => {
      const packet = this.queue.shift();
      if (!packet || this.closed) return;
      this.inProgress = this.serve(packet).then(() => {
        this.busy = false;
        this.scheduleNext();
      });
    });
  }

  private async serve(packet: Buffer): Promise<void> {
    const header = requestHeader.read(packet, 0, 'header');
    let call: Call | undefined;
    try {
      if (this.version === undefined) {
        this.greet(header, packet);
        return;
      }
      const { command, handler } = this.parts.table.find(header.command, this.version);
      const request = decodeRequest(command, packet);
      if (!command.inContext && header.context !== 0) throw malformed(`${command.name} takes no context`);
      if (command.descriptors.length > 0 && this.mayHoldDescriptors) {
        throw new Refusal('EAGAIN', 'replies_unread', `read the earlier replies before ${command.name}`);
      }
      if (!this.client) {
        await this.entrance.bound(() => this.closed);
        if (this.closed) return;
        this.client = this.entrance.admit(this);
      }
      call = new Call(this.client, command.inContext ? this.client.context(header.context) : undefined);
      this.send(encodeReply(header, command, await handler(request, call)), call.descriptors);
    } catch (error) {
      // A command that its client's departure cut short has nobody to answer.
      if (this.closed) return;
      const name = this.version === undefined ? hello.name : this.parts.table.nameOf(header.command);
      const refusal = this.asRefusal(error, name);
      this.record(name, refusal);
      this.send(encodeRefusal(header, refusal));
      if (this.version === undefined) this.close();
    } finally {
      call?.closeDescriptors();
    }
  }

  private greet(header: RequestHeader, packet: Buffer): void {
    if (header.command !== hello.code) throw new Refusal('EPROTO', 'out_of_order', 'the first command must be hello');
    const { magic, oldestVersion, newestVersion } = decodeRequest(hello, packet);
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
    if (this.entrance.identity()) this.client = this.entrance.admit(this);
    this.version = version;
    clearTimeout(this.helloTimer);
    this.send(encodeReply(header, hello, { version }));
  }

  private send(packet: Buffer, descriptors: readonly number[] = []): void {
    if (this.closed) return;
    this.sentDescriptors ||= descriptors.length > 0;
    try {
      if (this.parts.addon.send(this.socket, packet, descriptors)) return;
      this.close(new Refusal('ENOBUFS', 'replies_unread', 'the client does not read its replies'));
    } catch (error) {
      const code = errnoOf(error);
      const gone = code === 'EPIPE' || code === 'ECONNRESET';
      this.close(gone ? undefined : new Refusal('EIO', 'send_failed', `a reply could not be sent: ${code}`));
    }
  }

  /** The text of an unexpected error may name host paths or addresses, so only the log gets it. */
  private asRefusal(error: unknown, command: string): Refusal {
    if (error instanceof Refusal) return error;
    const code = errnoOf(error) ?? '';
    if (EXHAUSTION.includes(code)) {
      const message = `the router is out of memory or descriptors (${code}); release some objects, or tell the operator`;
      return new Refusal('ENOMEM', 'router_full', message);
    }
    this.parts.log.error({ err: error, tenant: this.tenant, command }, 'a command failed unexpectedly');
    return new Refusal('EIO', 'internal_error', "the router could not do this; the cause is in the router's log");
  }

  private record(command: string, refusal: Refusal): void {
    this.parts.refusals.record({ tenant: this.tenant, endpoint: this.entrance.identity()?.id, command }, refusal);
  }
}
