import { readFileSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { passthroughSpec } from '../../agent/cdi/passthrough/spec.js';
import type { Spec } from '../../agent/cdi/spec.js';
import { VERBWAY } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { DRIVERS, HostFixture, LAYOUTS } from './host-fixture.js';

/** What a container gets with one device: nodes, and host paths by container path. */
function given(spec: Spec, name: string) {
  const edits = [spec.containerEdits, spec.devices.find((device) => device.name === name)?.containerEdits ?? {}];
  const mounts = edits.flatMap((edit) => edit.mounts ?? []);
  return {
    nodes: edits.flatMap((edit) => edit.deviceNodes ?? []).map(({ path }) => path),
    files: Object.fromEntries(mounts.map((mount) => [mount.containerPath, mount.hostPath])),
    writable: mounts.filter(({ options }) => !options.includes('ro')),
  };
}

describe.each(Object.entries(LAYOUTS))('pass-through on a %s host', (_, directory) => {
  const scope = suiteScope();
  let host: HostFixture;
  beforeAll(() => {
    host = new HostFixture(scope.directory(), directory);
  });

  it.each(Object.keys(DRIVERS).map((provider, index) => [provider, index] as const))(
    'hands over %s',
    (provider, index) => {
      const { spec, warnings } = passthroughSpec(host.root);
      const plugin = `${directory}/libibverbs/lib${provider}-rdmav57.so`;
      const driverFile = `/etc/libibverbs.d/${provider}.driver`;
      const libraries = ['ibverbs.so.1', 'rdmacm.so.1', 'nl-3.so.200', 'nl-route-3.so.200', 'mlx5.so.1', 'efa.so.1'];
      if (provider === 'ionic') libraries.push('firmware.so.2');
      const inBothLayouts = Object.values(LAYOUTS).flatMap((target) =>
        libraries.map((name) => [`${target}/lib${name}`, `${directory}/lib${name}.2.3`]),
      );
      expect(warnings).toEqual([]);
      expect(given(spec, `dev${index}`)).toEqual({
        nodes: ['/dev/infiniband/rdma_cm', `/dev/infiniband/uverbs${index + 10}`],
        files: {
          ...Object.fromEntries(inBothLayouts),
          [driverFile]: driverFile,
          [plugin]: ['mlx5', 'efa'].includes(provider) ? `${directory}/lib${provider}.so.1.2.3` : plugin,
        },
        writable: [],
      });
      expect(given(spec, 'all').nodes).toContain(`/dev/infiniband/uverbs${index + 10}`);
      expect(given(spec, 'all').files).toHaveProperty([plugin]);
    },
  );
});

describe('pass-through on a host that changes', () => {
  const scope = suiteScope();
  const cdi = (...args: string[]) => scope.start([...VERBWAY, 'cdi', ...args]).finished();

  it('warns of what it cannot serve, and notices that the spec is stale', async () => {
    const host = new HostFixture(scope.directory(), LAYOUTS.debian);
    const [file, root] = [join(scope.directory(), 'host.json'), `--root=${host.root}`];
    expect(await cdi('generate', '--passthrough', root, '--output', file)).toMatchObject({ status: 0, stderr: '' });
    expect(JSON.parse(readFileSync(file, 'utf8'))).toMatchObject({
      cdiVersion: '0.3.0',
      kind: 'verbway.dev/host-rdma',
    });
    expect((await cdi('validate', file, root)).status).toBe(0);

    const plugin = (release: number) => host.path(`${LAYOUTS.debian}/libibverbs/libirdma-rdmav${release}.so`);
    renameSync(plugin(57), plugin(34));
    rmSync(host.path('/sys/class/infiniband/dev0'));
    host.device('new', 8, 'efa');
    host.device('bad name', 9, 'efa');
    const stale = await cdi('validate', file, root);
    expect(stale.status).toBe(1);
    expect(stale.stdout).toMatch(/"dev0" is in the file but[\s\S]*"dev4" has changed[\s\S]*"new" is on the host but/);
    expect(stale.stderr).toMatch(/"bad name" is left out[\s\S]*dev4 .*provider "irdma" is not installed/);
  });

  it('refuses a host with no device', async () => {
    const program = await cdi('list', '--passthrough', '--root', scope.directory());
    expect(program).toMatchObject({ status: 1, stderr: expect.stringContaining('no usable RDMA device') });
  });
});
