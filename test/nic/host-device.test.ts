import { describe, expect, it } from 'vitest';
import { pair, pathTo } from '../../router/nic/addressing.js';
import { checkPresent, choosePort } from '../../router/nic/host-port.js';
import { refuseInlineReceive } from '../../router/nic/inline-receive.js';
import { gidOf, ipOfGid } from '../../src/common/addresses.js';
import { VERBWAY } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const [ROCE_V1, ROCE_V2] = [1, 2];
const [DOWN, ACTIVE] = [1, 4];

function device(...ports: { state?: number; ethernet?: boolean; gids: [string, number][] }[]) {
  const described = ports.map(({ state = ACTIVE, ethernet = true, gids }, index) => ({
    ...{ number: index + 1, state, ethernet, activeMtu: 5, lid: 7, maxMessageBytes: 2 ** 30, needsGrh: false },
    partitions: [0xffff, 0x0012, 0x8012, 0x0034, 0],
    gids: gids.map(([address, type], index) => ({ index, type, gid: Buffer.from(gidOf(address)) })),
  }));
  return { ports: described } as Parameters<typeof choosePort>[1];
}

const MLX5: [string, number][] = ['fe80::1', '2001:db8::1', '169.254.0.1', '192.0.2.1'].flatMap((address) => [
  [address, ROCE_V1] as [string, number],
  [address, ROCE_V2] as [string, number],
]);

describe("choosing the host's port", () => {
  it('prefers RoCE v2, then IPv4, then any routable address', () => {
    const index = (gids: [string, number][]) => choosePort('nic', device({ gids }), {}).address.gids?.[0].index;
    expect([8, 6, 2, 1].map((count) => index(MLX5.slice(0, count)))).toEqual([7, 3, 1, 0]);
  });

  it("takes InfiniBand's first GID, and its LID", () => {
    const port = choosePort('nic', device({ ethernet: false, gids: MLX5 }), {});
    expect(port).toMatchObject({ address: { lid: 7, ethernet: false, gids: [{ index: 0 }] } });
  });

  it('takes the first active port, unless one is named', () => {
    const twoPorts = device({ state: DOWN, gids: MLX5 }, { gids: MLX5 });
    expect(choosePort('nic', twoPorts, { gidIndex: 2 })).toMatchObject({
      number: 2,
      address: { gids: [{ index: 2 }] },
    });
    expect(() => choosePort('nic', twoPorts, { number: '1' })).toThrow(/nic port 1 is down; check its cable/);
    expect(() => choosePort('nic', twoPorts, { number: '3' })).toThrow(/nic has no port "3"; it has 2/);
  });

  it('names what there is when the device or the GID is missing', () => {
    expect(() => checkPresent(['b', 'a'], 'c')).toThrow(/no RDMA device "c"; this host has b, a/);
    expect(() => checkPresent([])).toThrow(/no RDMA device; load its driver/);
    expect(() => choosePort('nic', device({ gids: MLX5.slice(0, 2) }), { gidIndex: 5 })).toThrow(/may be 0, 1/);
    expect(() => choosePort('nic', device({ gids: [] }), {})).toThrow(/give its interface an address/);
  });

  it('takes a partition as a full member where it can', () => {
    const index = (partition?: number) => choosePort('nic', device({ gids: MLX5 }), { partition }).partitionIndex;
    expect([undefined, 0x12, 0x8012, 0x8034].map(index)).toEqual([0, 2, 2, 3]);
    expect(() => index(0x56)).toThrow(/not in partition 0x56; --partition may be 0xffff, 0x12, 0x8012, 0x34$/);
  });

  it('refuses hns, whose provider copies a message to the address in its request', () => {
    expect(() => refuseInlineReceive('hns_0', { vendorId: 0x19e5 })).toThrow(/cannot use hns_0: .*router's own memory/);
  });

  it('ends the router with one clear line', async () => {
    const scope = testScope();
    const directory = scope.directory();
    const flags = ['--run-dir', `${directory}/run`, '--state-dir', `${directory}/state`];
    const router = scope.start([...VERBWAY, 'router', ...flags, '--backend', 'verbs', '--device', 'absent0']);
    await router.finished();
    expect(router.status).not.toBe(0);
    expect(router.output).toMatch(/--backend verbs: .*no RDMA device/);
    expect(router.output).not.toMatch(/^\s+at /m);
  });
});

describe('addressing another host', () => {
  const MARKS = { dscp: 0, serviceLevel: 0 };
  /** Each address is RoCE v2, with its prefix length if it has one. */
  function host(...cidrs: string[]) {
    const gids = cidrs.map((cidr, index) => {
      const [ip, length] = cidr.split('/');
      const prefixLength = length ? Number(length) + (ip.includes(':') ? 0 : 96) : 128;
      return { index, gid: Buffer.from(gidOf(ip)).toString('hex'), routable: true, prefixLength };
    });
    return { gid: gids[0].gid, gids, lid: 0, ethernet: true, mtu: 5 };
  }

  it.each([
    [['10.0.0.1/24', '10.9.0.1/24'], ['10.5.0.2/24', '10.9.0.2/24'], '10.9.0.1 10.9.0.2'],
    [['10.0.0.1/24', 'fd00::1/64'], ['fd01::2/64'], 'fd00::1 fd01::2'],
    [['10.0.0.1/24', 'fd00::1/64'], ['10.5.0.2/24', 'fd00::2/64'], 'fd00::1 fd00::2'],
    [['fe80::1/64', '10.0.0.1/24'], ['fe80::2/64', '10.5.0.2/24'], '10.0.0.1 10.5.0.2'],
    [['10.0.0.9/24', '10.0.0.1/24'], ['10.0.0.8/24', '10.0.0.2/24'], '10.0.0.1 10.0.0.2'],
    [['10.0.0.1/24'], ['fd00::2/64'], ''],
  ])('pairs %j with %j, from either end', (one, other, expected) => {
    const [there, back] = [pair(host(...one), host(...other)), pair(host(...other), host(...one))];
    const text = (...ends: ({ gid: string } | undefined)[]) =>
      ends.flatMap((end) => (end ? ipOfGid(Buffer.from(end.gid, 'hex')) : [])).join(' ');
    expect([text(there?.own, there?.theirs), text(back?.theirs, back?.own)]).toEqual([expected, expected]);
  });

  it('uses a GRH inside an InfiniBand subnet only if either port needs one', () => {
    const port = choosePort('nic', device({ ethernet: false, gids: MLX5 }), {});
    const needing = { ...port.address, needsGrh: true };
    const paths = [
      pathTo(port, port.address, MARKS),
      pathTo(port, needing, MARKS),
      pathTo({ ...port, address: needing }, port.address, MARKS),
    ];
    expect(paths.map((path) => path?.address.global)).toEqual([false, true, true]);
  });
});
