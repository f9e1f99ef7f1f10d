import { expect, it } from 'vitest';
import { Cluster } from '../support/cluster.js';
import { testScope } from '../support/vitest.js';

it('verbway tenant delete sees what the tenant has on another host', async () => {
  const [here, there] = (await Cluster.start(testScope(), 2)).routers;
  await there.api('POST', '/v1/attachments', { endpoint: { tenant: 'far' }, createTenant: true });
  const { status, stderr } = await here.cli(['tenant', 'delete', 'far']).finished();
  expect(stderr).toMatch(/QPS\n10\.78\.0\.2 +1 +1 +0\n.*--force/);
  expect(status).toBe(1);
  expect(await there.api('GET', '/v1/endpoints')).toHaveLength(1);
});
