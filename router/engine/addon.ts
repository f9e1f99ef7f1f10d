/** The native addon: the only file that loads it. */
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import type { Counters, ThreadCounters } from './counters.js';
import type { LinkCalls, TlsCalls } from './links.js';
import type { NicCalls } from './nic.js';
import type {
  Address,
  ClientRef,
  DirectEnd,
  EndpointSettings,
  EngineEvent,
  EngineOptions,
  MulticastGroup,
  OpenedClient,
  Region,
  Route,
  TenantQos,
} from './objects.js';

export type * from './objects.js';

/** What the addon throws, and rejects with. `errno` is positive. */
export interface NativeError extends Error {
  code: string;
  errno: number;
}

/**
 * The data plane. A tenant is a number from 1 up that the router chooses. Calls for one tenant take
 * effect in the order made, after the packets that the client has already written; a promise
 * resolves once its call is in effect.
 */
export interface Engine extends LinkCalls {
  /** Creates or updates. Optional: an unknown tenant has weight 1 and no limits. */
  setTenant(tenant: number, qos: TenantQos): Promise<void>;
  /** Close its clients and remove its endpoints first. */
  removeTenant(tenant: number): Promise<void>;
  /** Creates, or replaces all settings. `openClient` creates a missing endpoint with defaults. */
  setEndpoint(tenant: number, endpoint: bigint, settings: EndpointSettings): Promise<void>;
  /** Forgets its settings and counters, once its last client has closed. Gives those counters. */
  removeEndpoint(tenant: number, endpoint: bigint): Promise<Counters>;

  /** Makes its port (`sharedBytesPerClient`) and the doorbell. */
  openClient(tenant: number, endpoint: bigint, mapped: boolean): Promise<OpenedClient>;
  /** Frees all that the engine holds for the client. Its board has length 0 as soon as this returns. */
  closeClient(client: ClientRef): Promise<void>;

  /** Maps a sealed memfd for `Region.extents`. The caller keeps `fd`. */
  mapArena(fd: number, bytes: number): Promise<number>;
  /** The mapping goes once no region uses it. */
  releaseArena(arena: number): void;

  addRegion(client: ClientRef, region: Region): Promise<void>;
  /** Re-registration; the key may stay. */
  replaceRegion(client: ClientRef, oldKey: number, region: Region): Promise<void>;
  removeRegion(client: ClientRef, key: number): Promise<void>;

  /** Creates or replaces. A QP with no route sends and receives nothing. */
  addRoute(client: ClientRef, route: Route): Promise<void>;
  removeRoute(client: ClientRef, qpn: number): Promise<void>;
  /** Creates or replaces. Datagrams to endpoint 0n are dropped and counted. */
  setAddressHandle(client: ClientRef, id: number, pd: number, address: Address): Promise<void>;
  removeAddressHandle(client: ClientRef, id: number): Promise<void>;
  /** Tells two libraries to use a channel that both have taken. If that cannot be done now, `busy` comes again. */
  goDirect(from: DirectEnd, to: DirectEnd, channel: number, addressHandle: number): Promise<void>;

  /** Replaces those whose datagrams a link may bring; a new link has none. */
  setSenders(
    link: number,
    allowed: { senders: { endpoint: bigint; gid: Uint8Array }[]; multicast: boolean },
  ): Promise<unknown>;
  /** While QPs are awaited after a restart, their peers wait for them and count no retries. */
  awaitQps(tenant: number, endpoint: bigint, qpns: number[], isAwaited: boolean): Promise<void>;
  /** The same for all that lies behind a link, whenever it has no connection within that time. */
  excuseLink(tenant: number, link: number, durationMs: number): Promise<void>;

  /** Replaces a group's members; with none it is removed. */
  setMulticastGroup(tenant: number, group: MulticastGroup): Promise<void>;
  /** From now on the endpoint hears, in any group, only these. */
  setGroupSenders(tenant: number, endpoint: bigint, senders: bigint[]): Promise<void>;
  /** Raises an asynchronous event in the client: a port's event is for the device `srq` - 1, or for all. A QP's errors fail it. */
  postEvent(client: ClientRef, type: number, subject: { qpn?: number; srq?: number }): Promise<void>;
  /** Has the library look at its board. */
  wake(client: ClientRef): Promise<void>;
  /** Does nothing but take its place in the order. */
  catchUp(client: ClientRef): Promise<void>;

  readonly nic: NicCalls;

