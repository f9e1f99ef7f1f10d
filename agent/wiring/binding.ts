/** Chooses the endpoint for a process or container, from its network namespace. */
import { hasCode } from '../../src/common/errors.js';
import { INTERFACES_LABEL } from '../../src/common/interfaces.js';
import { LIMITS } from '../../src/common/limits.js';
import type { RestClient } from '../../src/common/rest-client.js';
import type { AttachmentView, Binding, EndpointSpec } from '../../src/common/schemas.js';
import type { Network } from './network.js';

/**
 * Calls `attach` with a binding for `wanted`, whose addresses default to the namespace's own. If an endpoint of this
 * namespace and tenant already has the address, that one is shared, although its other addresses differ.
 */
export async function bindToNetwork(
  client: RestClient,
  network: Network,
  wanted: EndpointSpec,
  attach: (binding: Binding) => Promise<AttachmentView>,
): Promise<AttachmentView> {
  const addresses = wanted.addresses ?? network.addresses.map(({ ip }) => ip);
  const interfaces = addresses.map(network.interfaceOf).join('/').slice(0, LIMITS.labelLength);
  const labels = { ...wanted.labels, [INTERFACES_LABEL]: interfaces };
  try {
    return await attach({ endpoint: { ...wanted, addresses, labels }, shareKey: network.key });
  } catch (error) {
    if (!hasCode(error, 'address-in-use')) throw error;
    const required = wanted.addresses ?? addresses.slice(0, 1);
    const neighbour = (await client.listEndpoints(wanted.tenant)).find(
      (endpoint) =>
        endpoint.shareKey === network.key &&
        required.every((ip) => endpoint.addresses.includes(ip)) &&
        (wanted.deviceName ?? endpoint.deviceName) === endpoint.deviceName &&
        (wanted.memory ?? endpoint.memory) === endpoint.memory,
    );
    if (!neighbour) throw error;
    return attach({ endpointId: neighbour.id });
  }
}

export function creatingTenant(binding: Binding): Binding {
  return binding.endpoint ? { ...binding, createTenant: true } : binding;
}
