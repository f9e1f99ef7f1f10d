import { spawnSync } from 'node:child_process';
import { readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { built, eventually, needs, Router, run, type Site } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Image, librariesOf, RDMA_LIBRARY } from './image.js';
import { Podman } from './podman.js';
import { bandwidthRun, rping } from './workloads.js';

const PROGRAMS = ['ibv_devinfo', 'ibstat', 'rping', 'ib_write_bw'];
const device = (name: string) => `--device=verbway.dev/rdma=${name}`;
const sh = (script: string) => ['sh', '-ec', script];

describe.runIf(needs('root', 'podman', 'runc', 'busybox', 'musl-gcc', 'setcap', ...PROGRAMS))(
  'podman with the CDI flag',
  () => {
    const scope = suiteScope();
    let podman: Podman;
    let router: Router;
    let bare: Image;
    let stale: Image;
    const endpointsOf = (tenant: string) => router.api('GET', `/v1/endpoints?tenant=${tenant}`);
    const specFile = () => `${podman.root}/run/cdi/verbway.json`;
    const offers = (name: string) => () => readFileSync(specFile(), 'utf8').includes(`"name": "${name}"`);

    beforeAll(async () => {
      router = await Router.start(scope);
      podman = await Podman.create(scope, router.namespace);
      await router.cli(['cdi', 'generate', '--output', specFile()]).succeeded();
      // Created after the spec, which has to follow.
      for (const tenant of ['blue', 'pod', '7up']) await router.api('PUT', `/v1/tenants/${tenant}`, {});
      await router.api('PUT', '/v1/tenants/fenced', { cidrs: ['192.168.0.0/24'] });
      await router.api('PUT', '/v1/endpoints/db', { tenant: '7up', addresses: ['10.1.2.3'], deviceName: 'db0' });
      await eventually(offers('endpoint.db'));

      bare = new Image(scope, [...PROGRAMS, built('open-device-dlopen'), built('gid-changes')]);
      const musl = join(scope.directory(), 'musl-program');
      spawnSync('musl-gcc', ['-x', 'c', '-', '-o', musl], {
        input: 'int puts(const char *); int main() { puts("musl"); }',
      });
      bare.add(musl, '/bin/musl-program');
      bare.add(`/lib/ld-musl-${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}.so.1`);

      stale = new Image(scope, [...PROGRAMS, built('open-device-rpath')], /^$/);
      for (const library of librariesOf(['rping']).filter((path) => RDMA_LIBRARY.test(path))) {
        stale.add(library, `/opt/private/${basename(library)}`);
      }
      stale.add('/usr/bin/ibv_devinfo', '/bin/capable');
      await run(['setcap', 'cap_net_bind_service+ep', join(stale.root, 'bin/capable')]);
    });

    it('connects two containers by their own addresses, and frees their endpoints', async () => {
      // The server's address is fixed only so that the client can be told it.
      const site = (...flags: string[]) =>
        ({ start: (argv) => podman.start(bare, [device('blue'), ...flags], argv) }) as Site;
      const pairAt = (address: string) => ({
        server: { ...site(`--ip=${address}`, `--name=at-${address}`, '--replace'), address } as Site,
        client: site(),
      });
      expect(await rping(pairAt('10.88.7.1'))).toMatch(/rdma-ping-2/);
      expect(await bandwidthRun(pairAt('10.88.8.1'), 'ib_write_bw')).toEqual([65536, 20]);
      await eventually(async () => expect(await endpointsOf('blue')).toEqual([]));
    });

    it("lists an endpoint with its container's name", async () => {
      const program = podman.start(bare, [device('blue'), '--name=db-7'], sh('echo up; read line'));
      await program.printed(/up/);
      expect(await router.cli(['endpoint', 'list']).succeeded()).toMatch(/ db-7$/m);
      program.write('\n');
      await program.succeeded();
    });

    it.concurrent('works in a locked-down image with no RDMA libraries, and disturbs no other program', async () => {
      const flags = ['--user=1000', '--cap-drop=all', '--read-only', '--env=LD_LIBRARY_PATH=/mine', '--ip=10.88.9.1'];
      const script = `ibv_devinfo -v; ibstat; cat /sys/class/net/eth0/mtu; echo "$LD_LIBRARY_PATH"; musl-program
      open-device-dlopen libibverbs.so librdmacm.so; open-device-dlopen libibverbs.so.1 librdmacm.so.1`;
      const program = podman.start(bare, [device('default'), ...flags], sh(script));
      expect(await program.succeeded()).toMatch(
        /::ffff:10\.88\.9\.1[\s\S]*State: Active[\s\S]*\n1500\n\/mine\nmusl\nvway0\nvway0\n$/,
      );
      expect(program.stderr).not.toMatch(/ld\.so|verbway:/);
    });

    it.concurrent('beats the image’s own libraries, also by RPATH, with a cleared environment or with capabilities', async () => {
      const script = 'open-device-rpath; env -i /bin/open-device-rpath; capable -l';
      const output = await podman.start(stale, [device('default'), '--user=1000'], sh(script)).succeeded();
      expect(output).toMatch(/^vway0\nvway0\n1 HCA found:\s+vway0/);
    });

    it.concurrent('keeps what the image itself preloads', async () => {
      const image = new Image(scope, ['ibv_devinfo']);
      writeFileSync(join(image.root, 'etc/ld.so.preload'), 'libgcc_s.so.1');
      const script = 'env -i /bin/ibv_devinfo -l; env -i LD_TRACE_LOADED_OBJECTS=1 /bin/stdbuf';
      expect(await podman.start(image, [device('default')], sh(script)).succeeded()).toMatch(/vway0[\s\S]*libgcc_s/);
      expect(readFileSync(join(image.root, 'etc/ld.so.preload'), 'utf8')).toBe('libgcc_s.so.1');
    });

    it.concurrent('serves a cleared environment in an image that cannot be written', async () => {
      const image = new Image(scope, ['ibv_devinfo']);
      // podman makes this link if it is missing.
      symlinkSync('/proc/mounts', join(image.root, 'etc/mtab'));
      await podman.beside(['mount', '--bind', '-o', 'ro', image.root, image.root]).succeeded();
      const flags = [device('default'), '--passwd=false'];
      expect(await podman.start(image, flags, ['env', '-i', '/bin/ibv_devinfo', '-l']).succeeded()).toMatch(/vway0/);
    });

    it.concurrent('gives only loopback with no network, and takes the device name from an annotation', async () => {
      const flags = [device('default'), '--network=none', '--annotation=verbway.dev/device-name=mlx5_0'];
      const output = await podman.start(bare, flags, sh('ibv_devinfo -v; ibstat -l')).succeeded();
      expect(output).toMatch(/::ffff:127\.0\.0\.1[\s\S]*\nmlx5_0\n$/);
    });

    it.concurrent('attaches a named endpoint, in a user namespace', async () => {
      const flags = [device('endpoint.db'), '--network=none', '--uidmap=0:100000:65536'];
      expect(await podman.start(bare, flags, ['env', '-i', '/bin/ibv_devinfo', '-v']).succeeded()).toMatch(
        /db0[\s\S]*::ffff:10\.1\.2\.3/,
      );
    });

    it.concurrent('refuses to start a container whose address its tenant does not allow', async () => {
      const program = await podman.start(bare, [device('fenced')], ['ibv_devinfo']).finished();
      expect(program.status).not.toBe(0);
      expect(program.stderr).toMatch(/verbway: .*192\.168\.0\.0\/24/);
    });

    it('follows a container that is disconnected from its network, and gives the address to the next', async () => {
      await router.api('PUT', '/v1/tenants/moving', {});
      await eventually(offers('moving'));
      const flags = [device('moving'), '--ip=10.88.6.1'];
      const old = podman.start(bare, [...flags, '--name=old'], ['gid-changes']);
      await old.printed(/gids ::ffff:10\.88\.6\.1\./);
      await podman.call('network', 'disconnect', 'podman', 'old').succeeded();
      const heir = podman.start(bare, flags, sh('echo ready; read -r _'));
      await Promise.all([old.printed(/gids ::ffff:127\.0\.0\.1\./), heir.printed(/ready/)]);
      const [, { id }] = await endpointsOf('moving');
      await eventually(
        async () => (await router.api('GET', '/v1/tenants/moving/addresses/10.88.6.1')).endpointId === id,
      );
      heir.write('\n');
      await Promise.all([heir.succeeded(), podman.call('kill', 'old').succeeded()]);
    });

    it('has doctor name a container whose libraries have been deleted', async () => {
      const program = podman.start(bare, [device('default')], sh('echo ready; read -r _'));
      await program.printed(/ready/);
      const doctor = async () => (await router.cli(['doctor']).finished()).stdout;
      expect(await doctor()).not.toMatch(/FAULT/);
      rmSync(join(router.stateDir, 'installed'), { recursive: true });
      expect(await doctor()).toMatch(/FAULT +CDI spec: no container can start[\s\S]*FAULT +containers: .* no device/);
      await router.program.stop();
      await router.launch();
      program.write('\n');
      await program.succeeded();
    });

    it('shares the endpoint within a network namespace, across a restart of the router', async () => {
      const script = sh('ibv_devinfo >/dev/null; echo ready; read -r _; ibv_devinfo');
      const first = podman.start(bare, [device('pod'), '--name=first'], script);
      const leaver = podman.start(bare, [device('blue')], sh('echo ready; read -r _'));
      await Promise.all([first.printed(/ready/), leaver.printed(/ready/)]);
      const second = podman.start(bare, [device('pod'), '--network=container:first'], script);
      await second.printed(/ready/);
      expect(await endpointsOf('pod')).toHaveLength(1);

      await router.program.stop();
      leaver.write('\n');
      await leaver.succeeded();
      await router.launch();
      for (const program of [second, first]) {
        program.write('\n');
        expect(await program.succeeded()).toMatch(/PORT_ACTIVE/);
      }
      await eventually(async () => expect([await endpointsOf('pod'), await endpointsOf('blue')]).toEqual([[], []]));
    });

    it('drops a deleted tenant from the spec', async () => {
      await router.api('PUT', '/v1/tenants/brief', {});
      await eventually(offers('brief'));
      await router.api('DELETE', '/v1/tenants/brief');
      await eventually(() => expect(offers('brief')()).toBe(false));
    });
  },
);
