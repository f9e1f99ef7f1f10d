import { isMapping } from '../../src/common/mapping.js';
import type { TenantSpec } from '../../src/common/schemas.js';
import { mapInSlices } from '../../src/common/slices.js';
import { type SavedState, STATE_FORMAT } from '../../src/common/state-schemas.js';
import type { RegistryOptions } from './model.js';
import type { Registry } from './registry.js';

/** Every tenant as it is stored, valid or not, and this router's lasting endpoints. A missing tenant is given as it was last applied. */
export async function exportState(
  registry: Registry,
  { store, config }: Omit<RegistryOptions, 'log'>,
): Promise<SavedState> {
  const specs = new Map<string, TenantSpec>();
  for (const { name, spec } of registry.tenants.list()) {
    const stored = store.tenants().get(name)?.spec;
    specs.set(name, isMapping(stored) ? stored : spec);
  }
  for (const { name, lastSpec } of registry.missingTenants()) if (lastSpec) specs.set(name, lastSpec);
  const lasting = registry.keptEndpoints().filter(({ endpoint }) => endpoint.persistent);
  return {
    format: STATE_FORMAT,
    host: config.hostId,
    tenants: await mapInSlices([...specs.keys()].sort(), (name) => ({ name, ...specs.get(name) })),
    endpoints: await mapInSlices(lasting, ({ endpoint: { id, name }, spec }) => ({ id, name, ...spec })),
  };
}
