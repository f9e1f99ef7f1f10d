/** The native addon: the only file that loads it. */
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import type { NicCalls } from './nic.js';
import type {
  ClientRef,
  EndpointSettings,
  EngineEvent,
  EngineOptions,
  MemoryWindow,
  MulticastGroup,
  OpenedClient,
  QpChange,
  QpSpec,
  QpStatus,
  Region,
  Route,
  SrqSpec,
  TenantQos,
  ThreadCounters,
} from './objects.js';

export type * from './objects.js';

/** What the addon throws, and rejects with. `errno` is positive. */
export interface NativeError extends Error {
  code: string;
  errno: number;
}

/**
 * The data plane. A tenant is a number from 1 up that the router chooses. Calls for one tenant take
 * effect in the order made, after the work requests that the client has already posted; a promise
 * resolves once its call is in effect. Calls marked "settles" also wait until the library has served
 * all the copies and completions queued before them, or the client is closed.
 */
export interface Engine {
  /** Creates or updates. Optional: an unknown tenant has weight 1 and no limits. */
  setTenant(tenant: number, qos: TenantQos): Promise<void>;
  /** Close its clients and remove its endpoints first. */
  removeTenant(tenant: number): Promise<void>;
  /** Creates, or replaces all settings. `openClient` creates a missing endpoint with defaults. */
  setEndpoint(tenant: number, endpoint: bigint, settings: EndpointSettings): Promise<void>;
  /** Forgets its settings and counters, once its last client has closed. */
  removeEndpoint(tenant: number, endpoint: bigint): Promise<void>;

  /** Makes the rings (`sharedBytesPerClient`) and the doorbell. */
  openClient(tenant: number, endpoint: bigint): Promise<OpenedClient>;
  /** Frees every object of the client at once. */
  closeClient(client: ClientRef): Promise<void>;

  /** Maps a sealed memfd for `Region.extents`. The caller keeps `fd`. */
  mapArena(fd: number, bytes: number): Promise<number>;
  /** The mapping goes once no region uses it. */
  releaseArena(arena: number): void;

  addRegion(client: ClientRef, region: Region): Promise<void>;
  /** Re-registration; the key may stay. Settles. EBUSY while a window is bound to it. */
  replaceRegion(client: ClientRef, oldKey: number, region: Region): Promise<void>;
  addWindow(client: ClientRef, window: MemoryWindow): Promise<void>;
  /** Removes a region or a window, found by the key's upper 24 bits. Settles. EBUSY as above. */
  removeKey(client: ClientRef, key: number): Promise<void>;

  /** Creates or replaces. Datagrams to a route with endpoint 0n are dropped. */
  setAddressHandle(client: ClientRef, id: number, pd: number, route: Route): Promise<void>;
  removeAddressHandle(client: ClientRef, id: number): Promise<void>;

  createSrq(client: ClientRef, srq: SrqSpec): Promise<void>;
  /** Resolves to the limit now armed, so an empty change is a query. */
  modifySrq(client: ClientRef, id: number, change: { maxWr?: number; limit?: number }): Promise<number>;
  /** Settles. */
  destroySrq(client: ClientRef, id: number): Promise<void>;

  createQp(client: ClientRef, qp: QpSpec): Promise<void>;
  /** Settles for RESET and ERR. EINVAL for any other state if the QP has failed meanwhile. */
  modifyQp(client: ClientRef, qpn: number, change: QpChange): Promise<void>;
  queryQp(client: ClientRef, qpn: number): Promise<QpStatus>;
  /** Moves it to ERR with IBV_EVENT_QP_FATAL, without waiting for the client. */
  failQp(client: ClientRef, qpn: number): Promise<void>;
  /** Settles. */
  destroyQp(client: ClientRef, qpn: number): Promise<void>;

  /** Replaces a group's members; with none it is removed. */
  setMulticastGroup(tenant: number, group: MulticastGroup): Promise<void>;
  /** Raises an asynchronous event in the client, such as a port event (object 1). */
  postEvent(client: ClientRef, type: number, object: number): Promise<void>;

  /**
   * Gives a link, which it creates if need be, a connected TCP socket in place of any earlier one.
   * The descriptor is duplicated before this returns.
   */
  connectLink(tenant: number, link: number, fd: number, dialled: boolean, dscp: number): Promise<void>;
  markLink(tenant: number, link: number, dscp: number): Promise<void>;
  closeLink(tenant: number, link: number): Promise<void>;

  readonly nic: NicCalls;

  /** One entry for each engine thread. */
  counters(): Promise<ThreadCounters[]>;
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
export interface Addon {
  readonly sharedBytesPerClient: number;
  createEngine(options: EngineOptions, onEvent: (event: EngineEvent) => void): Engine;

  /** A listening SOCK_SEQPACKET socket. The path may be longer than 108 bytes. */
  listen(path: string): number;
  /** For tests and probes. */
  connect(path: string): number;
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
  /** Sends one message with up to 16 descriptors. False when the socket is full. */
  send(socket: number, message: Uint8Array, fds?: readonly number[]): boolean;
  /** As seen from this process's namespaces; for display only. */
  peerCredentials(socket: number): { pid: number; uid: number; gid: number };
  /** Starts out wanting `readable`. */
  watch(fd: number, onReady: (readable: boolean, writable: boolean) => void): Watcher;

  /** These two are blocking, since the flag travels with a descriptor to the application. */
  socketPair(type: 'stream' | 'seqpacket'): [ours: number, clients: number];
  pipe(): [read: number, write: number];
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
