import type { cmEvent } from '../protocol/commands/cm.js';
import type { ValueOf } from '../protocol/layout.js';
import type { Endpoint } from '../registry/registry.js';
import type { Backlog } from './backlog.js';
import type { Notice, Parameters, Side } from './messages.js';
import type { Binding } from './ports.js';
import type { State } from './states.js';

export type CmEvent = ValueOf<typeof cmEvent>;

export interface Address {
  readonly ip: string;
  readonly port: number;
}

/** One process's use of rdma_cm. */
export interface Session {
  readonly endpoint: Endpoint;
  /** The ids that its program can name, by handle. */
  readonly ids: Map<number, Id>;
  lastIncomingHandle: number;
  report(event: CmEvent): void;
  /** An id has changed, or is destroyed. */
  changed?(id: Id): void;
}

export interface Peer extends Address {
  readonly host: string;
  readonly tenant: string;
  readonly endpointId: string;
}

export interface Id {
  readonly session: Session;
  readonly side: Side;
  readonly datagram: boolean;
  readonly releaseQuota: () => void;
  /** Zero while an incoming id is held. */
  handle: number;
  state: State;
  local: Address;
  /** An incoming id has none: as in the kernel, only its listener holds the port. */
  binding?: Binding;
  peer?: Peer;
  /** Its name between the routers. */
  connection?: string;
  psn: number;
  /** The QP that its program named when it connected or accepted. */
  qpNum?: number;
  /** Its latest message, which a router that restarts may lose. */
  sent?: Notice;
  timer?: NodeJS.Timeout | undefined;
  /** Of a listener. */
  backlog?: Backlog<Id>;
  /** Of an incoming id, until the program has seen it. */
  origin?: { listener: Id; parameters: Parameters | undefined } | undefined;
}

/** What comes with an input, for the message or event that it leads to. */
export interface Details {
  parameters?: Parameters | undefined;
  reason?: number | undefined;
  /** A positive errno. */
  error?: number;
}
