// The NIC path with no guest: the router runs in a container of another, and takes that one's device for its NIC.
import { beforeAll, describe, expect, it } from 'vitest';
import { runPerftest, runPingpong } from '../hardware/programs.js';
import { EXCEPTIONS } from '../semantics/exceptions.js';
import { CASES, SemanticsRunner } from '../semantics/runner.js';
import { built, oneHost, ResidentSite, Router, type SitePair, VERBWAY } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

describe('the NIC path on a virtual device', () => {
  const scope = suiteScope();
  let router: Router;
  let pair: SitePair;
  let runner: SemanticsRunner;
  beforeAll(async () => {
    const outer = await oneHost(scope);
    const container = ['env', `VERBWAY_RUN_DIR=${outer.router.runDir}`, ...VERBWAY, 'run', '--'];
    const prefix = [...container, 'env', `LD_PRELOAD=${built('keep-mappings.so')}`];
    const installation = { command: VERBWAY, prefix };
    router = await Router.start(scope, {
      namespace: outer.server.namespace,
      installation,
      args: ['--backend', 'verbs'],
    });
    installation.prefix = [];
    await router.api('PUT', '/v1/tenants/bystander', {});
    const [server, client] = await Promise.all(
      [outer.server, outer.client].map(({ namespace }) => ResidentSite.create(router, namespace, ['bystander'])),
    );
    pair = { server, client };
    runner = new SemanticsRunner(scope, pair);
  });

  for (const name of CASES.filter((name) => !(name in EXCEPTIONS.nic))) {
    it(name.replaceAll('_', ' '), () => runner.run(name), 180_000);
  }

  it('runs stock programs', async () => {
    await runPingpong(pair, 'ibv_srq_pingpong -g 0 -c -e -q 3 -r 20');
    await runPerftest(pair, 'ib_write_bw -R -s 1200000 -n 5');
  });

  it('carries checked traffic in the short window of a latency tenant', async () => {
    await router.api('PUT', '/v1/tenants/default', { qos: { priority: 'latency' } });
    const traffic = await Traffic.start(pair);
    await traffic.advances(20);
    await traffic.finish();
  });

  it('cuts a connection when its tenants stop being peers', async () => {
    await router.api('PUT', '/v1/tenants/other', { peers: ['default'] });
    await router.api('PUT', '/v1/tenants/default', { peers: ['other'] });
    const server = pair.server.with({ tenant: 'other', flags: ['--ip', '10.77.1.1'] });
    const traffic = await Traffic.start({ server, client: pair.client });
    await router.api('PUT', '/v1/tenants/default', {});
    expect(await traffic.failure()).toMatch(/flush|retry counter exceeded/i);
  });
});
