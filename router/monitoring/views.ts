import { EndpointsView, FailuresView, TrafficView, UsageView } from '../../src/common/report-schemas.js';
import { ClusterView } from './cluster-views.js';
import type { Failures } from './failures.js';
import type { ObservedParts } from './parts.js';
import type { TrafficMeter } from './traffic.js';

/** What any router can show of all of them. */
export interface Views {
  endpoints: ClusterView<typeof EndpointsView>;
  traffic: ClusterView<typeof TrafficView>;
  usage: ClusterView<typeof UsageView>;
  failures: ClusterView<typeof FailuresView>;
}

export function serveViews(parts: ObservedParts, meter: TrafficMeter, failures: Failures): Views {
  const { registry, control } = parts;
  return {
    endpoints: new ClusterView(parts, 'endpoints', EndpointsView, async ({ tenant }) => ({
      endpoints: registry.endpoints(tenant),
    })),
    traffic: new ClusterView(parts, 'traffic', TrafficView, ({ tenant }) => meter.view(tenant)),
    usage: new ClusterView(parts, 'usage', UsageView, async ({ tenant = '' }) => ({
      used: control.usage(tenant),
      limits: control.limits(tenant),
    })),
    failures: new ClusterView(parts, 'failures', FailuresView, (wanted) => failures.view(wanted)),
  };
}
