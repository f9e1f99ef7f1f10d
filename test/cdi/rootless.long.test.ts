import { chownSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { eventually, needs, Router, type Site } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Image } from './image.js';
import { rping } from './workloads.js';

const [USER, GROUP, STRANGER] = [54321, 54400, 54322];
const device = (name: string) => `--device=verbway.dev/rdma=${name}`;

describe.runIf(needs('root', 'podman', 'runc', 'slirp4netns', 'newuidmap', 'rping'))('rootless podman', () => {
  const scope = suiteScope();
  let router: Router;
  let image: Image;
  let enter: string[];
  let home: string;

  const as = (uid: number, argv: string[]) => {
    const drop = ['setpriv', `--reuid=${uid}`, `--regid=${uid}`, uid === USER ? `--groups=${GROUP}` : '--clear-groups'];
    const variables = [`HOME=${home}`, `XDG_RUNTIME_DIR=${home}/run`, 'PATH=/usr/bin:/usr/sbin', 'USER=tester'];
    return scope.start([...enter, ...drop, 'env', '-i', '-C', '/', ...variables, ...argv]);
  };
  const podman = (...args: string[]) =>
    as(USER, [
      'podman',
      '--runtime=runc',
      '--storage-driver=vfs',
      '--cgroup-manager=cgroupfs',
      '--events-backend=none',
      ...args,
    ]);
  const start = (flags: string[], ...argv: string[]) =>
    podman('run', '--interactive', '--stop-timeout=0', ...flags, '--rootfs', image.root, ...argv);
  const grant = (...args: string[]) => router.cli(['grant', ...args]).succeeded();

  /** A call to the users' socket; gives the status and the body. */
  async function call(uid: number, method: string, path: string, body?: object) {
    const script = `const [socketPath, method, path, body] = process.argv.slice(1);
      require('http').request({ socketPath, method, path, headers: body ? { 'content-type': 'application/json' } : {} },
        async (reply) => console.log(reply.statusCode, (await reply.toArray()).join(''))).end(body);`;
    const args = [join(router.runDir, 'users/api.sock'), method, path, ...(body ? [JSON.stringify(body)] : [])];
    return as(uid, ['/run/node', '-e', script, ...args]).succeeded();
  }

  beforeAll(async () => {
    router = await Router.start(scope);
    for (const tenant of ['blue', 'green']) await router.api('PUT', `/v1/tenants/${tenant}`, {});
    home = scope.directory();
    mkdirSync(join(home, 'run'), { mode: 0o700 });
    for (const path of [home, join(home, 'run')]) chownSync(path, USER, USER);
    const etc = scope.directory();
    writeFileSync(join(etc, 'passwd'), `${readFileSync('/etc/passwd')}tester:x:${USER}:${USER}::${home}:/bin/sh\n`);
    for (const name of ['subuid', 'subgid']) writeFileSync(join(etc, name), 'tester:300000:65536\n');
    const prepare = `mount -t tmpfs -o mode=755 tmpfs /run; mount -t tmpfs tmpfs /dev/shm; mkdir /run/cdi
      for file in "$0"/*; do mount --bind "$file" "/etc/\${file##*/}"; done
      touch /run/node; mount --bind "$1" /run/node; echo ready; exec cat`;
    const inNetwork = ['nsenter', `--target=${router.namespace.pid}`, '--net'];
    const holder = scope.start([...inNetwork, 'unshare', '--mount', 'sh', '-ec', prepare, etc, process.execPath]);
    await holder.printed(/ready/);
    enter = ['nsenter', `--target=${holder.pid}`, '--net', '--mount'];
    await router.cli(['cdi', 'generate', '--output', `/proc/${holder.pid}/root/run/cdi/verbway.json`]).succeeded();
    image = new Image(scope, ['ibv_devinfo', 'rping']);
    await scope.start(['chown', '-hR', `${USER}:${USER}`, image.root]).succeeded();
    // This ends the process that holds podman's user namespace.
    scope.defer(() => podman('system', 'migrate').finished());
    await podman('ps').succeeded();
    scope.defer(() => podman('rm', '--all', '--force', '--time=0').finished());
  });

  it('gets only a tenant that its user or group was granted, and is told whom to ask', async () => {
    const refusal = async (tenant: string) => (await start(['--rm', device(tenant)], 'ibv_devinfo').finished()).stderr;
    expect(await refusal('blue')).toContain('verbway grant add TENANT');
    await grant('add', 'blue', '--group', String(GROUP));
    expect(await grant('list')).toMatch(/^blue +- +54400$/m);
    expect(await refusal('green')).toContain(`verbway grant add green --user ${USER}`);
    expect(await start(['--rm', '--user=1000', device('blue')], 'ibv_devinfo', '-v').succeeded()).toContain(
      '::ffff:10.0.2.100',
    );
    await eventually(async () => expect(await router.api('GET', '/v1/attachments')).toEqual([]));
  });

  it("starts containers that have the same address, and keeps one's cap through a restart", async () => {
    const held = start(['--name=held', device('blue')], 'sh', '-c', 'ibv_devinfo; exec busybox sleep 600');
    await held.printed(/PORT_ACTIVE/);
    const [{ id }] = await router.api('GET', '/v1/endpoints');
    expect(await start(['--rm', device('blue')], 'ibv_devinfo', '-v').succeeded()).toContain('::ffff:10.0.2.100');

    await router.api('PUT', `/v1/endpoints/${id}/qos`, { rateLimit: '1Gbps' });
    await router.program.stop();
    await router.launch();
    await podman('restart', '--time=0', 'held').succeeded();
    await eventually(async () => {
      const endpoints = await router.api('GET', '/v1/endpoints');
      expect(endpoints).toMatchObject([{ id: expect.not.stringMatching(id), qos: { rateLimit: '1Gbps' } }]);
    });
  });

  it("shows a user nothing of the router's, or of another user's", async () => {
    const [{ id, socket, endpoint }] = await router.api('GET', '/v1/attachments');
    expect(await call(STRANGER, 'GET', '/v1/attachments')).toMatch(/^403 .*user 54322 has no tenant/);
    await grant('add', 'blue', '--user', String(STRANGER));
    expect(await call(STRANGER, 'GET', '/v1/attachments')).toBe('200 []\n');
    expect(await call(STRANGER, 'DELETE', `/v1/attachments/${id}`)).toMatch(/^404/);
    expect(await call(STRANGER, 'POST', '/v1/attachments', { endpointId: endpoint.id })).toMatch(/^404/);
    expect(await call(USER, 'PUT', '/v1/tenants/blue', {})).toMatch(/^404/);
    expect(await call(USER, 'PUT', `/v1/endpoints/${endpoint.id}/qos`, {})).toMatch(/^404/);
    const statuses = [USER, STRANGER].map(async (uid) => (await as(uid, ['test', '-S', socket]).finished()).status);
    expect(await Promise.all(statuses)).toEqual([0, 1]);
  });

  it('connects two containers on a network of their own', async () => {
    await podman('network', 'create', '--subnet=10.91.0.0/24', 'own').succeeded();
    const site = (address: string) =>
      ({
        address,
        start: (argv) => start(['--rm', '--network=own', `--ip=${address}`, device('blue')], ...argv),
      }) as Site;
    expect(await rping({ server: site('10.91.0.11'), client: site('10.91.0.12') })).toMatch(/rdma-ping-2/);
  });

  it('loses the device with the grant, and the grant with the tenant', async () => {
    await grant('remove', 'blue', '--group', String(GROUP));
    expect(await router.api('GET', '/v1/attachments')).toEqual([]);
    expect(
      (await podman('exec', 'held', 'env', 'LD_AUDIT=/dev/verbway-lib/libverbway-audit.so', 'ibv_devinfo').finished())
        .status,
    ).not.toBe(0);
    await router.api('DELETE', '/v1/tenants/blue');
    await router.api('PUT', '/v1/tenants/blue', {});
    await eventually(async () => expect(await router.api('GET', '/v1/grants')).toEqual([]));
  });
});
