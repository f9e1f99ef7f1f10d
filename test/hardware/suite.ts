// The NIC path and RDMA links on two real kernel devices. It uses node:test, since vitest is slow to start under emulation.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { after, before, describe, it } from 'node:test';
import { documentedFeatures } from '../applications/feature-table.js';
import { passthroughPingpong } from '../cdi/real-device.js';
import { MAPPED_PROGRAM } from '../mapped/cases.js';
import { runCmtime } from '../programs/cmtime.js';
import { runPair } from '../programs/pair.js';
import { EXCEPTIONS, LARGE_CASES } from '../semantics/exceptions.js';
import { CASES, SemanticsRunner } from '../semantics/runner.js';
import { built, eventually, pairWith, Scope, withScope } from '../support/index.js';
import { Traffic } from '../traffic/index.js';
import { DEVICES, type Fabric, ON_NIC, packetsReceived, realObjects, startFabric, takeDeviceDown } from './fabric.js';
import { describeKernelPeers } from './kernel-peers.js';
import { defineOutsideCases } from './outside.js';
import { finishOverCm, PERFTESTS, PINGPONGS, runPerftest, runPingpong } from './programs.js';
import './verbs-walks.js';

const LARGEST_MTU = 4096;
const PATIENCE_MS = 120_000;

const scope = new Scope();
let fabric: Fabric;
before(async () => {
  fabric = await startFabric(scope, { bystander: ON_NIC, linked: {} });
});
after(() => {
  for (const { log } of fabric?.routers ?? [])
    process.stderr.write(log.match(/^.*"level":(50|"error").*\n/gm)?.join('') ?? '');
  return scope.close();
});

/** Gives the packets that both devices have received from now on. */
function countPackets() {
  const total = () => DEVICES.reduce((sum, device) => sum + packetsReceived(device), 0);
  const start = total();
  return () => total() - start;
}

describe('the NIC path', () => {
  let objectsAtStart: object[];
  const allObjects = () => Promise.all(DEVICES.map((device, index) => realObjects(fabric.routers[index], device)));
  const nothingIsLeft = () =>
    eventually(async () => {
      assert.deepEqual(await allObjects(), objectsAtStart);
      return true;
    }, PATIENCE_MS);

  before(async () => {
    objectsAtStart = await allObjects();
  });

  it("shows a container its own device and nothing of the host's", async () => {
    const description = await fabric.server.run(['ibv_devinfo', '-v']);
    assert.deepEqual(description.match(/^hca_id:.*/gm), ['hca_id:\tvway0']);
    const gids = [...description.matchAll(/GID\[.*?\]:\s*([^,]+)/g)].map(([, gid]) => gid);
    assert.deepEqual(new Set(gids), new Set([`::ffff:${fabric.server.address}`, fabric.server.namespace.addresses[1]]));
    assert.equal(await fabric.server.run(['ls', '/sys/class/infiniband']), 'vway0\n');
  });

  it("carries checked traffic over the devices, by their own counters, with none of the host's descriptors", async () => {
    const packets = countPackets();
    const traffic = await Traffic.start(fabric, { timeout: 20 });
    await traffic.advances(10);
    for (const { pid } of [traffic.requester, traffic.responder]) {
      const files = readdirSync(`/proc/${pid}/fd`).map((fd) => readlinkSync(`/proc/${pid}/fd/${fd}`));
      assert.match(files.join(), /verbway-arena/);
      assert.doesNotMatch(files.join() + readFileSync(`/proc/${pid}/maps`, 'utf8'), /infiniband/);
    }
    const { bytes } = traffic.progress;
    await traffic.finish();
    assert.ok(bytes > 100 * LARGEST_MTU);
    await eventually(() => packets() >= bytes / LARGEST_MTU);
  });

  describe('semantics', () => {
    let runner: SemanticsRunner;
    before(() => {
      runner = new SemanticsRunner(scope, fabric);
    });
    for (const name of CASES.filter((name) => !(name in EXCEPTIONS.nic))) {
      it(name.replaceAll('_', ' '), () => runner.run(name));
    }
  });

  describe('mapped memory under a NIC', () => {
    for (const name of ['any_private_memory', 'scattered_region', 'reused_addresses', 'fork_under_traffic']) {
      it(name, () => fabric.server.run([MAPPED_PROGRAM, name, '4']).then(() => {}));
    }
  });

  it('holds a tenant to its cap', async () => {
    const { router } = fabric.client;
    const [bytesPerSecond, size, count] = [500_000, 65536, 40];
    await router.api('PUT', '/v1/tenants/bystander', { ...ON_NIC, qos: { rateLimit: '4Mbps' } });
    const { seconds } = await runPingpong(
      pairWith(fabric, { tenant: 'bystander' }),
      `ibv_rc_pingpong -g 0 -e -s ${size}`,
      count,
    );
    // A lower bound only: a slow machine cannot fail it. The first message, and 25 ms of allowance, go at once.
    assert.ok(seconds > (size * (count - 1)) / bytesPerSecond - 0.03, `${seconds} s`);
    await router.api('PUT', '/v1/tenants/bystander', ON_NIC);
  });

  it('refuses a peer on the soft path, and says why', async () => {
    const { router } = fabric.server;
    await router.api('PUT', '/v1/tenants/soft', { dataPath: 'soft', peers: ['default'] });
    await fabric.client.router.api('PUT', '/v1/tenants/default', { ...ON_NIC, peers: ['soft'] });
    const server = fabric.server.with({ tenant: 'soft', flags: ['--ip', '10.77.1.1'] });
    await assert.rejects(
      runPair({ server, client: fabric.client }, ['ibv_rc_pingpong', '-g', '0']),
      /is on the nic data path and this endpoint on the soft one; set the same dataPath/,
    );
  });

  it('frees every real object of killed processes', async () => {
    await nothingIsLeft();
    const traffic = await Traffic.start(fabric, { timeout: 20 });
    assert.notDeepEqual(await allObjects(), objectsAtStart);
    traffic.responder.signalGroup('SIGKILL');
    assert.match(await traffic.failure(), /retry counter exceeded/);
    await nothingIsLeft();
  });

  const hugePages = { skip: !process.env.VERBWAY_TEST_IN_GUEST && "it would reserve some of this machine's memory" };
  it('takes shared huge-page files', hugePages, async () => {
    const folder = scope.directory();
    writeFileSync('/proc/sys/vm/nr_hugepages', '4');
    const script = 'mount -t hugetlbfs none "$1" && exec "$0" "$1" 2097152';
    assert.equal(await fabric.server.run(['sh', '-c', script, built('shared-files'), folder]), '95\n95\n');
  });

  it('has the features that docs/compatibility.md lists', async () => {
    assert.equal(await fabric.server.run([built('features')]), documentedFeatures('NIC path'));
  });

  describe('stock programs', () => {
    for (const command of PINGPONGS) it(command, async () => void (await runPingpong(fabric, command)));
    for (const command of PERFTESTS) it(command, () => runPerftest(fabric, command));

    for (const [index, wildcard] of ['0.0.0.0', '::'].entries()) {
      it(`rping -V on ${wildcard}`, async () => {
        const common = `rping -V -v -C 10 -S 200 -p ${7100 + index}`;
        const address = fabric.server.namespace.addresses[index];
        const { client } = await finishOverCm(fabric, `${common} -s -a ${wildcard}`, `${common} -c -a ${address}`);
        assert.equal(client.match(/^ping data: rdma-ping-\d+: /gm)?.length, 10);
      });
    }
    for (const common of ['ucmatose -c 4 -C 10 -p 7102', 'udaddy -c 2 -C 10']) {
      it(common, async () => {
        const output = await finishOverCm(fabric, common, `${common} -s ${fabric.server.address}`);
        for (const text of Object.values(output)) assert.match(text, /data transfers complete.*return status 0/s);
      });
    }
    it('rdma_server and rdma_client', async () => {
      const output = await finishOverCm(
        fabric,
        'rdma_server -p 7104',
        `rdma_client -p 7104 -s ${fabric.server.address}`,
      );
      assert.match(output.server + output.client, /rdma_server: end 0.*rdma_client: end 0/s);
    });
    it('cmtime', () => runCmtime(fabric, 3));
  });

  it('leaves no real object behind', async () => void (await nothingIsLeft()));
});

