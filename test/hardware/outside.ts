// A container on the first device, and programs on the second that use the kernel's rdma_cm with no Verbway.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, it } from 'node:test';
import { ipOfGid } from '../../src/common/addresses.js';
import { finishPair, resultRows } from '../programs/pair.js';
import { aided, listening, pace } from '../programs/stock-aid.js';
import { built, eventually, type Program, type Router, run, type Scope } from '../support/index.js';
import { DEVICES, type Fabric, ON_NIC, realObjects } from './fabric.js';

const [RPING_PORT, PERFTEST_PORT, NVME_PORT] = [7200, 7201, 4420];
/** What is added to a port where it is published. */
const SHIFT = 100;
const BLOCK_BYTES = 4096;
const SUBSYSTEM = 'nqn.2026-01.dev.verbway:disk';

type Start = (argv: string[]) => Program;

const addressOf = ({ log }: Router) => ipOfGid(Buffer.from(/"gid":"(\w+)"/.exec(log)?.[1] ?? '', 'hex'));

/** Has the kernel's target serve a file. Only for the guest, where nothing needs undoing. */
async function serveOverNvme(file: string, address: string) {
  if (!readFileSync('/proc/mounts', 'utf8').includes('configfs'))
    await run(['mount', '-t', 'configfs', 'none', '/sys/kernel/config']);
  const [subsystem, port] = [`/sys/kernel/config/nvmet/subsystems/${SUBSYSTEM}`, '/sys/kernel/config/nvmet/ports/1'];
  const make = (folder: string, settings: Record<string, unknown>) => {
    mkdirSync(folder);
    for (const [name, value] of Object.entries(settings)) writeFileSync(join(folder, name), String(value));
  };
  make(subsystem, { attr_allow_any_host: 1 });
  make(`${subsystem}/namespaces/1`, { device_path: file, buffered_io: 1, enable: 1 });
  make(port, { addr_trtype: 'rdma', addr_adrfam: 'ipv4', addr_traddr: address, addr_trsvcid: NVME_PORT });
  symlinkSync(subsystem, `${port}/subsystems/disk`);
}

export function defineOutsideCases(scope: Scope, fabricOf: () => Fabric) {
  const bare: Start = (argv) => scope.start(argv);
  const contained: Start = (argv) => fabricOf().server.start(argv);
  let router: Router;
  let [host, outside] = ['', ''];

  before(async () => {
    [router] = fabricOf().routers;
    [host, outside] = fabricOf().routers.map(addressOf);
    const cidr = `${outside}/32`;
    await router.api('PUT', '/v1/tenants/default', {
      ...ON_NIC,
      external: [{ cidr, ports: [RPING_PORT, PERFTEST_PORT, NVME_PORT, RPING_PORT + SHIFT] }],
      // A program here that names no source calls the host from the host's own address.
      published: [cidr, `${host}/32`].flatMap((cidr) =>
        [RPING_PORT, PERFTEST_PORT].map((port) => ({ cidr, port, hostPort: port + SHIFT })),
      ),
    });
    await router.program.printed(new RegExp(`published on ${host} port ${PERFTEST_PORT + SHIFT}`));
  });

  const rping = (port: number, ...flags: string[]) => ['rping', '-V', '-v', '-S', '3000', '-p', String(port), ...flags];
  async function pings(server: Start, client: Start, address: string, shift: number, ...flags: string[]) {
    const serving = await listening(server(aided(rping(RPING_PORT, '-s', '-C', '5', '-a', '0.0.0.0'))));
    const output = await finishPair({
      server: serving,
      client: client(rping(RPING_PORT + shift, '-c', '-C', '5', '-a', address, ...flags)),
    });
    assert.equal(output.client.match(/^ping data: rdma-ping-\d+: /gm)?.length, 5);
  }
  async function writes(server: Start, client: Start, address: string, shift: number) {
    const command = (port: number) => aided(`stdbuf -oL ib_write_bw -R -F -n 10 -p ${port}`.split(' '));
    const serving = await listening(server(command(PERFTEST_PORT)));
    const output = await finishPair({
      server: serving,
      client: pace(serving, client([...command(PERFTEST_PORT + shift), address])),
    });
    assert.equal(resultRows(output.client).length, 1, output.client);
  }

  it('rping -V to a server outside, whose QP number then rests', async () => {
    const { qp: before } = await realObjects(router, DEVICES[0]);
    await pings(bare, contained, outside, 0);
    await eventually(async () => (await router.api('GET', '/v1/tenants/default/usage')).used.contexts === 0);
    assert.equal((await router.api('GET', '/v1/tenants/default/usage')).used.qps, 1);
    assert.ok((await realObjects(router, DEVICES[0])).qp > before);
  });
  it('rping -V from a client outside', () => pings(contained, bare, host, SHIFT, '-I', outside));
  it('ib_write_bw -R to a server outside', () => writes(bare, contained, outside, 0));
  it('ib_write_bw -R from a client outside', () => writes(contained, bare, host, SHIFT));

  const skip =
    !(process.env.VERBWAY_TEST_IN_GUEST && existsSync('/sys/module/nvmet_rdma')) && "needs the guest's nvmet_rdma";
  it("reads a block from the kernel's NVMe-oF target", { skip }, async () => {
    const disk = randomBytes(4 * BLOCK_BYTES).toString('hex');
    writeFileSync('/dev/shm/disk', disk);
    await serveOverNvme('/dev/shm/disk', outside);
    const block = await contained([built('nvme-read'), outside, String(NVME_PORT), SUBSYSTEM, '3']).succeeded();
    assert.equal(block, disk.slice(3 * BLOCK_BYTES, 4 * BLOCK_BYTES));
  });

  async function isRefused(program: Program, reason: RegExp) {
    assert.notEqual((await program.finished()).status, 0);
    await router.program.printed(reason);
  }
  it('refuses a tenant without the rule', () =>
    isRefused(
      fabricOf()
        .server.with({ tenant: 'bystander' })
        .start(rping(RPING_PORT, '-c', '-a', outside)),
      /rule of tenant bystander covers/,
    ));
  it("is no way to another router's published port", () =>
    isRefused(contained(rping(RPING_PORT + SHIFT, '-c', '-a', outside)), /a port that a Verbway host publishes/));

  it('cuts a connection when its rule goes', async () => {
    const server = await listening(bare(aided(rping(RPING_PORT, '-s', '-a', outside))));
    const client = contained(['stdbuf', '-oL', ...rping(RPING_PORT, '-c', '-a', outside)]);
    await client.printed(/rdma-ping-1:/);
    await router.api('PUT', '/v1/tenants/default', ON_NIC);
    await Promise.all([client.finished(), server.printed(/DISCONNECT EVENT/)]);
    await router.program.printed(/rule of tenant default covers/);
  });
}
