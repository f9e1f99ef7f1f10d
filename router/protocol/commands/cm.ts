/** rdma_cm: codes 64 to 127. Outcomes travel as `cmEvent` records on the socket from `cmOpen`. */
import { bool, bytes, i32, struct, u8, u16, u32, u64, type ValueOf } from '../layout.js';
import { command } from './command.js';

/** The most that any message carries: an accept's. */
export const CM_MAX_PRIVATE_DATA = 196;
/** The library names the ids that it creates; the router names incoming ones, with this bit set. */
export const CM_INCOMING_ID_BIT = 0x8000_0000;

/** The values of rdma_cma.h. */
export const PortSpace = { ipoib: 0x0002, tcp: 0x0106, udp: 0x0111, ib: 0x013f } as const;

/** The values of rdma_cma.h, for the events that come from the router. */
export const CmEventType = {
  addrResolved: 0,
  addrError: 1,
  connectRequest: 4,
  connectResponse: 5,
  unreachable: 7,
  rejected: 8,
  established: 9,
  disconnected: 10,
  deviceRemoval: 11,
  timewaitExit: 15,
} as const;

const id = u32({ min: 1 });
const ownId = u32({ min: 1, max: CM_INCOMING_ID_BIT - 1 });

/** `ip` has the form of a GID: IPv4 is mapped. */
const address = struct('cm_address', { ip: bytes(16), port: u16() });

const route = struct('cm_route', {
  local: address,
  remote: address,
  /** These differ from the addresses for loopback, which travels on the primary GID. */
  localGid: bytes(16),
  remoteGid: bytes(16),
  gidIndex: u32(),
});

/** What one side tells the other, from the sender's point of view. */
const parameters = struct('cm_parameters', {
  qpNum: u32({ max: 0xff_ffff }),
  eceVendor: u32(),
  eceOptions: u32(),
  responderResources: u8(),
  initiatorDepth: u8(),
  flowControl: u8(),
  retryCount: u8({ max: 7 }),
  rnrRetryCount: u8({ max: 7 }),
  srq: bool(),
  /** The active side's holds for both directions. */
  trafficClass: u8(),
  privateDataBytes: u8(),
  privateData: bytes(CM_MAX_PRIVATE_DATA),
});

const binding = struct('cm_binding', {
  local: address,
  portSpace: u16({ oneOf: Object.values(PortSpace) }),
  datagram: bool(),
  reuseAddress: bool(),
  /** An IPv6 wildcard leaves IPv4 alone. */
  familyOnly: bool(),
  /** `local` is a link-local address of the process's network namespace. Such a one reaches only this endpoint. */
  inNamespace: bool(),
  /** Where port 0 is taken from: the namespace's `ip_local_port_range`. */
  firstEphemeral: u16(),
  lastEphemeral: u16(),
});

export const cmEvent = struct('cm_event', {
  id: u32(),
  /** For a connection request, which introduces `id`. */
  listener: u32(),
  type: u32(),
  status: i32(),
  /** The first packet sequence number of both directions. */
  psn: u32(),
  route,
  parameters,
});

export type WireAddress = ValueOf<typeof address>;
export type WireBinding = ValueOf<typeof binding>;
export type WireParameters = ValueOf<typeof parameters>;
export type WireRoute = ValueOf<typeof route>;

/** Comes before the other rdma_cm commands, and ends the ids of an earlier one. `events` is a stream socket. */
export const cmOpen = command('cmOpen', { code: 64, request: {}, reply: {}, descriptors: ['events'] });

/** Creates the id: until it is bound, only the library knows of it. */
export const cmBind = command('cmBind', { code: 65, request: { id: ownId, binding }, reply: { route } });

/** With `bind`, does the work of `cmBind` first. */
export const cmResolve = command('cmResolve', {
  code: 66,
  /** `routedSource` is what the namespace's routing table would send from, or zero. */
  request: { id: ownId, timeoutMs: u32(), remote: address, routedSource: address, bind: bool(), binding },
  /** An address that the router knows is resolved at once, and then no event follows. */
  reply: { resolved: bool(), route },
});

export const cmListen = command('cmListen', { code: 67, request: { id: ownId, backlog: i32() }, reply: {} });

/** The program has seen this listener's incoming ids up to `last`, which no longer count against its backlog. */
export const cmTake = command('cmTake', { code: 68, request: { id: ownId, last: id }, reply: {} });

export const cmConnect = command('cmConnect', { code: 69, request: { id: ownId, parameters }, reply: {} });

export const cmAccept = command('cmAccept', { code: 70, request: { id, parameters }, reply: {} });

export const cmReject = command('cmReject', {
  code: 71,
  request: { id, unsupportedOption: bool(), parameters },
  reply: {},
});

/** The active side's QP is ready, or the passive side's has received data (`rdma_notify`). */
export const cmEstablish = command('cmEstablish', { code: 72, request: { id }, reply: {} });

export const cmDisconnect = command('cmDisconnect', {
  code: 73,
  request: { id },
  /** The id has a DISCONNECTED event, from this command or from its peer's. */
  reply: { disconnected: bool() },
});

/** A listener takes along the incoming ids that the program has not seen. */
export const cmDestroy = command('cmDestroy', { code: 74, request: { id }, reply: {} });

/** The options of a bound id have changed. */
export const cmOptions = command('cmOptions', {
  code: 75,
  request: { id: ownId, reuseAddress: bool(), familyOnly: bool() },
  reply: {},
});

/** After a restart of the router: a new socket, with the events that follow the first `received`. */
export const cmReopen = command('cmReopen', {
  code: 76,
  request: { received: u64() },
  reply: {},
  descriptors: ['events'],
});

export const cmCommands = [
  cmOpen,
  cmBind,
  cmResolve,
  cmListen,
  cmTake,
  cmConnect,
  cmAccept,
  cmReject,
  cmEstablish,
  cmDisconnect,
  cmDestroy,
  cmOptions,
  cmReopen,
];
