/** Chooses the endpoint for a process or container, from its network namespace. */
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode } from '../../src/common/errors.js';
import { FOLLOWS_LABEL, INTERFACES_LABEL, interfacesLabelOf } from '../../src/common/interfaces.js';
import type { RestClient } from '../../src/common/rest-client.js';
import type { AttachmentView, Binding, EndpointSpec, EndpointView } from '../../src/common/schemas.js';
import type { Network } from './network.js';

/** An address that has just left another namespace takes a moment to leave its endpoint. */
const HANDOVER_MS = 3000;
const HANDOVER_POLL_MS = 50;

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
  const labels = {
    ...wanted.labels,
    [INTERFACES_LABEL]: interfacesLabelOf(addresses.map(network.interfaceOf)),
    ...(!wanted.addresses && network.source && { [FOLLOWS_LABEL]: 'true' }),
  };
  const required = wanted.addresses ?? addresses.slice(0, 1);
  const isNeighbour = (endpoint: EndpointView): boolean =>
    endpoint.shareKey === network.key &&
    required.every((ip) => endpoint.addresses.includes(ip)) &&
    (wanted.deviceName ?? endpoint.deviceName) === endpoint.deviceName &&
    (wanted.memory ?? endpoint.memory) === endpoint.memory;
  const hasAddress = (endpoint: EndpointView): boolean => endpoint.addresses.some((ip) => addresses.includes(ip));
  for (let deadline = performance.now() + HANDOVER_MS; ; ) {
    try {
      return await attach({ endpoint: { ...wanted, addresses, labels }, shareKey: network.key });
    } catch (error) {
      if (!hasCode(error, 'address-in-use')) throw error;
      const endpoints = await client.listEndpoints(wanted.tenant);
      const neighbour = endpoints.find(isNeighbour);
      if (neighbour) return attach({ endpointId: neighbour.id });
      const mayLetGo = endpoints.some((endpoint) => hasAddress(endpoint) && endpoint.labels[FOLLOWS_LABEL]);
      if (performance.now() > deadline) throw error;
      // With no such endpoint in the list, one may just have let go, which a last try shows.
      if (mayLetGo) await sleep(HANDOVER_POLL_MS);
      else deadline = 0;
    }
  }
}

export function creatingTenant(binding: Binding): Binding {
  return binding.endpoint ? { ...binding, createTenant: true } : binding;
}
