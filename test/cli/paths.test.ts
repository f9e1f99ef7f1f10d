import { expect, it } from 'vitest';
import { eventually, oneHost, pairWith } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

it('REST, the metrics and the CLI show the path of running QPs, which `--direct` changes', async () => {
  const pair = await oneHost(testScope());
  const { router } = pair;
  const verbway = (line: string) => router.cli(line.split(' ')).succeeded();
  const tenant = 'shown';
  const traffic = await Traffic.start(pairWith(pair, { tenant }));
  const { endpointId: id } = await router.api('GET', `/v1/tenants/${tenant}/addresses/${pair.client.address}`);

  for (const [direct, path, other] of [
    ['true', 'direct', 'switch'],
    ['false', 'switch', 'direct'],
    ['none', 'direct', 'switch'],
  ]) {
    await verbway(`tenant set ${tenant} --direct ${direct}`);
    await eventually(async () => expect(await router.metric('verbway_tenant_qps', { tenant, path })).toBe(2), 30_000);
    expect(await router.api('GET', '/metrics')).toContain(`verbway_tenant_qps{tenant="${tenant}",path="${other}"} 0`);
    expect(await router.api('GET', `/v1/endpoints/${id}/qps`)).toMatchObject([{ path }]);
    expect(await verbway(`endpoint qps ${id}`)).toMatch(new RegExp(`RC +RTS +${path} `));
    expect(await verbway('top --interval 50ms')).toMatch(
      new RegExp(`${tenant}/${pair.server.address} +RTS +${path} +1`),
    );
  }
  await traffic.finish();
});
