/** What the router tells the engine about objects, and what the engine reports back.
 * States, types, access flags, statuses and event types have the values of <infiniband/verbs.h>. */

export interface EngineOptions {
  /** Engine threads, 1 to 64. Tenant `n` lives on thread `n % threads`. */
  threads?: number;
  /** One thread pinned to each of these CPUs, which never sleeps. Overrides `threads`. */
  busyPollCpus?: number[];
}

export interface RateLimits {
  /** 0 or absent: unlimited. */
  bytesPerSecond?: number;
  messagesPerSecond?: number;
}

export interface TenantQos extends RateLimits {
  weight?: number;
  latencyPriority?: boolean;
}

export interface EndpointSettings extends RateLimits {
  /** Added to each packet that the endpoint sends. */
  delayMicroseconds?: number;
  /** The share, 0 to 1, of its UD datagrams that is lost. */
  datagramLoss?: number;
  /** While true, nothing is sent or received. */
  portDown?: boolean;
}

/** A process, as the engine knows it. */
export interface ClientRef {
  readonly tenant: number;
  readonly id: number;
}

/** Pass both descriptors to the library, then close them. */
export interface OpenedClient extends ClientRef {
  readonly memoryFd: number;
  readonly doorbellFd: number;
}

/** A piece of a `mapped` region, in an arena from `mapArena`. */
export interface Extent {
  arena: number;
  offset: number;
  length: number;
}

export interface Region {
  /** Both lkey and rkey. The upper 24 bits are unique among a client's regions and windows. */
  key: number;
  /** PD, SRQ and AH ids are unique within a client, across its contexts, and are not 0. */
  pd: number;
  /** Where the bytes are in the client. */
  address: bigint;
  length: bigint;
  /** The address that work requests use for the first byte: 0 for a zero-based region. */
  iova: bigint;
  access: number;
  /** `mapped` only: exactly the region's bytes, in order. */
  extents?: Extent[];
}

export interface MemoryWindow {
  key: number;
  pd: number;
  type: 1 | 2;
}

export interface Route {
  /** The destination's `endpointKey`; ignored for a multicast `destinationGid`. */
  endpoint: bigint;
  /** The link to the destination's host; 0 or absent for this host. */
  link?: number;
  /** 16 bytes each. These and the fields below make the GRH of a datagram. */
  sourceGid?: Uint8Array;
  destinationGid?: Uint8Array;
  flowLabel?: number;
  trafficClass?: number;
  hopLimit?: number;
  serviceLevel?: number;
}

export interface QpSpec {
  /** Unique on this router: 2 to 0xfffffe. */
  qpn: number;
  type: number;
  pd: number;
  srq?: number;
  maxSendWr: number;
  maxRecvWr: number;
  maxSendSge: number;
  maxRecvSge: number;
  maxInlineData: number;
}

/** Absent fields keep their value. The router has already checked the transition. */
export interface QpChange {
  state?: number;
  access?: number;
  qkey?: number;
  route?: Route;
  /** Only the NIC path has packets of this size. */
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
  /** With a move to SQD: raise IBV_EVENT_SQ_DRAINED. */
  notifyDrained?: boolean;
}

export interface QpStatus {
  state: number;
  draining: boolean;
  sendPsn: number;
  receivePsn: number;
  bytesSent: number;
  bytesReceived: number;
}

export interface SrqSpec {
  id: number;
  pd: number;
  maxWr: number;
  maxSge: number;
}

export interface MulticastGroup {
  gid: Uint8Array;
  /** Attached QPs on this host. */
  qpns: number[];
  /** Links to the other hosts that have members. */
  links: number[];
}

export interface EndpointCounters {
  tenant: number;
  endpoint: bigint;
  /** Bytes and number of the operations that it posted, READs included. */
  bytesPosted: number;
  operationsPosted: number;
  bytesReceived: number;
  datagramsDropped: number;
  retransmissions: number;
  throttledSeconds: number;
  /** Error completions, indexed by ibv_wc_status. */
  errors: number[];
}

export interface ThreadCounters {
  /** Time spent on work, and CPU time including spinning. */
  busySeconds: number;
  cpuSeconds: number;
  clients: number;
  qps: number;
  endpoints: EndpointCounters[];
  tenants: { tenant: number; throttledSeconds: number }[];
}

export type EngineEvent =
  /** The engine moved a QP to the error state by itself. */
  | { kind: 'qpError'; client: number; qpn: number; status: number; reason: string }
  /** A corrupt ring, or no memory: the engine no longer serves the client. Close it. */
  | { kind: 'clientFailed'; client: number; reason: string }
  /** A link lost its connection. */
  | { kind: 'linkDown'; link: number; reason: string };
