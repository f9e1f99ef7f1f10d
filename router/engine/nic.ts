/** The addon's calls for the NIC path. Enumerations and flags have the values of <infiniband/verbs.h>. */
import type { KernelCm } from './kernel-cm.js';
import type { StreamMaker } from './links.js';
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
  width: number;
  speed: number;
  ethernet: boolean;
  needsGrh: boolean;
  gids: NicGid[];
  partitions: number[];
}

export interface NicDescription {
  vendorId: number;
  partId: number;
  firmware: string;
  sysfsPath: string;
  hasAtomics: boolean;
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

export const DeviceEvent = {
  CQ_ERR: 0,
  QP_FATAL: 1,
  QP_REQ_ERR: 2,
  QP_ACCESS_ERR: 3,
  COMM_EST: 4,
  DEVICE_FATAL: 8,
  LID_CHANGE: 11,
  PKEY_CHANGE: 12,
  SRQ_ERR: 14,
  LAST_WQE_REACHED: 16,
  GID_CHANGE: 18,
} as const;

export interface NicEvent {
  type: number;
  /** A QP number, an SRQ's or a CQ's tag, a port number, or 0. */
  subject: number;
}

export interface RealRegion {
  /** Whole pages. The descriptors must stay open until the call ends. */
  extents: { fd: number; offset: number; length: number }[];
  /** Where the program has it. */
  address: bigint;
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
  hasAtomics: boolean;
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
  serviceLevel: number;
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
  port?: number;
  partitionIndex?: number;
  address?: RealAddress;
}

/** What a handshake of the kernel's rdma_cm says of a QP. */
export type OutsidePath = Required<
  Pick<RealQpChange, 'address' | 'destinationQpn' | 'pathMtu' | 'receivePsn' | 'sendPsn' | 'partitionIndex'>
>;

export interface RealRange {
  address: bigint;
  length: number;
  lkey: number;
}

export interface RealRequest extends RealRange {
  opcode: number;
  remoteAddress: bigint;
  rkey: number;
  immediate: number;
  compareAdd: bigint;
  swap: bigint;
}

export interface RealCompletion {
  status: number;
  vendorError: number;
  length: number;
  immediate: number;
}

/** `link::RdmaChannel` of native/engine/link/rdma_stream.h. */
export interface LinkChannel {
  qp: Real<'qp'>;
  cq: Real<'cq'>;
  fd: number;
  lkey: number;
  peerRkey: number;
  maxInlineData: number;
}

export interface NicCalls {
  // On threads of their own. The first call loads the host's libibverbs, or rejects with ELIBACC.
  deviceNames(): Promise<string[]>;
  open(name: string): Made<'device', { eventFd: number }>;
  describe(device: Real<'device'>): Promise<NicDescription>;
  allocatePd(device: Real<'device'>): Made<'pd'>;
  register(pd: Real<'pd'>, region: RealRegion): Made<'mr', { lkey: number; rkey: number }>;
  createCq(device: Real<'device'>, tag: number, entries: number): Made<'cq'>;
  createSrq(pd: Real<'pd'>, tag: number, size: { maxWr: number; maxSge: number }): Made<'srq'>;
  createQp(spec: RealQpSpec): Made<'qp', { qpn: number }>;
  modifyQp(qp: Real<'qp'>, change: RealQpChange): Promise<void>;
  qpState(qp: Real<'qp'>): Promise<number>;
  /** Detach a QP or an SRQ first, or close its client. */
  release(object: Real): Promise<void>;

  /** Call it when `eventFd` is readable. */
  takeEvents(device: Real<'device'>): NicEvent[];

  // For the router's own QPs. Every request is signalled.
  postSend(qp: Real<'qp'>, request: RealRequest): void;
  postReceives(qp: Real<'qp'>, range: RealRange, count: number): void;
  poll(cq: Real<'cq'>): RealCompletion | undefined;
  addressOf(bytes: Uint8Array): bigint;
  /** What a link's QP needs. */
  readonly linkShape: { bytes: number; sends: number; receives: number };
  linkStream(channel: LinkChannel): StreamMaker;

  /** Loads the host's librdmacm, or throws ELIBACC. */
  openKernelCm(): KernelCm<OutsidePath>;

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
