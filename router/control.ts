import type { Engine } from './engine/addon.js';
import type { EngineTenants } from './engine/tenants.js';
import type { RouterControl } from './monitoring/control.js';
import type { Endpoint } from './registry/registry.js';
import type { Clients } from './sessions/clients.js';
import type { Quotas } from './sessions/quotas.js';
import type { RefusalLog } from './sessions/refusal-log.js';
import type { QpTable } from './verbs/qp-table.js';

/** The operator's view of the clients. */
export function controlClients(
  clients: Clients,
  quotas: Quotas,
  refusals: RefusalLog,
): Omit<RouterControl, keyof TrafficControl | 'restart'> {
  return {
    usage: (tenant) => quotas.usage(tenant),
    limits: (tenant) => ({ ...quotas.limits(tenant) }),
    clientCount: (endpointId) => (endpointId === undefined ? clients.all() : clients.of(endpointId)).length,
    refusals: (endpointId) => refusals.recent(endpointId),
    failedQps: (endpointId) => refusals.failedQps(endpointId),
    refusalCounts: (tenant) => refusals.counts(tenant),
    atRiskCount: () => clients.all().filter(({ record }) => !record).length,
    isDraining: () => clients.draining,
    setDraining: (draining) => {
      clients.draining = draining;
    },
  };
}

type TrafficControl = Pick<RouterControl, 'qps' | 'failQp' | 'faults' | 'setFaults'>;

/** The operator's view of the QPs, and fault injection. */
export function controlTraffic(
  qps: QpTable,
  tenants: EngineTenants,
  engine: Pick<Engine, 'counters'>,
  onFaults: (endpoint: Endpoint) => void,
): TrafficControl {
  // Each engine thread answers in order, so a fault applies to whatever a program posts after this.
  const engineCaughtUp = (): Promise<unknown> => engine.counters();
  return {
    qps: (endpointId) => qps.summaries(endpointId),
    async failQp(endpointId, qpNum) {
      const qp = qps.find(endpointId, qpNum);
      if (qp) qps.failOnPurpose(qp);
      await engineCaughtUp();
      return qp !== undefined;
    },
    faults: (endpointId) => tenants.faultsOf(endpointId),
    async setFaults(endpoint, faults) {
      tenants.setFaults(endpoint, faults);
      onFaults(endpoint);
      await engineCaughtUp();
    },
  };
}
