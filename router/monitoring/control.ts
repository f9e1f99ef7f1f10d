import type { FailedQps } from '../../src/common/report-schemas.js';
import type { EndpointFaults } from '../engine/tenants.js';
import type { Endpoint } from '../registry/registry.js';
import type { RefusalRecord } from '../sessions/refusal-log.js';
import type { Amounts } from '../sessions/resources.js';
import type { QpSummary } from '../verbs/queue-pair.js';

/** What REST and metrics may read from, and do to, the clients of this router. */
export interface RouterControl {
  usage(tenant: string): Amounts;
  /** The tenant's quota with the defaults filled in. */
  limits(tenant: string): Amounts;
  /** Connected processes, of one endpoint or of all. */
  clientCount(endpointId?: string): number;
  qps(endpointId?: string): Iterable<QpSummary>;
  /** The latest few, newest first. */
  refusals(endpointId: string): RefusalRecord[];
  failedQps(endpointId: string): FailedQps[];
  /** Refusals since the router started, by reason. */
  refusalCounts(tenant: string): Record<string, number>;

  /** Those that would lose their device at a restart. */
  atRiskCount(): number;
  /** Resolves once the next router is ready to take over; this one then stops. */
  restart(): Promise<void>;
  isDraining(): boolean;
  /** While draining, new clients are refused; poll `clientCount` for the rest. */
  setDraining(draining: boolean): void;

  /** False when the endpoint has no such QP. */
  failQp(endpointId: string, qpNum: number): Promise<boolean>;
  faults(endpointId: string): EndpointFaults;
  setFaults(endpoint: Endpoint, faults: EndpointFaults): Promise<void>;
}
