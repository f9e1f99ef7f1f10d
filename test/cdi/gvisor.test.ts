import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { Streams } from '../paths/streams.js';
import { AS_NOBODY } from '../run/ordinary-user.js';
import { built, eventually, needs, Router, run } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Image } from './image.js';
import { bundleSite } from './sandbox.js';
import { bandwidthRun, rping } from './workloads.js';

const BANDWIDTH = ['ib_send_bw', 'ib_write_bw', 'ib_read_bw'];

describe.runIf(needs('root', 'runsc', 'runc', 'busybox', 'rping', 'ibstat', ...BANDWIDTH))('gVisor', () => {
  const scope = suiteScope();
  let router: Router;
  let image: Image;
  beforeAll(async () => {
    router = await Router.start(scope);
    image = new Image(scope, ['rping', 'ibstat', 'ibv_devinfo', ...BANDWIDTH]);
  });

  it.concurrent.each(['runsc', 'runc'] as const)(
    'shows the device to a cleared environment in a bundle for %s',
    async (runtime) => {
      const site = bundleSite(router, image, { runtime, tenant: runtime, address: '10.5.0.9' });
      expect(await site.start(['sh', '-c', 'ibstat; env -i /bin/ibv_devinfo']).succeeded()).toMatch(
        /CA 'vway0'[\s\S]*State: Active[\s\S]*PORT_ACTIVE/,
      );
      await eventually(async () => expect(await router.api('GET', `/v1/endpoints?tenant=${runtime}`)).toEqual([]));
    },
  );

  it.each(['runsc', 'runc'] as const)('serves a user namespace and no other user, under %s', async (runtime) => {
    const hostId = 100000;
    const owned = new Image(scope, ['ibv_devinfo']);
    await run(['chown', '-hR', `${hostId}:${hostId}`, owned.root]);
    const site = bundleSite(router, owned, { runtime, tenant: `${runtime}-ids`, address: '10.5.0.9', hostId });
    const program = site.start(['sh', '-c', 'ibv_devinfo && read -r _']);
    await program.printed(/vway0[\s\S]*PORT_ACTIVE/);

    const sockets = (await run(['find', router.runDir, '-type', 's'])).trim().split('\n');
    const reachable = 'for path; do [ ! -w "$path" ] || echo "$path"; done';
    expect(await run([...AS_NOBODY, 'sh', '-c', reachable, 'sh', ...sockets])).toBe('');

    program.write('\n');
    await program.succeeded();
    if (runtime === 'runsc') expect(readdirSync(join(router.runDir, 'gates'))).toEqual([]);
  });

  it('gives two sandboxes a direct channel, and takes it away in mid-stream', async () => {
    const tenant = 'channel';
    image.add(built('streams'));
    const [server, client] = ['10.5.0.1', '10.5.0.2'].map((address) =>
      bundleSite(router, image, { runtime: 'runsc', tenant, address }),
    );
    const streams = await Streams.start({ server, client }, router, tenant);
    await router.api('PUT', `/v1/tenants/${tenant}`, { direct: false });
    await streams.take('switch');
    await router.api('PUT', `/v1/tenants/${tenant}`, {});
    await streams.take('direct');
    await streams.finish();
  });

  it.concurrent.each([
    ['runsc', 'staged'],
    ['runsc', 'mapped'],
    ['runc', 'staged'],
    ['runc', 'mapped'],
  ] as const)('moves data between a sandbox and %s, %s', async (runtime, memory) => {
    const tenant = `${runtime}-${memory}`;
    const pair = {
      server: bundleSite(router, image, { runtime, tenant, memory, address: '10.5.0.1' }),
      client: bundleSite(router, image, { runtime: 'runsc', tenant, memory, address: '10.5.0.2' }),
    };
    expect(await rping(pair)).toMatch(/rdma-ping-2/);
    for (const program of BANDWIDTH) expect(await bandwidthRun(pair, program)).toEqual([65536, 20]);
  });
});
