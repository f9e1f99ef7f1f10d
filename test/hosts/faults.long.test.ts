import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, pairWith, type Router, Site, twoHosts } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';

/** QP timeouts: eight tries of 17 s outlast any outage here, and eight of 67 ms soon run out. */
const PATIENT = 22;
const HASTY = 14;
/** Hours, so that a recovery that relies on the timeout fails its test. */
const LONGEST = 31;
const RETRY_EXCEEDED = 'transport retry counter exceeded';

describe.runIf(needs('userns', 'etcd', 'nft'))('two hosts, under checksummed traffic', () => {
  const scope = suiteScope();
  let hosts: Awaited<ReturnType<typeof twoHosts>>;
  beforeAll(async () => {
    hosts = await twoHosts(scope, { args: ['--restart-timeout', '1'] });
  });

  /** A tenant for each test, so that it has links and addresses of its own. */
  async function start(tenant: string, timeout: number) {
    const traffic = await Traffic.start(pairWith(hosts, { tenant }), { timeout });
    testScope().defer(() => Promise.all([traffic.requester.stop('SIGKILL'), traffic.responder.stop('SIGKILL')]));
    return traffic;
  }

  const breaks = (tenant: string) =>
    hosts.routers[0].log.split('\n').filter((line) => line.includes(tenant) && line.includes('a link is down')).length;

  /** Adds rules for what reaches a host, and gives the function that removes them. */
  async function filter({ namespace }: Router, ...rules: string[]) {
    const chain = 'add table inet test; add chain inet test in { type filter hook input priority 0; }';
    await namespace.run(['nft', [chain, ...rules.map((rule) => `add rule inet test in ${rule}`)].join('; ')]);
    const remove = () => namespace.start(['nft', 'delete table inet test']).finished();
    testScope().defer(remove);
    return remove;
  }

  it('loses and repeats nothing while connections are reset again and again', async () => {
    const traffic = await start('reset', LONGEST);
    const stop = await filter(hosts.routers[1], 'tcp dport 7472 numgen inc mod 397 == 396 reject with tcp reset');
    await eventually(() => breaks('reset') >= 10, 60_000);
    await stop();
    await traffic.advances(20);
    expect(await traffic.finish()).toBeGreaterThan(20);
  });

  it('outlasts a cut within the retry time, and reports retry-exceeded past it', async () => {
    const patient = await start('patient', PATIENT);
    const hasty = await start('hasty', HASTY);
    const heal = await hosts.cluster.cut(1);
    try {
      expect(await hasty.failure()).toBe(RETRY_EXCEEDED);
      await eventually(() => breaks('patient') > 0);
    } finally {
      await heal();
    }
    await patient.advances(20);
    expect(await patient.finish()).toBeGreaterThan(20);
  });

  it("marks a tenant's packets with its DSCP, from the moment that it is set", async () => {
    const traffic = await start('marked', PATIENT);
    const [near, far] = hosts.routers;
    await filter(near, 'tcp sport 7472 ip dscp 26 counter');
    const marked = async () => Number((await near.namespace.run(['nft', 'list ruleset'])).match(/packets (\d+)/)?.[1]);
    await traffic.advances();
    expect(await marked()).toBe(0);
    await far.api('PUT', '/v1/tenants/marked/qos', { dscp: 26 });
    await eventually(async () => (await marked()) > 0);
    await traffic.finish();
  });

  it('refuses an address that is in use, follows one that moves, and keeps old QPs from its new owner', async () => {
    const [near, far] = hosts.routers;
    const old = await start('moving', HASTY);
    const claim = { tenant: 'moving', addresses: [hosts.server.address] };
    const conflict = await far.request('POST', '/v1/endpoints', claim);
    expect(conflict).toMatchObject({ status: 409, body: { code: 'address-in-use' } });
    expect(conflict.body.detail).toMatch(/10.77.0.1 is already used in tenant moving, by endpoint .* on 10.78.0.1/);

    // The old requester sleeps through the move, so that it sends again only when the new owner is there.
    old.requester.signalGroup('SIGSTOP');
    await old.responder.stop('SIGKILL');
    const lookUp = (router: Router) => router.request('GET', `/v1/tenants/moving/addresses/${hosts.server.address}`);
    await eventually(async () => (await lookUp(far)).status === 404);
    const moved = { server: new Site(far, hosts.server.namespace), client: hosts.client };
    const fresh = await Traffic.start(pairWith(moved, { tenant: 'moving' }), { timeout: PATIENT });
    expect((await lookUp(near)).body).toMatchObject({ host: '10.78.0.2' });
    old.requester.signalGroup('SIGCONT');
    expect(await old.failure()).toBe(RETRY_EXCEEDED);
    await fresh.finish();
  });

  it('goes on while etcd is down, and catches up afterwards', async () => {
    const traffic = await start('outage', PATIENT);
    const { etcd } = hosts.cluster;
    await etcd.program.stop('SIGKILL');
    try {
      for (const router of hosts.routers)
        expect((await router.request('PUT', '/v1/tenants/late', {})).status).toBe(503);
      await traffic.advances(20);
    } finally {
      await etcd.launch();
    }
    await eventually(() => hosts.routers[0].api('PUT', '/v1/tenants/late', {}));
    await eventually(() => hosts.routers[1].api('GET', '/v1/tenants/late'));
    await traffic.finish();
  });

  it.each([0, 1])('reports retry-exceeded when router %i is killed, and works again once it is back', async (index) => {
    const [victim, survivor] = index === 0 ? [hosts.server, hosts.client] : [hosts.client, hosts.server];
    const pair = pairWith({ server: victim, client: survivor }, { tenant: `killed-${index}` });
    const traffic = await Traffic.start(pair, { timeout: HASTY });
    await victim.router.program.stop('SIGKILL');
    try {
      expect(await traffic.failure()).toBe(RETRY_EXCEEDED);
    } finally {
      await victim.router.launch();
    }
    expect(await (await Traffic.start(pair, { timeout: PATIENT })).finish()).toBeGreaterThan(0);
  });
});

it.runIf(needs('userns', 'etcd', 'nft'))('traffic goes on while a router is without its lease', async () => {
  const hosts = await twoHosts(testScope(), { args: ['--lease-seconds', '4'] });
  const traffic = await Traffic.start(hosts, { timeout: PATIENT });
  const lookUp = async () =>
    (await hosts.client.router.request('GET', `/v1/tenants/default/addresses/${hosts.server.address}`)).status;
  const heal = await hosts.cluster.cut(0, 'etcd');
  await eventually(async () => (await lookUp()) === 404);
  await traffic.advances(20);
  await heal();
  await eventually(async () => (await lookUp()) === 200, 60_000);
  await traffic.finish();
});
