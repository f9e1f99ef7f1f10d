/** The addon's calls for the NIC path. Enumerations and flags have the values of <infiniband/verbs.h>. */
import type { ClientRef } from './objects.js';

declare const kind: unique symbol;
/** An object on the host's device. It keeps alive what it was made from, so handles may be released in any order. */
export interface Real<Kind extends string = string> {
  readonly [kind]: Kind;
}
type Made<Kind extends string, Figures = unknown> = Promise<{ handle: Real<Kind> } & Figures>;

export interface NicGid {
  index: number;
  type: number;
  gid: Buffer;
}

export interface NicPort {
  number: number;
  state: number;
  activeMtu: number;
  lid: number;
  maxMessageBytes: number;
  ethernet: boolean;
  gids: NicGid[];
}

export interface NicDescription {
  vendorId: number;
  maxMrSize: number;
  maxQp: number;
  maxQpWr: number;
  maxSge: number;
  maxCqe: number;
  maxMr: number;
  maxPd: number;
  maxSrq: number;
  maxSrqWr: number;
  maxSrqSge: number;
  maxReadAtomic: number;
  ports: NicPort[];
}

export interface NicEvent {
  type: number;
  /** A QP number, an SRQ's tag, a port number, or 0. */
  subject: number;
}

export interface RealRegion {
  /** Whole pages. The descriptors must stay open until the call ends. */
  extents: { fd: number; offset: number; length: number }[];
  /** Where the region starts in its first page. */
  skip: number;
  length: bigint;
  iova: bigint;
  access: number;
}

export interface RealCapacity {
  maxSendWr: number;
  maxRecvWr: number;
  maxSendSge: number;
  maxRecvSge: number;
  maxInlineData: number;
}

export interface RealSending {
  realSendDepth: number;
  /** The device may complete a SEND after the receive of its answer. */
  reorders: boolean;
  maxMessageBytes: number;
}

export interface ConnectionSpec extends RealCapacity, RealSending {
  qpn: number;
  type: number;
  pd: number;
  srq?: number;
}

export interface RealQpSpec extends RealCapacity {
  type: number;
  pd: Real<'pd'>;
  cq: Real<'cq'>;
  srq: Real<'srq'> | undefined;
}

export interface RealAddress {
  global: boolean;
  gid: Uint8Array;
  lid: number;
  port: number;
  gidIndex: number;
  hopLimit: number;
  trafficClass: number;
}

/** Absent fields keep their value. */
export interface RealQpChange {
  state?: number;
  access?: number;
  pathMtu?: number;
  destinationQpn?: number;
  sendPsn?: number;
  receivePsn?: number;
  timeout?: number;
  retryCount?: number;
  rnrRetry?: number;
  minRnrTimer?: number;
  maxReadAtomic?: number;
  maxDestReadAtomic?: number;
  /** Also selects the default partition. */
  port?: number;
  address?: RealAddress;
}

export interface NicCalls {
  // On Node's thread pool. The first call loads the host's libibverbs, or rejects with ELIBACC.
  deviceNames(): Promise<string[]>;
  open(name: string): Made<'device', { eventFd: number }>;
  describe(device: Real<'device'>): Promise<NicDescription>;
  allocatePd(device: Real<'device'>): Made<'pd'>;
  register(pd: Real<'pd'>, region: RealRegion): Made<'mr', { lkey: number; rkey: number }>;
  createCq(device: Real<'device'>, entries: number): Made<'cq'>;
  createSrq(pd: Real<'pd'>, tag: number, size: { maxWr: number; maxSge: number }): Made<'srq'>;
  createQp(spec: RealQpSpec): Made<'qp', { qpn: number }>;
  modifyQp(qp: Real<'qp'>, change: RealQpChange): Promise<void>;
  qpState(qp: Real<'qp'>): Promise<number>;
  /** Detach a QP or an SRQ first, or close its client. */
  release(object: Real): Promise<void>;

  /** Call it when `eventFd` is readable. */
  takeEvents(device: Real<'device'>): NicEvent[];

  // On the client's engine thread, as for `Engine`.
  attachSrq(
    client: ClientRef,
    spec: { id: number; pd: number; maxWr: number; maxSge: number },
    srq: Real<'srq'>,
  ): Promise<void>;
  detachSrq(client: ClientRef, id: number): Promise<void>;
  attachQp(client: ClientRef, spec: ConnectionSpec, qp: Real<'qp'>, cq: Real<'cq'>): Promise<void>;
  detachQp(client: ClientRef, qpn: number): Promise<void>;
  /** After the real QP's move to INIT, RTR or RTS. Until then the engine refuses what that state would allow. */
  setQpState(client: ClientRef, qpn: number, state: number): Promise<void>;
  /** Passes on all that the device has completed. Rejects with EAGAIN while the client has no room for it. */
  drainQp(client: ClientRef, qpn: number): Promise<void>;
  /** Before and after the real QP's move to ERR. The library flushes its requests only after it. */
  beginHalt(client: ClientRef, qpn: number): Promise<void>;
  finishHalt(client: ClientRef, qpn: number): Promise<void>;
  /** After the real QP's move to RESET. */
  resetQp(client: ClientRef, qpn: number, epoch: number): Promise<void>;
}
