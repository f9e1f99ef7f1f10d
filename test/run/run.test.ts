import { existsSync } from 'node:fs';
import { beforeAll, describe, expect, it } from 'vitest';
import { runPair } from '../programs/pair.js';
import { built, eventually, Namespace, needs, oneHost, type Router, Site, VERBWAY } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';

const PORT = '/sys/class/infiniband/vway0/ports/1';
const sh = (script: string) => ['sh', '-c', script];
const WAIT = sh('echo ready; exec cat');

describe.runIf(needs('userns', 'ibstat', 'ib_write_bw'))('verbway run', () => {
  const scope = suiteScope();
  let router: Router;
  let site: Site;
  beforeAll(async () => {
    ({ router, server: site } = await oneHost(scope));
  });
  const endpointsOf = (tenant: string) => router.api('GET', `/v1/endpoints?tenant=${tenant}`);

  it.concurrent('passes on arguments, streams and status, and prints nothing of its own', async () => {
    const program = site.start([...sh('read -r line; echo "$line $1"; echo warning >&2; exit 7'), 'sh', '--tenant $x']);
    program.write('input\n');
    expect(await program.finished()).toMatchObject({ status: 7, stdout: 'input --tenant $x\n', stderr: 'warning\n' });
  });

  it.concurrent('passes on signals, and ends by the one that ended the command', async () => {
    const program = site.start(sh('trap "echo caught" USR1; echo ready; while :; do sleep 0.05; done'));
    await program.printed(/ready/);
    program.child.kill('SIGUSR1');
    await program.printed(/caught/);
    program.child.kill('SIGTERM');
    expect((await program.finished()).status).toBe('SIGTERM');
  });

  it.concurrent('takes the command and the endpoint with it when it is killed', async () => {
    const program = site.start(sh('echo ready; exec sleep 600'), { tenant: 'killed' });
    await program.printed(/ready/);
    expect(await endpointsOf('killed')).toHaveLength(1);
    program.child.kill('SIGKILL');
    // The command holds the output open for as long as it lives.
    await program.finished();
    await eventually(async () => expect(await endpointsOf('killed')).toEqual([]));
  });

  it.concurrent.each([
    [[], 'no-such-program', 127, /cannot run no-such-program: No such file/],
    [['--ip', '10.0.0'], 'true', 1, /"10.0.0" is not an IPv4 or IPv6 address/],
    [['--device-name', '../x'], 'true', 1, /deviceName/],
  ])('explains a refusal: %j %s', async (flags, command, status, message) => {
    const program = await site.start([command], { flags }).finished();
    expect(program).toMatchObject({ status, stderr: expect.stringMatching(message) });
  });

  it.concurrent('shows the device’s files, hides the run directory and leaves the rest alone', async () => {
    const script = `cd ${PORT}; cat gids/3 gids/4 gid_attrs/ndevs/0 gid_attrs/types/0; ls ../../device/net /sys/class/net/eth0/mtu
      test -c /dev/infiniband/uverbs0 && echo node; echo "hidden:$(ls -A "$VERBWAY_RUN_DIR")"
      touch /dev/verbway/x 2>/dev/null || echo read-only; script -qc 'test -t 0 && echo terminal' /dev/null </dev/null
      echo "$LD_LIBRARY_PATH"`;
    const output = await site.run(sh(script), { env: { LD_LIBRARY_PATH: '/mine' } });
    expect(output.trim().split(/\s+/)).toEqual([
      ...['0000:0000:0000:0000:0000:ffff:0a4d:0001', 'fd77:0000:0000:0000:0000:0000:0000:0001', 'eth0', 'RoCE', 'v2'],
      ...['/sys/class/net/eth0/mtu', '../../device/net:', 'eth0', 'node', 'hidden:', 'read-only', 'terminal', '/mine'],
    ]);
  });

  it.concurrent('tells ibstat what the library tells ibv_devinfo', async () => {
    const output = await site.run(sh(`ibstat; ibv_devinfo -v; echo types $(ls ${PORT}/gid_attrs/types | wc -l)`));
    const field = (pattern: RegExp) => output.match(pattern)?.[1].replaceAll(':', '') ?? `no ${pattern}`;
    expect(field(/Node GUID: 0x(\S+)/)).toBe(field(/node_guid:\s+(\S+)/));
    expect(field(/Firmware version: (\S+)/)).toBe(field(/fw_ver:\s+(\S+)/));
    expect(field(/Capability mask: (\S+)/)).toBe(field(/port_cap_flags:\s+(\S+)/));
    expect(field(/types (\d+)/)).toBe(field(/gid_tbl_len:\s+(\d+)/));
    expect(output).toMatch(/State: Active[\s\S]*Rate: 100[\s\S]*Link layer: Ethernet/);
  });

  it.concurrent('keeps sysfs in step with the port', async () => {
    const program = site.start(sh(`while cat ${PORT}/state; read -r _; do :; done`), { tenant: 'flapping' });
    await program.printed(/ACTIVE/);
    const [{ id }] = await endpointsOf('flapping');
    for (const [portDown, seen] of [
      [true, /DOWN\n$/],
      [false, /DOWN\n4: ACTIVE\n$/],
    ] as const) {
      await router.api('PUT', `/v1/endpoints/${id}/faults`, { portDown });
      program.write('\n');
      await program.printed(seen);
    }
    await program.stop();
  });

  it.concurrent('shares an endpoint between runs with the same tenant and address', async () => {
    const runs = [];
    for (const flags of [[], ['--ip', site.address], ['--ip', '10.9.9.9']]) {
      runs.push(site.start(WAIT, { tenant: 'sharing', flags }));
      await runs.at(-1)?.printed(/ready/);
    }
    const addresses = (await endpointsOf('sharing')).map((endpoint) => endpoint.addresses);
    expect(addresses.sort()).toEqual([['10.77.0.1', 'fd77::1'], ['10.9.9.9']]);
    for (const program of runs) program.child.stdin?.end();
    await Promise.all(runs.map((program) => program.succeeded()));
    await eventually(async () => expect(await endpointsOf('sharing')).toEqual([]));
  });

  it.each(['a veth', 'only loopback'])('runs both ends of mlx5_0 on localhost, with %s', async (network) => {
    const namespace = network === 'a veth' ? site.namespace : await Namespace.create(scope);
    const own = new Site(router, namespace, { tenant: 'renamed', flags: ['--device-name', 'mlx5_0'] });
    const server = Object.create(own, { address: { value: 'localhost' } });
    const { client } = await runPair({ server, client: own }, ['ib_write_bw', '-d', 'mlx5_0', '-n', '20']);
    expect(client).toMatch(/Device\s+: mlx5_0[\s\S]*^ 65536\s+20 /m);
  });

  describe.each([
    ['with mounts', []],
    ['without mounts', ['--no-mounts']],
  ])('%s', (_, flags) => {
    it.concurrent.each(['address', 'thread'])('runs a program built with the %s sanitizer', async (sanitizer) => {
      // Older sanitizers fail at random on kernels that randomise more address bits.
      const program = site.start(['setarch', '-R', built(`loopback-write-${sanitizer}`)], { flags });
      expect(await program.finished()).toMatchObject({ status: 0, stdout: 'vway0 copied the bytes\n', stderr: '' });
    });
  });

  it('hides the signs by which programs would register GPU memory', async () => {
    const sign = '/sys/module/nvidia_peermem';
    const fake = `mount -t tmpfs tmpfs /sys/module; mkdir ${sign}; touch ${sign}/version; exec "$@"`;
    const argv = ['unshare', '--mount', 'sh', '-ec', fake, 'sh', ...VERBWAY, 'run', 'ls', '-A', sign];
    expect(await site.namespace.run(argv, { env: { VERBWAY_RUN_DIR: router.runDir } })).toBe('');
  });

  it('works where user namespaces are off, and says what is lost', async () => {
    // The limit belongs to the user namespace that this makes.
    const restrict = 'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all "$@"';
    const script = `ibstat; test -c /dev/infiniband/uverbs0 && ibv_devinfo`;
    const argv = ['unshare', '--user', '--map-root-user', ...sh(restrict), 'sh', ...VERBWAY, 'run', ...sh(script)];
    const program = site.namespace.start(argv, { env: { VERBWAY_RUN_DIR: router.runDir } });
    expect(await program.succeeded()).toMatch(/CA 'vway0'[\s\S]*State: Active[\s\S]*PORT_ACTIVE/);
    expect(program.stderr).toMatch(
      /^verbway: running without mounts \(cannot create a user namespace.*is not hidden.*\n$/,
    );
  });

  it('keeps the endpoint of a stopped command over a restart of the router', async () => {
    const program = site.start(sh('echo ready; read -r _; ibstat -l; ibv_devinfo'), { tenant: 'kept' });
    await program.printed(/ready/);
    program.signalGroup('SIGSTOP');
    await router.program.stop('SIGTERM');
    expect(router.program.status).toBe(0);
    expect(existsSync(`${router.runDir}/api.sock`)).toBe(false);
    await router.launch();
    program.signalGroup('SIGCONT');
    program.write('\n');
    expect(await program.succeeded()).toMatch(/vway0[\s\S]*PORT_ACTIVE/);
    // Only a hold that ends frees it before the grace of 30 s is over.
    await eventually(async () => expect(await endpointsOf('kept')).toEqual([]), 15_000);
  });
});
