import { readdirSync, readFileSync } from 'node:fs';
import { beforeAll, describe, expect, it } from 'vitest';
import { bindOptions, CONTAINER_ENVIRONMENT } from '../../agent/wiring/edits.js';
import { staticMounts, type ViewKind, viewOf, writeStaticFiles } from '../../agent/wiring/static-files.js';
import { built, needs, Router, type Site } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Image } from './image.js';
import { Bundle, type Runtime } from './sandbox.js';
import { bandwidthRun } from './workloads.js';

describe.runIf(needs('root', 'runsc', 'runc', 'busybox', 'ibstat', 'ib_write_bw'))(
  'the mounts that kubelet is given',
  () => {
    const scope = suiteScope();
    let router: Router;
    let image: Image;
    let files: string;
    beforeAll(async () => {
      router = await Router.start(scope);
      image = new Image(scope, ['ibstat', 'ibv_devinfo', 'ib_write_bw', built('in-sandbox')]);
      files = scope.directory();
      await writeStaticFiles(files);
    });

    async function pod(runtime: Runtime, kind: ViewKind, address: string) {
      const endpoint = { tenant: 'pods', addresses: [address] };
      const { directory } = await router.api('POST', '/v1/attachments', { endpoint, createTenant: true });
      const bundle = new Bundle(scope, image, { runtime, hostNetwork: kind === 'host' });
      const mounts = staticMounts(files, directory, viewOf(files, kind)).map((mount) => {
        return { destination: mount.containerPath, type: 'bind', source: mount.hostPath, options: bindOptions(mount) };
      });
      const env = Object.entries(CONTAINER_ENVIRONMENT).map((entry) => entry.join('='));
      return { address, start: (argv) => bundle.start(argv, { mounts, env }) } as Site;
    }

    it.concurrent.each([
      ['runc', 'private', 'Linux', '10.6.0.1'],
      ['runsc', 'sandbox', 'gVisor', '10.6.0.2'],
    ] as const)('give a cleared environment the device under %s', async (runtime, kind, kernel, address) => {
      const script = 'in-sandbox; test -c /dev/infiniband/uverbs0; ibstat -l; env -i /bin/ibv_devinfo';
      const output = await (await pod(runtime, kind, address)).start(['sh', '-ec', script]).succeeded();
      expect(output).toMatch(new RegExp(`^${kernel}\nvway0\n[^]*PORT_ACTIVE`));
    });

    it.concurrent('keep every interface of the host for a pod on its network', async () => {
      const script = 'cd /sys/class/net; for name in *; do echo $name $(cat $name/ifindex); done';
      const output = await (await pod('runc', 'host', '10.6.0.3')).start(['sh', '-ec', script]).succeeded();
      const lineOf = (name: string) => `${name} ${readFileSync(`/sys/class/net/${name}/ifindex`, 'utf8').trim()}`;
      expect(output.trim().split('\n').sort()).toEqual(readdirSync('/sys/class/net').map(lineOf).sort());
    });

    it.concurrent('let perftest run in a sandbox', async () => {
      const pair = {
        server: await pod('runc', 'private', '10.6.0.4'),
        client: await pod('runsc', 'sandbox', '10.6.0.5'),
      };
      expect(await bandwidthRun(pair, 'ib_write_bw')).toEqual([65536, 20]);
    });
  },
);
