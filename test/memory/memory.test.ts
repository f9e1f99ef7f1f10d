import { machine } from 'node:os';
import { beforeAll, describe, expect, it } from 'vitest';
import { Image } from '../cdi/image.js';
import { Podman } from '../cdi/podman.js';
import { bundleSite } from '../cdi/sandbox.js';
import { built, Namespace, needs, Router, run, Site, tool } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';

const UNMAPPING = [built('unmapping'), built('static-buffer.so')];
const PASSED = /^ok\n$|\nok\n$/;
const seesUnmapping = machine() === 'x86_64';

it('finds every watched range that an unmapping overlaps, once', async () => {
  expect(await run([built('spans')])).toBe('');
});

describe.runIf(needs('userns'))("the library's hold on a process", () => {
  const scope = suiteScope();
  let router: Router;
  let site: Site;
  beforeAll(async () => {
    router = await Router.start(scope);
    site = new Site(router, await Namespace.create(scope), { flags: ['--ip', '10.77.0.1'] });
  });

  it.each(['staged', 'mapped'] as const)('ends with the last device, with %s memory', async (memory) => {
    expect(await site.with({ memory, tenant: memory }).run([built('closing')])).toMatch(PASSED);
  });

  describe.runIf(seesUnmapping)('a region dies with its mapping', () => {
    it('however that goes', async () => {
      expect(await site.run(UNMAPPING)).toMatch(PASSED);
    });

    it('with the library loaded far from glibc', async () => {
      const argv = [built('open-far-from-libc'), built('unmapping-module.so'), UNMAPPING[1]];
      expect(await site.run(argv)).toMatch(PASSED);
    });

    for (const [origin, ucm] of [
      ['the system', `/usr/lib/${machine()}-linux-gnu/libucm.so.0`],
      ['conda-forge', tool('fabrics', 'lib/libucm.so.0')],
    ]) {
      it.runIf(needs(ucm)).each(['ucm-first', 'ucm-later'])(`and UCX from ${origin} hears too: %s`, async (order) => {
        const argv = [...UNMAPPING, order, ucm];
        expect(await site.run(argv, { env: { LD_PRELOAD: ucm.replace('libucm', 'libucs') } })).toMatch(PASSED);
      });
    }
  });
});

describe.runIf(seesUnmapping && needs('root', 'podman', 'runc', 'runsc', 'busybox'))('in a container', () => {
  const scope = suiteScope();
  const BOTH = ['sh', '-ec', 'unmapping /bin/static-buffer.so; closing'];
  let router: Router;
  let image: Image;
  beforeAll(async () => {
    router = await Router.start(scope);
    image = new Image(scope, [built('unmapping'), built('closing'), built('static-buffer.so')]);
  });

  it('holds under gVisor', async () => {
    const site = bundleSite(router, image, { runtime: 'runsc', address: '10.5.0.9' });
    expect(await site.start(BOTH).succeeded()).toMatch(/\nok\nok\n$/);
  });

  it("holds for an ordinary user under podman's default seccomp profile", async () => {
    const podman = await Podman.create(scope, router.namespace);
    await router.cli(['cdi', 'generate', '--output', `${podman.root}/run/cdi/verbway.json`]).succeeded();
    const flags = ['--device=verbway.dev/rdma=default', '--user=1000', '--cap-drop=all'];
    expect(await podman.start(image, flags, BOTH).succeeded()).toMatch(/\nok\nok\n$/);
  });
});
