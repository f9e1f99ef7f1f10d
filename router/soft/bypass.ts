import { rateLimitsOf } from '../../src/common/tenant.js';
import type { EndpointFaults } from '../engine/tenants.js';
import type { Endpoint, Tenant } from '../registry/registry.js';

/** Whether the switch has nothing to enforce for an endpoint's processes. */
export function mayBypassSwitch(tenant: Tenant | undefined, endpoint: Endpoint, faults: EndpointFaults): boolean {
  if (!tenant?.settings.direct || tenant.settings.qos.ingressBytesPerSecond > 0) return false;
  const caps = [tenant.settings.qos, rateLimitsOf(endpoint.qos)];
  return (
    caps.every((cap) => cap.bytesPerSecond === 0 && cap.messagesPerSecond === 0) && !Object.values(faults).some(Boolean)
  );
}