  /** One entry for each engine thread. */
  counters(): Promise<ThreadCounters[]>;
  /** Has the switch keep copies of the endpoint's packets. */
  startTap(tenant: number, endpoint: bigint, keepsPayload: boolean): Promise<void>;
  /** Those since the last call, as `Tapped` of native/engine/routes/tap.h, and how many found no room. */
  collectTap(tenant: number, endpoint: bigint, ends: boolean): Promise<{ bytes: Buffer; dropped: number }>;
  /** Ends the threads. Later calls reject with ESHUTDOWN. */
  stop(): void;
}

/** Level-triggered interest in a descriptor. Close it before the descriptor. */
export interface Watcher {
  /** With neither, it is paused. A hang-up or an error counts as both. */
  want(readable: boolean, writable: boolean): void;
  close(): void;
}

/** Descriptors are non-blocking and close-on-exec; close those that face no client with `fs.closeSync`. */
export interface Addon extends TlsCalls {
  readonly sharedBytesPerClient: number;
  readonly sharedBytesPerChannel: number;
  createEngine(options: EngineOptions, onEvent: (event: EngineEvent) => void): Engine;

  /** A listening socket, by default SOCK_SEQPACKET. The path may be longer than 108 bytes. */
  listen(path: string, type?: 'stream'): number;
  /** For tests and probes. */
  connect(path: string): number;
  /** Not yet connected. Node makes its own only as it connects. */
  tcpSocket(ipVersion: number): number;
  /** Chooses CUBIC congestion control, where the kernel allows it. Accepted sockets inherit a listener's. */
  preferCubic(socket: number): void;
  /** -1 when nobody is waiting. */
  accept(listener: number): number;
  /**
   * Reads one message and returns its full length, which exceeds the buffer's if it was cut; 0 at
   * the end of the connection; -1 when there is none. Descriptors sent along are added to `fds` if
   * that is given. Otherwise it throws EPERM and leaves the message: dropping a descriptor can block.
   */
  receive(socket: number, into: Uint8Array, fds?: number[]): number;
  /** Closes a listener, or a socket that a client can write to, without waiting for descriptors queued in it. */
  closeClientSocket(socket: number): void;
  /** Closes on another thread our copy of a descriptor that a client holds too. */
  closeElsewhere(socket: number): void;
  /** Sends one message with any descriptors. False when the socket is full. */
  send(socket: number, message: Uint8Array, fds?: readonly number[]): boolean;
  /** As of its `connect`, and as seen from this process's namespaces. */
  peerCredentials(socket: number): { pid: number; uid: number; gid: number };
  /** Its supplementary groups, likewise. */
  peerGroups(socket: number): number[];
  /** Closes a directory to all but its owner, and one user who may pass through it. */
  allowSearch(path: string, uid: number): void;
  /** Starts out wanting `readable`. */
  watch(fd: number, onReady: (readable: boolean, writable: boolean) => void): Watcher;

  /** These two are blocking, since the flag travels with a descriptor to the application. */
  socketPair(type: 'stream' | 'seqpacket'): [ours: number, clients: number];
  /** The one kind of socket on which a client may send descriptors. Close all that it brings with `closeElsewhere`. */
  descriptorInbox(): [ours: number, clients: number];
  /** Whether it is a file of tmpfs or hugetlbfs, open for reading and writing. */
  isMemoryFile(fd: number): boolean;
  pipe(): [read: number, write: number];
  /** Makes a FIFO, and opens it for both reading and writing. */
  namedPipe(path: string): number;
  duplicate(fd: number): number;
  setNonBlocking(fd: number): void;
  /** Takes an exclusive flock without waiting. False if another holds it. */
  lockFile(fd: number): boolean;
  /** Not 0 while the peer has messages of ours to read. */
  unreadBytes(socket: number): number;
  /** A memfd that can neither shrink nor grow. */
  sealedMemory(name: string, bytes: number): number;
}

/** The engine's name for an endpoint, the same on every host. Never 0. */
export function endpointKey(id: string): bigint {
  return createHash('sha256').update(id).digest().readBigUInt64LE() | 1n;
}

let loaded: Addon | undefined;

export function loadAddon(): Addon {
  if (loaded) return loaded;
  // This file runs from router/engine in tests, and from dist/router/engine otherwise.
  const path = ['../..', '../../..']
    .map((root) => fileURLToPath(new URL(`${root}/build/addon/verbway.node`, import.meta.url)))
    .find((candidate) => existsSync(candidate));
  if (!path) throw new Error('The native addon is not built: run `npm run build`');
  loaded = createRequire(import.meta.url)(path) as Addon;
  return loaded;
}
