/** What the verbs objects ask of whatever carries their traffic: ../soft or ../nic. */
import type { Address } from '../engine/addon.js';
import type { QpAttributes, QpCapacity } from '../protocol/commands/verbs.js';
import type { QpTypeName } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint, Target } from '../registry/registry.js';
import type { Client } from '../sessions/client.js';
import type { ArenaExtent } from './arenas.js';
import type { DeviceLimits, DevicePlace } from './limits.js';

/** A data plane's side of one object. */
export interface Placed {
  /** Ends its use by the client. Skipped once the client's port has closed. */
  deactivate(): Promise<void>;
  /** Frees what is left. */
  release(): Promise<void>;
}

/** For an object of which a data plane keeps nothing. */
export const UNPLACED: Placed = { deactivate: async () => {}, release: async () => {} };

/** The same object names the domain in every later call, as a `SharedQueue` does its queue. */
export interface Domain {
  readonly client: Client;
  readonly handle: number;
}

export interface SharedQueue {
  readonly client: Client;
  readonly handle: number;
  readonly pd: Domain;
  readonly maxWr: number;
  readonly maxSge: number;
}

export interface RegionSettings {
  pd: Domain;
  address: bigint;
  length: bigint;
  iova: bigint;
  access: number;
  extents: ArenaExtent[];
}

export interface PlacedRegion extends Placed {
  readonly lkey: number;
  readonly rkey: number;
  /** The keys may change. A refusal leaves the region as it was. */
  replace(next: RegionSettings): Promise<void>;
}

export interface QpSpec {
  readonly client: Client;
  /** Its place on the board. */
  readonly slot: number;
  /** Its number from before a restart, which has been kept for it. */
  readonly qpNum?: number | undefined;
  readonly type: QpTypeName;
  readonly pd: Domain;
  readonly srq: SharedQueue | undefined;
  readonly cap: QpCapacity;
  /** Makes it a leg of this XRC target, to `srq`. */
  readonly targetQpn?: number;
}

export interface QpChange {
  mask: number;
  epoch: number;
  attr: QpAttributes;
}

export const QP_PATHS = ['direct', 'switch', 'nic'] as const;
export type QpPath = (typeof QP_PATHS)[number];

export interface PlacedQp extends Placed {
  readonly qpNum: number;
  /** What its requests take now. Only on `nic` does it reach other hosts without a link. */
  readonly path: QpPath;
  /** Refuses what `connect` would, before the address is looked up. */
  checkConnection(change: QpChange): void;
  connect(change: QpChange, target: Target, address: Address): Promise<void>;
  /** If the change continues an rdma_cm handshake with a peer outside Verbway: that peer, and what replaces `connect`. */
  findOutside?(change: QpChange): { target: Target; connect(): Promise<void> } | undefined;
  /** Any change but a connection or a reset. */
  modify(change: QpChange): Promise<void>;
  reset(epoch: number): Promise<void>;
  /** Looks for a failure that raised no event. */
  check(): Promise<void>;
  /** Moves it to ERR behind the program's back, with IBV_EVENT_QP_FATAL. True if it now needs a `reset`. */
  fail(): boolean;
  /** It has gone to ERR by itself. */
  stop(): void;
}

/** A call that rejects leaves nothing behind. */
export interface DataPlane {
  readonly limits: DeviceLimits;
  readonly place: DevicePlace;
  readonly hasMemoryWindows: boolean;
  readonly portDown: boolean;
  addDomain(domain: Domain): Promise<Placed>;
  /** For `mapped` memory. `key` is its lkey, and its rkey too unless the plane has keys of its own. */
  addRegion(settings: RegionSettings, key: number): Promise<PlacedRegion>;
  addSharedQueue(queue: SharedQueue): Promise<Placed>;
  addQp(spec: QpSpec): Promise<PlacedQp>;
}

/** One for each of the endpoint's devices. */
export type PlanesOf = (endpoint: Endpoint) => readonly DataPlane[];

export function planeAt(planes: readonly DataPlane[], device: number): DataPlane {
  const plane = planes[device];
  if (plane) return plane;
  throw new Refusal('ENODEV', 'bad_handle', `this endpoint has no device ${device}`);
}
