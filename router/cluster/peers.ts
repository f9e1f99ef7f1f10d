import type { Logger } from 'pino';
import type { Static, TSchema } from 'typebox';
import { Compile, type Validator } from 'typebox/compile';
import { messageOf, quote } from '../../src/common/errors.js';

const DEFAULT_TIMEOUT_MS = 5000;

/** A call between routers. Its name is part of the protocol; its schemas may only gain optional fields. */
export interface PeerMethod<Request extends TSchema = TSchema, Reply extends TSchema = TSchema> {
  name: string;
  request: Request;
  /** None for a method that is only ever notified. */
  reply?: Reply | undefined;
}

export function peerMethod<Request extends TSchema, Reply extends TSchema>(
  name: string,
  request: Request,
  reply?: Reply,
): PeerMethod<Request, Reply> {
  return { name, request, reply };
}

export class PeerError extends Error {
  /** After `timeout` and `unreachable` the handler may or may not have run. `refused` means that it threw. */
  readonly reason: 'timeout' | 'unreachable' | 'refused';

  constructor(reason: PeerError['reason'], message: string) {
    super(message);
    this.name = 'PeerError';
    this.reason = reason;
  }
}

export interface Envelope {
  kind: 'REQUEST' | 'NOTICE' | 'REPLY' | 'REFUSAL';
  /** Pairs a reply or refusal with its request. */
  call: number;
  method: string;
  /** JSON, or a refusal's text. */
  body: string;
}

export interface Transport {
  /** Queues an envelope for another host, or throws a `PeerError`. */
  send(host: string, envelope: Envelope): void;
  /** Why the connection to that host is down, if it is. */
  failure(host: string): string | undefined;
}

/** After `hasRestarted` it has none of our messages, but the processes that are still alive have kept their objects. */
type LossListener = (host: string, hasRestarted: boolean) => void;

interface PendingCall {
  host: string;
  settle(outcome: PeerError | string): void;
}

/**
 * Typed calls to any router, this one included. Messages from one router to another, replies among them, arrive
 * in order and once, through reconnections, until the target is lost. Handlers never run inside the sending call.
 */
export class Peers {
  /** This router's host id. */
  readonly self: string;
  readonly #log: Logger;
  readonly #handlers = new Map<string, (body: string, from: string) => unknown>();
  readonly #validators = new WeakMap<TSchema, Validator>();
  readonly #pending = new Map<number, PendingCall>();
  readonly #lossListeners = new Set<LossListener>();
  #transport: Transport | undefined;
  #lastCall = 0;
  #held: [from: string, envelope: Envelope][] | undefined;

  constructor(self: string, log: Logger) {
    this.self = self;
    this.#log = log;
  }

