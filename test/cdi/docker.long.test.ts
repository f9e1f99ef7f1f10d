import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, Router, type Site, tool } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { cgroupParent } from './cgroups.js';
import { Image } from './image.js';
import { bandwidthRun, rping } from './workloads.js';

const [DAEMON, CLIENT] = ['usr/sbin/dockerd', 'usr/bin/docker'].map((path) => tool('docker', path));
const DEVICE = '--device=verbway.dev/rdma=blue';

describe.runIf(needs('root', DAEMON, 'containerd', 'runc', 'rping', 'ib_write_bw'))(
  'Docker with CDI switched on',
  () => {
    const scope = suiteScope();
    let router: Router;
    let socket: string;
    const docker = (...args: string[]) =>
      scope.start([CLIENT, `--host=unix://${socket}`, ...args], { env: { HOME: '/nonexistent' } });
    const endpoints = () => router.api('GET', '/v1/endpoints');

    beforeAll(async () => {
      router = await Router.start(scope);
      await router.api('PUT', '/v1/tenants/blue', {});
      const home = scope.directory();
      socket = join(home, 'docker.sock');
      await router.cli(['cdi', 'generate', '--output', join(home, 'cdi/verbway.json')]).succeeded();
      const settings = {
        features: { cdi: true },
        // The rest keeps it to the test.
        'cdi-spec-dirs': [join(home, 'cdi')],
        hosts: [`unix://${socket}`],
        group: 'root',
        'storage-driver': 'vfs',
        'cgroup-parent': cgroupParent(scope),
        'exec-opts': ['native.cgroupdriver=cgroupfs'],
        'default-ulimits': { nofile: { Name: 'nofile', Hard: 1024, Soft: 1024 } },
        iptables: false,
        'userland-proxy': false,
      };
      writeFileSync(join(home, 'daemon.json'), JSON.stringify(settings));
      const isolate =
        'for path in /run /var/lib /etc/docker; do [ ! -d $path ] || mount -t tmpfs tmpfs $path; done; exec "$@"';
      const inNetwork = ['nsenter', `--target=${router.namespace.pid}`, '--net', 'unshare', '--mount'];
      const daemon = scope.start(
        [...inNetwork, 'sh', '-ec', isolate, 'sh', DAEMON, `--config-file=${home}/daemon.json`],
        {
          env: { PATH: `${tool('docker', 'usr/sbin')}:/usr/bin:/usr/sbin` },
        },
      );
      await daemon.printed(/API listen on/, 60_000);
      scope.defer(async () => {
        const ids = (await docker('ps', '--all', '--quiet').succeeded()).split('\n').filter(Boolean);
        await docker('rm', '--force', ...ids).finished();
      });
      const archive = join(home, 'image.tar');
      await scope
        .start(['tar', '-cf', archive, '-C', new Image(scope, ['ibv_devinfo', 'rping', 'ib_write_bw']).root, '.'])
        .succeeded();
      await docker('import', archive, 'tools').succeeded();
      await docker('network', 'create', '--subnet=10.92.0.0/24', 'own').succeeded();
    });

    it('connects two containers by their own addresses, and frees their endpoints', async () => {
      const site = (address: string) => {
        const flags = [
          '--rm',
          '--interactive',
          '--user=1000',
          '--cap-drop=all',
          '--read-only',
          '--network=own',
          `--ip=${address}`,
        ];
        return { address, start: (argv) => docker('run', ...flags, DEVICE, 'tools', ...argv) } as Site;
      };
      expect(await rping({ server: site('10.92.0.11'), client: site('10.92.0.12') })).toMatch(/rdma-ping-2/);
      expect(await bandwidthRun({ server: site('10.92.0.13'), client: site('10.92.0.14') }, 'ib_write_bw')).toEqual([
        65536, 20,
      ]);
      await eventually(async () => expect(await endpoints()).toEqual([]));
    });

    it("keeps a container's cap through a restart, on the default network", async () => {
      await docker('run', '--detach', '--name=held', DEVICE, 'tools', 'busybox', 'sleep', '600').succeeded();
      expect(await docker('exec', 'held', 'ibv_devinfo', '-v').succeeded()).toContain('::ffff:172.17.0.2');
      expect(await router.cli(['endpoint', 'list']).succeeded()).toMatch(/ held$/m);
      const [{ id }] = await endpoints();
      await router.api('PUT', `/v1/endpoints/${id}/qos`, { messageRate: 500 });
      await docker('restart', '--time=0', 'held').succeeded();
      await eventually(async () =>
        expect(await endpoints()).toMatchObject([{ id: expect.not.stringMatching(id), qos: { messageRate: 500 } }]),
      );
    });
  },
);
