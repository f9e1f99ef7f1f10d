/** The addon's calls for links to other hosts. */

declare const native: unique symbol;

/** A TLS handshake on a socket, and afterwards its keys. */
export interface TlsSession {
  readonly [native]: 'TlsSession';
}

/** A `link::StreamMaker` (native/engine/link/stream.h), for a carrier other than TCP. */
export interface StreamMaker {
  readonly [native]: 'StreamMaker';
}

/** A link, as the engine knows it. */
export interface LinkRef {
  readonly tenant: number;
  readonly id: number;
}

export interface LinkConnection {
  /** A connected TCP socket. It is duplicated before the call returns. */
  fd: number;
  dscp: number;
  /** With its handshake done. The link takes it over. */
  tls?: TlsSession | undefined;
  stream?: StreamMaker | undefined;
}

export interface Stripe {
  /** The same at both ends: 1 to 2^31 - 1. */
  id: number;
  /** It runs on this engine thread, modulo their number. */
  thread: number;
  isOutgoing: boolean;
}

export interface LinkCalls {
  readonly threads: number;
  /** Gives a link, which it creates if need be, a connection in place of any earlier one. `path` names the other host. */
  connectLink(link: LinkRef, connection: LinkConnection, path: bigint): Promise<void>;
  /** It goes with the link's present connection. */
  addStripe(link: LinkRef, connection: LinkConnection, stripe: Stripe): Promise<void>;
  markLink(link: LinkRef, dscp: number): Promise<void>;
  /** In seconds, as last measured; 0 before that. */
  linkRoundTrip(link: LinkRef): Promise<number>;
  closeLink(link: LinkRef): Promise<void>;
}

export interface TlsCalls {
  /** `key` has 32 bytes. The client speaks first. */
  startTls(socket: number, key: Uint8Array, isClient: boolean): TlsSession;
  /** Says what the handshake waits for, or throws why it has failed. */
  stepTls(session: TlsSession): 'done' | 'read' | 'write';
}
