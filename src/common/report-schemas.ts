/** What the router reports about itself, and the switches that an operator throws while it runs. */
import { type Static, Type } from 'typebox';
import { LIMITS } from './limits.js';
import { EndpointView, Strict } from './schemas.js';

const { Optional } = Type;
const Text = Type.String();
const Amount = Type.Number();
const Amounts = Type.Record(Text, Amount);

/** The data links between a router and one other. */
export const PeerView = Type.Object({
  host: Text,
  /** That of the worst link: `up`, `connecting` or `down`. With none, `idle`. */
  state: Text,
  links: Amount,
  carriers: Type.Array(Text),
  roundTripSeconds: Optional(Amount),
  reconnections: Amount,
  error: Optional(Text),
});
export type PeerView = Static<typeof PeerView>;

/** What came of one router connecting to another's data port. */
export const LinkTrial = Type.Object({
  from: Text,
  to: Text,
  roundTripSeconds: Optional(Amount),
  error: Optional(Text),
});
export type LinkTrial = Static<typeof LinkTrial>;

/** Open to further fields, because routers of different releases exchange it. */
export const StatusView = Type.Object({
  host: Text,
  version: Text,
  backend: Text,
  startedAt: Text,
  draining: Type.Boolean(),
  store: Type.Object({ kind: Text, reachable: Type.Boolean(), detail: Optional(Text) }),
  tenants: Amount,
  endpoints: Amount,
  clients: Amount,
  qps: Amount,
  /** How many certificates it knows to be withdrawn. */
  revocations: Optional(Amount),
  peers: Optional(Type.Array(PeerView)),
});
export type StatusView = Static<typeof StatusView>;

export const HostView = Strict({
  id: Text,
  version: Text,
  address: Optional(Text),
  status: Optional(StatusView),
  /** Between it and the router that was asked: first as links are dialled, then the other way. */
  link: Optional(Type.Array(LinkTrial)),
  /** Why there is no status. */
  error: Optional(Text),
});
export type HostView = Static<typeof HostView>;

export const UsageView = Type.Object({ used: Amounts, limits: Amounts });
export type UsageView = Static<typeof UsageView>;

export const QpView = Type.Object({
  qpNum: Amount,
  endpoint: Text,
  tenant: Text,
  client: Amount,
  type: Text,
  state: Text,
  path: Text,
  peer: Optional(Type.Object({ address: Text, qpNum: Amount, endpoint: Text, tenant: Text })),
});
export type QpView = Static<typeof QpView>;

export const RefusalView = Type.Object({
  time: Text,
  command: Text,
  errno: Text,
  reason: Text,
  message: Text,
  count: Amount,
});
export type RefusalView = Static<typeof RefusalView>;

/** The QPs of an endpoint that failed for one cause, towards one peer. `time` is that of the first. */
export const FailedQps = Type.Object({
  time: Text,
  cause: Text,
  peer: Optional(Text),
  count: Amount,
  qpNums: Type.Array(Amount),
});
export type FailedQps = Static<typeof FailedQps>;

/** What has gone wrong for an endpoint, which may have ended since. */
export const EndpointFailures = Type.Object({
  id: Text,
  name: Optional(Text),
  tenant: Text,
  addresses: Type.Array(Text),
  workload: Optional(Text),
  endedAt: Optional(Text),
  /** Error completions by status. */
  errors: Amounts,
  failedQps: Type.Array(FailedQps),
  refusals: Type.Array(RefusalView),
});
export type EndpointFailures = Static<typeof EndpointFailures>;

export const FailuresView = Type.Object({ endpoints: Type.Array(EndpointFailures) });
export type FailuresView = Static<typeof FailuresView>;

export const EndpointsView = Type.Object({ endpoints: Type.Array(Type.Object(EndpointView.properties)) });
export type EndpointsView = Static<typeof EndpointsView>;

/** One router's part of a view of the cluster. `error` says why it is missing. */
export interface OfHost<View> {
  host: string;
  view?: View;
  error?: string;
}

export const Faults = Strict({
  portDown: Optional(Type.Boolean()),
  delayMicroseconds: Optional(Type.Integer({ minimum: 0, maximum: LIMITS.faultDelayMs * 1000 })),
  datagramLoss: Optional(Type.Number({ minimum: 0, maximum: 1, description: 'The share of UD datagrams lost' })),
});
export type Faults = Static<typeof Faults>;

export const TrafficTotals = Type.Object({
  bytesPosted: Amount,
  operationsPosted: Amount,
  bytesReceived: Amount,
  datagramsDropped: Amount,
  retransmissions: Amount,
  throttledSeconds: Amount,
  /** Error completions by status. */
  errors: Amounts,
});
export type TrafficTotals = Static<typeof TrafficTotals>;

/** Running totals: a rate is the difference between two of these. */
export const TrafficView = Type.Object({
  uptimeSeconds: Amount,
  threads: Type.Array(Type.Object({ busySeconds: Amount, cpuSeconds: Amount })),
  tenants: Type.Array(Type.Object({ name: Text, rateLimit: Optional(Text), qps: Amount, totals: TrafficTotals })),
  endpoints: Type.Array(
    Type.Object({ id: Text, tenant: Text, address: Text, workload: Optional(Text), totals: TrafficTotals }),
  ),
  connections: Type.Array(
    Type.Object({ endpoint: Text, peerTenant: Text, peerAddress: Text, state: Text, path: Text, qps: Amount }),
  ),
});
export type TrafficView = Static<typeof TrafficView>;

/** `atRisk` are the clients that would lose their device at a restart. */
export const DrainView = Strict({ draining: Type.Boolean(), clients: Amount, atRisk: Amount });
export type DrainView = Static<typeof DrainView>;

export const Finding = Strict({
  subject: Text,
  outcome: Type.Enum(['ok', 'warning', 'fault']),
  detail: Text,
  fix: Optional(Text),
});
export type Finding = Static<typeof Finding>;

export const ProblemDocument = Strict({
  type: Text,
  title: Text,
  status: Type.Integer(),
  detail: Text,
  code: Text,
  field: Optional(Text),
});
