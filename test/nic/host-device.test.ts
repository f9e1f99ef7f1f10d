import { describe, expect, it } from 'vitest';
import { candidateDevices, choosePort } from '../../router/nic/host-port.js';
import { gidOf } from '../../src/common/addresses.js';
import { VERBWAY } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const [ROCE_V1, ROCE_V2] = [1, 2];
const [DOWN, ACTIVE] = [1, 4];

function device(...ports: { state?: number; ethernet?: boolean; gids: [string, number][] }[]) {
  const described = ports.map(({ state = ACTIVE, ethernet = true, gids }, index) => ({
    ...{ number: index + 1, state, ethernet, activeMtu: 5, lid: 7, maxMessageBytes: 2 ** 30 },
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
    const index = (gids: [string, number][]) => choosePort('nic', device({ gids }), {}).gidIndex;
    expect([8, 6, 2, 1].map((count) => index(MLX5.slice(0, count)))).toEqual([7, 3, 1, 0]);
  });

  it("takes InfiniBand's first GID, and its LID", () => {
    const port = choosePort('nic', device({ ethernet: false, gids: MLX5 }), {});
    expect(port).toMatchObject({ gidIndex: 0, address: { lid: 7, ethernet: false } });
  });

  it('takes the first active port, unless one is named', () => {
    const twoPorts = device({ state: DOWN, gids: MLX5 }, { gids: MLX5 });
    expect(choosePort('nic', twoPorts, { gidIndex: 2 })).toMatchObject({ number: 2, gidIndex: 2 });
    expect(() => choosePort('nic', twoPorts, { device: 'nic:1' })).toThrow(/nic port 1 is down; check its cable/);
    expect(() => choosePort('nic', twoPorts, { device: 'nic:3' })).toThrow(/nic has no port "3"; it has 2/);
  });

  it('names what there is when the device or the GID is missing', () => {
    expect(() => candidateDevices(['b', 'a'], { device: 'c' })).toThrow(/no RDMA device "c"; this host has b, a/);
    expect(() => candidateDevices([], {})).toThrow(/no RDMA device; load its driver/);
    expect(() => choosePort('nic', device({ gids: MLX5.slice(0, 2) }), { gidIndex: 5 })).toThrow(/may be 0, 1/);
    expect(() => choosePort('nic', device({ gids: [] }), {})).toThrow(/give its interface an address/);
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