  /** The handler gets only requests that fit the schema. What it throws reaches the caller as `refused`. */
  handle<Request extends TSchema, Reply extends TSchema>(
    method: PeerMethod<Request, Reply>,
    handler: (request: Static<Request>, from: string) => Static<Reply> | Promise<Static<Reply>>,
  ): void {
    if (this.#handlers.has(method.name)) throw new Error(`peer method ${method.name} has two handlers`);
    this.#handlers.set(method.name, (body, from) => handler(this.#parse(method.name, method.request, body), from));
  }

  /** Rejects with a `PeerError`. */
  async request<Request extends TSchema, Reply extends TSchema>(
    host: string,
    method: PeerMethod<Request, Reply>,
    request: Static<Request>,
    timeoutMs = DEFAULT_TIMEOUT_MS,
  ): Promise<Static<Reply>> {
    this.#lastCall = (this.#lastCall + 1) >>> 0;
    const call = this.#lastCall;
    const body = await new Promise<string>((resolve, reject) => {
      this.#send(host, { kind: 'REQUEST', call, method: method.name, body: JSON.stringify(request) });
      const settle = (outcome: PeerError | string): void => {
        clearTimeout(timer);
        this.#pending.delete(call);
        if (outcome instanceof PeerError) reject(outcome);
        else resolve(outcome);
      };
      const late = (): void => {
        const cause = this.#transport?.failure(host);
        settle(
          new PeerError('timeout', `router ${host} did not answer in ${timeoutMs} ms${cause ? `: ${cause}` : ''}`),
        );
      };
      const timer = setTimeout(late, timeoutMs).unref();
      this.#pending.set(call, { host, settle });
    });
    return (method.reply && this.#parse(method.name, method.reply, body)) as Static<Reply>;
  }

  /** Never throws: a notice for a host that is gone is dropped. */
  notify<Request extends TSchema>(host: string, method: PeerMethod<Request>, request: Static<Request>): void {
    this.#post(host, { kind: 'NOTICE', call: 0, method: method.name, body: JSON.stringify(request) });
  }

  /** A router has stopped, restarted, or lost both its lease and its connection to this one. */
  onHostLost(listener: LossListener): () => void {
    this.#lossListeners.add(listener);
    return () => void this.#lossListeners.delete(listener);
  }

  /** Leaves other routers' calls waiting, until the returned function says that this one knows its processes again. */
  hold(): () => void {
    const held: [string, Envelope][] = [];
    this.#held = held;
    return () => {
      this.#held = undefined;
      for (const [from, envelope] of held) this.receive(from, envelope);
    };
  }

  // The rest is for the transport.

  useTransport(transport: Transport | undefined): void {
    this.#transport = transport;
  }

  receive(from: string, envelope: Envelope): void {
    const { kind, call, body } = envelope;
    if (kind === 'REQUEST' || kind === 'NOTICE') {
      if (this.#held) this.#held.push([from, envelope]);
      else void this.#serve(from, envelope);
      return;
    }
    const pending = this.#pending.get(call);
    if (pending?.host === from) pending.settle(kind === 'REPLY' ? body : new PeerError('refused', body));
  }

  hostLost(host: string, hasRestarted = false): void {
    for (const pending of this.#pending.values()) {
      if (pending.host === host) pending.settle(new PeerError('unreachable', `router ${host} has gone`));
    }
    for (const listener of this.#lossListeners) listener(host, hasRestarted);
  }

  async #serve(from: string, { kind, call, method, body }: Envelope): Promise<void> {
    try {
      const handler = this.#handlers.get(method);
      if (!handler) throw new Error(`router ${this.self} does not serve ${quote(method)}`);
      const result = handler(body, from);
      // A plain result is sent at once, so that it keeps its place among what the handler goes on to send.
      const reply = result instanceof Promise ? await result : result;
      if (kind === 'REQUEST') this.#post(from, { kind: 'REPLY', call, method, body: JSON.stringify(reply ?? null) });
    } catch (error) {
      if (kind === 'REQUEST') this.#post(from, { kind: 'REFUSAL', call, method, body: messageOf(error) });
      else this.#log.warn({ from, method }, `dropped a router's notice: ${messageOf(error)}`);
    }
  }

  #parse<Schema extends TSchema>(name: string, schema: Schema, body: string): Static<Schema> {
    let validator = this.#validators.get(schema);
    if (!validator) {
      validator = Compile(schema as TSchema);
      this.#validators.set(schema, validator);
    }
    const value: unknown = JSON.parse(body);
    if (validator.Check(value)) return value as Static<Schema>;
    const [first] = validator.Errors(value);
    throw new PeerError('refused', `malformed ${name}: ${first?.instancePath} ${first?.message}`);
  }

  #send(host: string, envelope: Envelope): void {
    if (host === this.self) queueMicrotask(() => this.receive(host, envelope));
    else if (this.#transport) this.#transport.send(host, envelope);
    else throw new PeerError('unreachable', `this router is in no cluster, so it cannot reach ${host}`);
  }

  #post(host: string, envelope: Envelope): void {
    try {
      this.#send(host, envelope);
    } catch (error) {
      this.#log.debug({ host, method: envelope.method }, messageOf(error));
    }
  }
}
