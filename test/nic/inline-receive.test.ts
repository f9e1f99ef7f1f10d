import { afterEach, describe, expect, it, vi } from 'vitest';
import type { NicCalls } from '../../router/engine/nic.js';
import { openHostDevice } from '../../router/nic/host-device.js';

const VENDORS: Record<string, number> = { hns_0: 0x19e5, mlx5_0: 0x02c9 };
const PORT = { number: 1, state: 4, ethernet: false, gids: [{ index: 0, type: 0, gid: Buffer.alloc(16, 1) }] };

/** A host with these devices. `seen` gets the setting as a provider would read it, at each opening and each new QP. */
function host(names: string[], seen: unknown[] = []) {
  const made = async (handle: unknown) => {
    seen.push(process.env.MLX5_SCATTER_TO_CQE);
    return { handle };
  };
  return {
    deviceNames: async () => names,
    describe: async (name: string) => ({ vendorId: VENDORS[name], ports: [PORT] }),
    ...{ open: made, allocatePd: made, createCq: made, createQp: made, release: async () => {} },
  } as unknown as NicCalls;
}

describe('providers that copy a message to the address in its request', () => {
  afterEach(() => void vi.unstubAllEnvs());

  it.each([undefined, '1'])('turns that off for mlx5 before the device opens, from %s', async (value) => {
    vi.stubEnv('MLX5_SCATTER_TO_CQE', value);
    const seen: unknown[] = [];
    await openHostDevice(host(['mlx5_0'], seen), {});
    expect(new Set(seen)).toEqual(new Set(['0']));
  });

  it('refuses hns, and takes the next device', async () => {
    await expect(openHostDevice(host(['hns_0']), {})).rejects.toThrow(/cannot use hns_0: .*router's own memory/);
    expect((await openHostDevice(host(['hns_0', 'mlx5_0']), {})).handle).toBe('mlx5_0');
  });
});
