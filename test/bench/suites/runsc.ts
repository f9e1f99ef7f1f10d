import { Image } from '../../cdi/image.js';
import { bundleSite } from '../../cdi/sandbox.js';
import { Router } from '../../support/index.js';
import { stream } from '../perftest.js';
import type { Suite } from '../row.js';

export default (async (scope) => {
  const router = await Router.start(scope);
  const image = new Image(scope, ['ib_write_bw']);
  const writes = (runtime: 'runsc' | 'runc') => {
    const site = (address: string) => bundleSite(router, image, { runtime, tenant: runtime, address });
    const probe = stream({ server: site('10.5.0.1'), client: site('10.5.0.2') }, 'ib_write_bw -R').bandwidth;
    return { ...probe, name: `${runtime}: ${probe.name}` };
  };
  return [{ probe: writes('runsc'), baseline: writes('runc') }];
}) satisfies Suite;
