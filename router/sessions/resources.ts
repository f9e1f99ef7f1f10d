/** What REST and metrics may read from, and do to, the clients of this router. */

/** Everything that is counted against a tenant's quota. */
export const RESOURCES = [
  'clients',
  'contexts',
  'pds',
  'qps',
  'cqs',
  'srqs',
  'mrs',
  'mws',
  'ahs',
  'multicastAttachments',
  'cmIds',
  'descriptors',
  'mappings',
  'registeredBytes',
  'sharedBytes',
] as const;
export type Resource = (typeof RESOURCES)[number];
export type Amounts = Record<Resource, number>;

export interface QpSummary {
  qpNum: number;
  endpoint: string;
  tenant: string;
  client: number;
  type: 'RC' | 'UC' | 'UD';
  state: 'RESET' | 'INIT' | 'RTR' | 'RTS' | 'SQD' | 'SQE' | 'ERR';
  /** What its requests take now. */
  path: 'direct' | 'switch' | 'nic';
  /** Present once an RC or UC QP has reached RTR. `address` is the overlay IP that the program named. */
  peer?: { address: string; qpNum: number; endpoint: string; tenant: string };
}

export interface RefusalRecord {
  /** ISO 8601. */
  time: string;
  command: string;
  errno: string;
  /** A short fixed word, such as `quota_exceeded`. */
  reason: string;
  message: string;
  /** How many times in a row it happened. */
  count: number;
}

/** Injected faults of one endpoint. They last until it is removed or the router restarts. */
export interface EndpointFaults {
  portDown: boolean;
  delayMicroseconds: number;
  /** The share of UD datagrams lost, from 0 to 1. */
  datagramLoss: number;
}

export interface RouterControl {
  usage(tenant: string): Amounts;
  /** The tenant's quota with the defaults filled in. */
  limits(tenant: string): Amounts;
  /** Connected processes, of one endpoint or of all. */
  clientCount(endpointId?: string): number;
  qps(endpointId?: string): QpSummary[];
  /** The latest few, newest first. */
  refusals(endpointId: string): RefusalRecord[];
  /** Refusals since the router started, by reason. */
  refusalCounts(tenant: string): Record<string, number>;

  readonly draining: boolean;
  /** While draining, new clients are refused; poll `clientCount` for the rest. */
  setDraining(draining: boolean): void;

  /** False when the endpoint has no such QP. */
  failQp(endpointId: string, qpNum: number): Promise<boolean>;
  faults(endpointId: string): EndpointFaults;
  setFaults(endpointId: string, faults: EndpointFaults): Promise<void>;
}
