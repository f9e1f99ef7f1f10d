// What real devices do and Soft-RoCE does not, on the strict test device.
import { mkdtempSync, rmSync } from 'node:fs';
import { constants } from 'node:os';
import { beforeAll, describe, expect, it } from 'vitest';
import { runPerftest, runPingpong } from '../hardware/programs.js';
import { built, eventually, oneHost, VERBWAY } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';
import { Traffic } from '../traffic/index.js';
import { StrictFabric, strictHost } from './strict-fabric.js';

type Host = Awaited<ReturnType<typeof strictHost>>;
const LOC_QP_OP_ERR = 2;
/** The strict device's code for IBV_WC_REM_ACCESS_ERR. */
const VENDOR_ERROR = 0x8a;
const factsOf = async ({ server }: Host) => JSON.parse(await server.run([built('device-facts')]));

describe('a device that lacks things', () => {
  it('is shown as it is, and what it lacks is refused', async () => {
    const host = await strictHost(testScope(), 'irdma');
    expect(await factsOf(host)).toEqual({
      ...{
        atomics: 0,
        atomicStatus: LOC_QP_OP_ERR,
        srqs: 0,
        sges: 13,
        inline: 101,
        ucErrno: constants.errno.EOPNOTSUPP,
      },
      ...{ speed: 32, vendorError: VENDOR_ERROR, emptyRegion: 1 },
    });
    await host.router.program.printed(/went to ERR: .*status 10, vendor_err 0x8a/);
  });
});

describe("a provider that copies small messages into the router's memory", () => {
  it('is found out at start-up', async () => {
    const scope = testScope();
    const fabric = await StrictFabric.create(scope);
    await fabric.add('nic0', 'scattering');
    const { args = [], env } = fabric.router(['nic0']);
    const directory = scope.directory();
    const router = scope.start(
      [...VERBWAY, 'router', '--run-dir', directory, '--state-dir', `${directory}/state`, ...args],
      { env },
    );
    await router.finished();
    expect(router.status).toBe(1);
    expect(router.output).toMatch(/cannot use nic0: its provider copies small messages into the router's own memory/);
  });
});

it('an endpoint on the NIC path has a device for each NIC, and outlives one that it has not opened', async () => {
  const scope = testScope();
  const fabric = await StrictFabric.create(scope);
  await fabric.add('nic0', 'mlx5');
  await fabric.add('nic1', 'irdma', undefined, { node: 1, cpus: '0-1023' });
  const host = await oneHost(scope, fabric.router(['nic0', 'nic1']));
  await host.router.api('PUT', '/v1/tenants/default', { dataPath: 'nic' });
  const places = await host.server.run(['sh', '-c', 'cd /sys/class/infiniband; grep . */device/numa_node']);
  expect(places).toBe('vway0/device/numa_node:0\nvway1/device/numa_node:1\n');
  const program = host.server.start([built('every-device')]);
  await program.printed(/^vway0 speed 64\nvway1 speed 32\nwritten/);
  for (const name of ['nic0', 'nic1']) expect((await fabric.show(name)).bytesReceived).toBeGreaterThan(2 ** 21);
  const traffic = await Traffic.start(host);
  await fabric.act('down', 'nic1');
  await program.succeeded();
  await fabric.act('unplug', 'nic1');
  await host.router.program.printed(/the RDMA device has failed/);
  await traffic.advances(5);
  await traffic.finish();
});

describe('an InfiniBand port', () => {
  const scope = suiteScope();
  let host: Host;
  beforeAll(async () => {
    const args = ['--rdma-dscp', '26', '--service-level', '3', '--partition', '0x8012'];
    host = await strictHost(scope, 'infiniband', { args });
  });

  it('lends its speed and its NUMA node to the virtual device', async () => {
    expect(await factsOf(host)).toMatchObject({ atomics: 1, atomicStatus: 0, inline: 828, ucErrno: 0, speed: 128 });
    const files = ['ports/1/rate', 'device/numa_node'].map((file) => `/sys/class/infiniband/vway0/${file}`);
    expect(await host.server.run(['cat', ...files])).toBe('400 Gb/sec (4X NDR)\n1\n');
  });

  it("runs stock programs, with the router's marks and several interrupts", async () => {
    await runPingpong(host, 'ibv_srq_pingpong -g 0 -c -e -q 3 -r 20');
    await runPerftest(host, 'ib_write_bw -R -s 1200000 -n 5');
    const marks = { trafficClass: 26 << 2, serviceLevel: 3, partition: 0x8012, vectorsUsed: 4 };
    expect(await host.fabric.show('nic0')).toMatchObject(marks);
  });

  it("takes shared mappings of the program's tmpfs files, and names the cure for others", async () => {
    const folder = mkdtempSync('/dev/shm/vw-');
    testScope().defer(() => rmSync(folder, { recursive: true }));
    const before = (await host.router.api('GET', '/v1/tenants/default/usage')).used;
    const program = host.server.start([built('shared-files'), folder, '4096']);
    expect(await program.succeeded()).toBe(`${constants.errno.EOPNOTSUPP}\n`.repeat(2));
    expect(program.stderr).toContain('dataPath: soft');
    await eventually(async () =>
      expect((await host.router.api('GET', '/v1/tenants/default/usage')).used).toEqual(before),
    );
  });

  it('serves others while large regions are being registered', async () => {
    await host.fabric.act('hold-registrations', 'nic0', 1);
    const slow = Array.from({ length: 6 }, () => host.server.start([built('device-facts'), '16']));
    await eventually(async () => (await host.fabric.show('nic0')).heldRegistrations === slow.length);
    await host.router.api('PUT', '/v1/tenants/default', { dataPath: 'nic', qos: { priority: 'latency', dscp: 10 } });
    const traffic = await Traffic.start(host);
    await traffic.advances(20);
    await traffic.finish();
    expect((await host.fabric.show('nic0')).trafficClass).toBe(10 << 2);
    await host.fabric.act('hold-registrations', 'nic0', 0);
    await Promise.all(slow.map((program) => program.succeeded()));
  });

  it('cuts a connection when its tenants stop being peers', async () => {
    await host.router.api('PUT', '/v1/tenants/other', { dataPath: 'nic', peers: ['default'] });
    await host.router.api('PUT', '/v1/tenants/default', { dataPath: 'nic', peers: ['other'] });
    const server = host.server.with({ tenant: 'other', flags: ['--ip', '10.77.1.1'] });
    const traffic = await Traffic.start({ server, client: host.client }, { timeout: 12 });
    await host.router.api('PUT', '/v1/tenants/default', { dataPath: 'nic' });
    expect(await traffic.failure()).toMatch(/flush|retry counter exceeded/i);
  });

  it('fails the QPs of a CQ that has overrun', async () => {
    const traffic = await Traffic.start(host);
    await host.fabric.act('overrun', 'nic0');
    expect(await traffic.failure()).toMatch(/flush/i);
  });

  it('is used again when it returns, with no restart', async () => {
    const traffic = await Traffic.start(host);
    await host.fabric.act('unplug', 'nic0');
    await traffic.requester.finished();
    expect(traffic.requester.status).not.toBe(0);
    await traffic.responder.stop();
    await host.fabric.act('plug', 'nic0');
    await eventually(async () => expect(await host.server.run(['ibv_devinfo'])).toMatch(/PORT_ACTIVE/));
    expect(await (await Traffic.start(host)).finish()).toBeGreaterThan(0);
  });
});
