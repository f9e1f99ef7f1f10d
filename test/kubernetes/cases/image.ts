import { expect, it } from 'vitest';
import type { Cases } from '../installation.js';

export default ((shared) => {
  it("has a supported Node, an rdma-core that loads, and libraries that fit old pods' glibc", async () => {
    const { name } = (await shared.daemonOn(shared.first)).metadata;
    const inImage = (script: string) =>
      shared.cluster.kubectl('exec', '-n', 'verbway', name, '--', 'sh', '-ec', script);
    const providers = await inImage(
      'node --version; ldd -r /usr/lib/*/libibverbs.so.1 /usr/lib/*/librdmacm.so.1 /usr/lib/*/libibverbs/*.so',
    );
    expect(providers).toMatch(/^v24\./);
    for (const driver of ['mlx5', 'bnxt_re', 'irdma', 'ionic', 'efa'])
      expect(providers).toContain(`/lib${driver}-rdmav`);
    expect(providers).not.toMatch(/not found|undefined symbol/);
    const needed = await inImage(
      String.raw`grep -aho --directories=skip 'GLIBC_2\.[0-9]*' /opt/verbway/build/lib/*.so*`,
    );
    expect(
      Math.max(
        ...needed
          .trim()
          .split('\n')
          .map((version) => Number(version.split('.')[1])),
      ),
    ).toBeLessThanOrEqual(28);
  });
}) satisfies Cases;
