import { randomUUID, X509Certificate } from 'node:crypto';
import { Client, type ClientDuplexStream, credentials } from '@grpc/grpc-js';
import type { Logger } from 'pino';
import type { HostRecord } from '../store/store.js';
import type { Identity } from './identity.js';
import { type Envelope, PeerError } from './peers.js';
import { type Batch, CHANNEL_OPTIONS, DELIVER, hostPort, MAX_BODY_BYTES, type Receipt } from './protocol.js';

const MAX_QUEUED_BYTES = 32 * 2 ** 20;
const ENVELOPE_OVERHEAD = 256;
const OPENING_TIMEOUT_MS = 3000;
const MAX_RETRY_MS = 1000;

const sizeOf = ({ body }: Envelope): number => Buffer.byteLength(body) + ENVELOPE_OVERHEAD;

export interface OutboxParts {
  self: HostRecord;
  identity: Identity;
  log: Logger;
  /** Throws unless it is the target's. */
  verify(certificate: X509Certificate): void;
  onDisconnected(): void;
}

/** The messages for one run of another router: kept until it confirms them, and sent again after a reconnection. */
export class Outbox {
  readonly target: HostRecord;
  /** Why the last attempt to connect ended; undefined while connected, and during the first attempt. */
  failure: string | undefined;
  /** Since it was last connected, its host has said that nobody listens: the host is there, and the router is not. */
  wasRefused = false;
  readonly #parts: OutboxParts;
  readonly #session = randomUUID();
  readonly #queue: Envelope[] = [];
  #queuedBytes = 0;
  #firstSequence = 0;
  #written = 0;
  #connection: { client: Client; stream: ClientDuplexStream<Batch, Receipt> } | undefined;
  #flushDue = false;
  #retryMs = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(target: HostRecord, parts: OutboxParts) {
    this.target = target;
    this.#parts = parts;
    this.#connect();
  }

  send(envelope: Envelope): void {
    const size = sizeOf(envelope);
    if (size > MAX_BODY_BYTES) throw new PeerError('refused', `${envelope.method} is over ${MAX_BODY_BYTES} bytes`);
    if (this.#queuedBytes + size > MAX_QUEUED_BYTES) {
      throw new PeerError('unreachable', `too many messages wait for router ${this.target.id}`);
    }
    this.#queue.push(envelope);
    this.#queuedBytes += size;
    if (this.#flushDue) return;
    this.#flushDue = true;
    setImmediate(() => this.#flush());
  }

  close(): void {
    clearTimeout(this.#timer);
    const connection = this.#connection;
    this.#connection = undefined;
    connection?.stream.cancel();
    connection?.client.close();
  }

  /** A new client each time, so that it has the current certificates and no back-off of its own. */
  #connect(): void {
    const { self, identity, verify } = this.#parts;
    const { key, cert } = identity.own;
    // With nothing to go by, its own: an empty list would stand for the system's authorities.
    const ca = identity.authority ?? (this.target.certificate || cert);
    const checkServerIdentity = (_name: string, { raw }: { raw: Buffer }): Error | undefined => {
      try {
        verify(new X509Certificate(raw));
        return undefined;
      } catch (error) {
        return error as Error;
      }
    };
    const client = new Client(
      hostPort(this.target.address ?? '', this.target.peerPort ?? 0),
      credentials.createSsl(Buffer.from(ca), Buffer.from(key), Buffer.from(cert), { checkServerIdentity }),
      {
        ...CHANNEL_OPTIONS,
        'grpc.enable_http_proxy': 0,
        'grpc.enable_retries': 0,
        'grpc.use_local_subchannel_pool': 1,
        'grpc.ssl_target_name_override': 'verbway-router',
      },
    );
    const stream = client.makeBidiStreamRequest(DELIVER.path, DELIVER.requestSerialize, DELIVER.responseDeserialize);
    this.#connection = { client, stream };
    const ifCurrent =
      <Value>(action: (value: Value) => void) =>
      (value: Value): void => {
        if (this.#connection?.stream === stream) action(value);
      };
    stream.on(
      'data',
      ifCurrent((receipt: Receipt) => this.#confirm(receipt)),
    );
    stream.on(
      'error',
      ifCurrent((error: Error) => this.#retry(error.message)),
    );
    stream.on(
      'end',
      ifCurrent(() => this.#retry('it closed the connection')),
    );
    this.#timer = setTimeout(() => this.#retry('it does not answer'), OPENING_TIMEOUT_MS).unref();

    const { id: host, startedAt } = self;
    const opening = { host, startedAt, receiverStartedAt: this.target.startedAt, session: this.#session };
    stream.write({ opening, sequence: this.#firstSequence, envelopes: [] });
    this.#written = 0;
    this.#flush();
  }

  #flush(): void {
    this.#flushDue = false;
    while (this.#connection && this.#written < this.#queue.length) {
      const start = this.#written;
      for (let bytes = 0; bytes < MAX_BODY_BYTES && this.#written < this.#queue.length; this.#written++) {
        bytes += sizeOf(this.#queue[this.#written] as Envelope);
      }
      const envelopes = this.#queue.slice(start, this.#written);
      this.#connection.stream.write({ sequence: this.#firstSequence + start, envelopes });
    }
  }

  #confirm({ nextSequence }: Receipt): void {
    clearTimeout(this.#timer);
    if (this.failure !== undefined) this.#parts.log.info({ host: this.target.id }, 'reached the router');
    this.failure = undefined;
    this.wasRefused = false;
    this.#retryMs = 0;
    const confirmed = this.#queue.splice(0, Math.min(nextSequence - this.#firstSequence, this.#written));
    for (const envelope of confirmed) this.#queuedBytes -= sizeOf(envelope);
    this.#firstSequence += confirmed.length;
    this.#written -= confirmed.length;
  }

  #retry(reason: string): void {
    this.close();
    if (this.failure === undefined)
      this.#parts.log.warn({ host: this.target.id }, `cannot reach the router: ${reason}`);
    this.failure = reason;
    this.wasRefused ||= reason.includes('ECONNREFUSED');
    this.#timer = setTimeout(() => this.#connect(), this.#retryMs).unref();
    this.#retryMs = Math.min(2 * this.#retryMs + 50, MAX_RETRY_MS);
    this.#parts.onDisconnected();
  }
}
