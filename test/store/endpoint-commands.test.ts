import { beforeAll, expect, it } from 'vitest';
import { Router } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';

const scope = suiteScope();
let router: Router;
beforeAll(async () => {
  router = await Router.start(scope);
  await router.api('PUT', '/v1/tenants/a', {});
});

it("changes or clears one of an endpoint's limits, and keeps the other", async () => {
  await router.api('PUT', '/v1/endpoints/capped', { tenant: 'a', qos: { rateLimit: '1Gbps', messageRate: 5 } });
  const path = '/v1/endpoints/capped/qos';
  expect(await router.api('PATCH', path, { messageRate: 6 })).toEqual({ rateLimit: '1Gbps', messageRate: 6 });
  expect((await router.request('PATCH', path, { messageRate: 7 }, { 'if-match': 'stale' })).status).toBe(412);
  await router.cli(['endpoint', 'set', 'capped', '--rate-limit', 'none']).succeeded();
  expect(await router.api('GET', path)).toEqual({ messageRate: 6 });
});

it('deletes an endpoint that is in use only with --force', async () => {
  await router.api('PUT', '/v1/endpoints/used', { tenant: 'a' });
  await router.api('POST', '/v1/attachments', { endpointId: 'used' });
  const refused = await router.cli(['endpoint', 'delete', 'used']).finished();
  expect(refused).toMatchObject({ status: 1, stderr: expect.stringMatching(/containers: 1.*--force/s) });
  expect(await router.api('GET', '/v1/attachments')).toHaveLength(1);
  await router.cli(['endpoint', 'delete', 'used', '--force']).succeeded();
  expect((await router.request('GET', '/v1/endpoints/used')).status).toBe(404);
});
