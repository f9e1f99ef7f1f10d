/** What the router tells the engine about objects, and what the engine reports back.
 * States, types, access flags, statuses and event types have the values of <infiniband/verbs.h>. */

export interface EngineOptions {
  /** Engine threads, 1 to 64. Tenant `n` lives on thread `n % threads`, and its links' stripes on the others. */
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
  leastBytesPerSecond?: number;
  ingressBytesPerSecond?: number;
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

/** The parts of `vw_board` in native/abi/port.h. The library can write anything here at any time. */
export interface BoardMemory {
  readonly generation: Uint32Array;
  readonly channelChanges: Uint32Array;
  readonly channels: Uint32Array;
  readonly spare: BigInt64Array;
  readonly qps: Uint8Array;
}

/** Pass both descriptors to the library, then close them. */
export interface OpenedClient extends ClientRef {
  readonly board: BoardMemory;
  readonly memoryFd: number;
  readonly doorbellFd: number;
}

/** A piece of a `mapped` region, in an arena from `mapArena`. */
export interface Extent {
  arena: number;
  offset: number;
  length: number;
}

/** A `mapped` region. The engine knows no others. */
export interface Region {
  /** The upper 24 bits are unique among a client's regions. */
  key: number;
  /** PD, SRQ and AH ids are unique within a client, across its contexts, and are not 0. */
  pd: number;
  length: bigint;
  /** The address that work requests use for the first byte: 0 for a zero-based region. */
  iova: bigint;
  access: number;
  /** Exactly the region's bytes, in order. */
  extents: Extent[];
  /** In place of extents: the lkey of a region that only a device reaches. */
  deviceKey?: number | undefined;
}

export interface Address {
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
}

export interface Route {
  /** Unique on this router: 2 to 0xfffffe. */
  qpn: number;
  type: number;
  pd: number;
  /** Its place in `BoardMemory.qps`. */
  slot: number;
  /** The library's count of the QP's resets, which its packets carry. */
  epoch: number;
  /** These three: for RC and UC. */
  to: Address | undefined;
  peerQpn: number;
  receivePsn: number;
  /** `vw_leg` of native/abi/xrc.h, for an XRC leg. Its `qpn` is above the range of QPs. */
  leg?: { srq: number; targetQpn: number; access: number; minRnrTimer: number } | undefined;
}

export interface DirectEnd extends ClientRef {
  readonly qpn: number;
  /** The channel's place in `BoardMemory.channels`. */
  readonly slot: number;
}

export interface MulticastGroup {
  gid: Uint8Array;
  /** Attached QPs on this host. */
  qpns: number[];
  /** Links to the other hosts that have members. */
  links: number[];
}

export type EngineEvent =
  /** A QP has gone to the error state by itself. */
  | { kind: 'qpError'; client: number; qpn: number; reason: string }
  /** Two `staged` processes of one tenant exchange traffic. `addressHandle` is 0 unless the QPs are UD. */
  | { kind: 'busy'; client: number; qpn: number; peerQpn: number; addressHandle: number }
  /** A corrupt ring, or no memory: the engine no longer serves the client. Close it. */
  | { kind: 'clientFailed'; client: number; reason: string }
  /** A link sends enough to be worth stripes. */
  | { kind: 'linkBusy'; link: number }
  /** A link lost its connection. */
  | { kind: 'linkDown'; link: number; reason: string };
