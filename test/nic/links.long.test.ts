// Links on the strict test device: two routers, each with two NICs.
import { beforeAll, describe, expect, it } from 'vitest';
import { CASES, SemanticsRunner } from '../semantics/runner.js';
import {
  eventually,
  needs,
  pairWith,
  ResidentSite,
  SANITIZED_BUILD,
  type SitePair,
  sanitizedInstallation,
  twoHosts,
} from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { StrictFabric } from './strict-fabric.js';

const NICS = [
  ['a0', 'a1'],
  ['b0', 'b1'],
];
const SOME_CASES = /every_size|shared_mapping|random_sequences|without_polling|a_stopped_target/;

describe.runIf(needs('etcd', SANITIZED_BUILD))('RDMA links', () => {
  const scope = suiteScope();
  let fabric: StrictFabric;
  let hosts: Awaited<ReturnType<typeof twoHosts>>;
  let pair: SitePair;
  let traffic: Traffic;

  beforeAll(async () => {
    fabric = await StrictFabric.create(scope);
    // Each NIC reaches one of the other host's, and not by the first of its addresses.
    await fabric.add('a0', 'mlx5', ['fe80::a0', '10.1.0.1', '198.51.100.1']);
    await fabric.add('a1', 'irdma', ['192.0.2.1']);
    await fabric.add('b0', 'mlx5', ['2001:db8::b0', '198.51.100.2']);
    await fabric.add('b1', 'bnxt_re', ['203.0.113.2', '192.0.2.2']);
    const installation = sanitizedInstallation(scope);
    hosts = await twoHosts(scope, (index) => ({ installation, ...fabric.router(NICS[index], '--rdma-dscp', '26') }));
    pair = await ResidentSite.pair(hosts);
  });

  /** The NICs of the first host through which the traffic's next rounds pass, by their own counters. */
  async function carriers(running = traffic) {
    const received = () => Promise.all(NICS[0].map(async (name) => (await fabric.show(name)).bytesReceived));
    const before = await received();
    await running.advances(21);
    const after = await received();
    return NICS[0].filter((_, index) => after[index] - before[index] > 300_000);
  }
  const comesTo = (...names: string[]) => eventually(async () => expect(await carriers()).toEqual(names), 60_000);

  it('carry every size and kind of memory', async () => {
    const runner = new SemanticsRunner(scope, pair);
    for (const name of CASES.filter((each) => SOME_CASES.test(each))) await runner.run(name);
  });

  it("carry a tenant's traffic by default, in the router's traffic class", async () => {
    traffic = await Traffic.start(pair, { timeout: 20 });
    const used = await carriers();
    expect(used).not.toEqual([]);
    expect((await fabric.show(used[0])).trafficClass).toBe(26 << 2);
  });

  it('go on over the other NIC when one is removed, at either end', async () => {
    await fabric.act('unplug', 'a0');
    await comesTo('a1');
    await fabric.act('plug', 'a0');
    await fabric.act('down', 'b1');
    await comesTo('a0');
  });

  it("take a tenant's new DSCP", async () => {
    await hosts.routers[0].api('PUT', '/v1/tenants/default', { qos: { dscp: 40 } });
    await eventually(async () => expect((await fabric.show('a0')).trafficClass).toBe(40 << 2));
  });

  it('fall back to TCP while the fabric drops full packets, and come back', async () => {
    const heal = await fabric.drop('b0', 512);
    await comesTo();
    await hosts.routers[0].program.printed(/links cannot use RDMA from a0 to b0: nothing came back/);
    const report = await hosts.routers[0].api('POST', '/v1/checks/nic', {});
    const faults = report.filter(({ outcome }: { outcome: string }) => outcome === 'fault');
    expect(faults[0]).toMatchObject({
      subject: expect.stringMatching(/^a0 to b0 .*RC/),
      detail: expect.stringMatching(/^SEND of 1024 bytes: .*vendor_err 0x8c/),
    });
    await heal();
    await comesTo('a0');
  });

  it("come back after a router's restart", async () => {
    await hosts.routers[1].program.stop();
    await hosts.routers[1].launch();
    await comesTo('a0');
  });

  it('spread over both NICs, and lose no byte in all this', async () => {
    await fabric.act('up', 'b1');
    await hosts.routers[0].api('PUT', '/v1/tenants/second', {});
    const second = await Traffic.start(pairWith(hosts, { tenant: 'second' }), { timeout: 20 });
    await comesTo('a0', 'a1');
    for (const each of [traffic, second]) expect(await each.finish()).toBeGreaterThan(0);
  });

  it("carry one tenant's stream over both NICs, and go on when one is removed", async () => {
    const load = await Traffic.start(pair, { timeout: 20, program: 'many-qps', args: ['8', '1048576'] });
    const received = () => Promise.all(NICS[0].map(async (name) => (await fabric.show(name)).bytesReceived));
    const before = await received();
    await eventually(async () => (await received()).every((bytes, index) => bytes - before[index] > 2 ** 26), 60_000);
    await fabric.act('unplug', 'a1');
    await load.advances(10);
    expect(await load.finish()).toBeGreaterThan(0);
    await fabric.act('plug', 'a1');
    await eventually(async () =>
      (await hosts.routers[0].api('POST', '/v1/checks/nic', {})).every(({ outcome }) => outcome === 'ok'),
    );
  });

  it('pass "doctor --nic"', async () => {
    const report = await hosts.routers[1].cli(['doctor', '--nic']).succeeded();
    expect(report).toMatch(/ok +b1: vendor 0x14e4.*MTU 1024.*inline 96, 6 SGEs; atomics, no UC, SRQs/);
    expect(report).toMatch(/ok +b0 safety/);
    expect(report).toMatch(/ok +b0 to itself, UC: WRITE with immediate of 0, 1, /);
    expect(report).toMatch(/ok +b0 to a0 of \S+, RC: fetch-and-add of 8 bytes/);
    expect(report).toMatch(/ok +b1 to a1 of \S+, RC: READ of 0, .*, 1048576 bytes/);
    const unknown = hosts.routers[1].cli(['doctor', '--nic', 'nobody']);
    await unknown.finished();
    expect(unknown.stderr).toMatch(/no other router named "nobody"/);
  });

  it('stand beside the NIC path, which takes the GID that reaches the peer', async () => {
    await hosts.routers[0].api('PUT', '/v1/tenants/zero-copy', { dataPath: 'nic' });
    await eventually(() => hosts.routers[1].api('GET', '/v1/tenants/zero-copy'));
    const direct = await Traffic.start(pairWith(hosts, { tenant: 'zero-copy' }));
    expect(await carriers(direct)).toEqual(['a0']);
    await direct.finish();
  });

  it('leave no QP or region behind', async () => {
    await hosts.routers[1].program.stop();
    for (const name of NICS[0])
      await eventually(async () => expect(await fabric.show(name)).toMatchObject({ qps: 0, regions: 0 }));
  });
});

it.runIf(needs('etcd'))("small messages take the NIC on the engine's NUMA node", async () => {
  const scope = testScope();
  const fabric = await StrictFabric.create(scope);
  const farAway = { node: 1, cpus: '1022-1023' };
  for (const name of NICS.flat()) await fabric.add(name, 'mlx5', undefined, name.endsWith('0') ? farAway : undefined);
  const hosts = await twoHosts(scope, (index) => fabric.router(NICS[index]));
  const traffic = await Traffic.start(hosts, { timeout: 20, program: 'many-qps', args: ['1', '64'] });
  const received = () => Promise.all(NICS[0].map(async (name) => (await fabric.show(name)).bytesReceived));
  const before = await received();
  await traffic.advances(200);
  const [far, near] = (await received()).map((bytes, index) => bytes - before[index]);
  expect(near).toBeGreaterThan(10 * far);
  await traffic.finish();
});