// Before the links: the kernel's own rdma_cm no longer connects through a Soft-RoCE port that has been down.
describe('peers outside Verbway', () => defineOutsideCases(scope, () => fabric));

describe('RDMA links', () => {
  const linked = () => pairWith(fabric, { tenant: 'linked' });
  /** Whether the devices' own counters show all the bytes of the traffic's next rounds. */
  async function isOnDevices(traffic: Traffic) {
    const [packets, { bytes }] = [countPackets(), traffic.progress];
    await traffic.advances(14);
    // Progress is reported late, so up to a round of each size may have passed before the count began.
    return packets() >= (traffic.progress.bytes - bytes) / LARGEST_MTU / 2;
  }

  describe('semantics', () => {
    let runner: SemanticsRunner;
    let packets: () => number;
    before(() => {
      runner = new SemanticsRunner(scope, linked());
      packets = countPackets();
    });
    for (const name of CASES.filter((name) => !LARGE_CASES.includes(name))) {
      it(name.replaceAll('_', ' '), () => runner.run(name));
    }
    it('took the devices throughout', () => {
      assert.ok(packets() > 10_000);
      const carriers = fabric.routers[0].log.match(/(?<="tenant":"linked".*"carrier":")\w+/g);
      assert.deepEqual(new Set(carriers), new Set(['rdma']));
    });
  });

  it("leave the library's thread running, however often glibc is patched", async () => {
    assert.equal(await linked().server.run([built('openings'), '300']), '');
  });

  it('pass "doctor --nic"', async () => {
    const findings: { outcome: string; subject: string }[] = await fabric.routers[0].api('POST', '/v1/checks/nic', {});
    assert.deepEqual(
      findings.filter(({ outcome }) => outcome !== 'ok'),
      [],
    );
    assert.equal(findings.filter(({ subject }) => subject.endsWith('of host-1, RC')).length, 7);
  });

  const skip = !process.env.VERBWAY_TEST_IN_GUEST && "it would take one of this machine's interfaces down";
  it('move running traffic to TCP while a device is down, and back', { skip }, async () => {
    const traffic = await Traffic.start(linked(), { timeout: 20 });
    assert.ok(await isOnDevices(traffic));
    const restore = await takeDeviceDown();
    try {
      assert.ok(!(await isOnDevices(traffic)));
    } finally {
      await restore();
    }
    await eventually(() => isOnDevices(traffic), PATIENCE_MS);
    assert.ok((await traffic.finish()) > 42);
  });
});

describeKernelPeers();

describe('pass-through', () => {
  it('gives a container with no RDMA libraries the real device, by the generated spec alone', async () => {
    const output = await withScope((scope) => passthroughPingpong(scope, DEVICES[0].split(':')[0]));
    assert.equal(output.match(/^163840 bytes in /gm)?.length, 2);
    assert.doesNotMatch(output, /invalid data/);
  });
});
