/** What `verbway doctor` says of state that the router keeps but cannot put to use. */
import { fault, warning } from '../../src/common/findings.js';
import type { Finding } from '../../src/common/report-schemas.js';
import type { Registry } from '../registry/registry.js';

export function checkStoredState(registry: Registry): Finding[] {
  const missing = registry.missingTenants().map(({ name, endpoints }) => {
    const fix = `check the store's settings, or run "verbway state restore ${name}" or "verbway state forget ${name}"`;
    return endpoints.length > 0
      ? fault(`tenant ${name}`, `is missing from the store; suspended endpoints: ${endpoints.length}`, fix)
      : warning(`tenant ${name}`, 'is missing from the store', fix);
  });
  const unreachable = [...registry.unreachableEndpoints()].map(([{ id, name }, reason]) =>
    fault(
      `endpoint ${name ?? id}`,
      `cannot be reached: ${reason}`,
      'free the address or mend the store: the router keeps trying',
    ),
  );
  return [...missing, ...unreachable];
}
