import { copyFileSync, existsSync, mkdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { librariesOf, RDMA_LIBRARY } from '../cdi/image.js';
import { built, Namespace, needs, oneHost, ResidentSite, run, type Site } from '../support/index.js';
import { SSHD, Ssh } from '../support/sshd.js';
import { suiteScope } from '../support/vitest.js';
import { AS_NOBODY, ordinaryUser } from './ordinary-user.js';

const HOST_PRELOADS = existsSync('/etc/ld.so.preload');
const COPIED = 'vway0 copied the bytes\n';

describe.runIf(needs('root', 'userns', SSHD, 'su', 'setcap'))('a program that starts without our variables', () => {
  const scope = suiteScope();
  let site: Site;
  let other: Namespace;
  let home: string;
  const copyOf = (name: string, copy = name) => {
    copyFileSync(built(name), join(home, copy));
    return join(home, copy);
  };
  beforeAll(async () => {
    const { router, server, client } = await oneHost(scope);
    site = await ResidentSite.create(router, server.namespace);
    other = client.namespace;
    home = scope.directory();
  });

  it('has the device after env -i, in an environment that stays empty', async () => {
    expect(await site.run(['env', '-i', built('loopback-write')])).toBe(COPIED);
    expect(await site.run(['env', '-i', '/usr/bin/env'])).toBe('');
  });

  it('has it after su -', async () => {
    expect(await site.run(['su', '-', 'nobody', '-s', '/bin/sh', '-c', copyOf('loopback-write')])).toBe(COPIED);
  });

  it('has it with file capabilities', async () => {
    const program = copyOf('loopback-write', 'capable');
    await run(['setcap', 'cap_ipc_lock+ep', program]);
    expect(await site.run([...AS_NOBODY, program])).toBe(COPIED);
  });

  it('has it under sshd', async () => {
    const ssh = await Ssh.create(scope);
    await ssh.serve(site);
    expect(await other.run(ssh.command(site.address, `echo "[$LD_AUDIT]"; ${built('loopback-write')}`))).toBe(
      `[]\n${COPIED}`,
    );
  });

  it('gets our libraries in place of those on its search path, by any name', async () => {
    const directory = join(home, 'lib');
    mkdirSync(directory);
    for (const library of librariesOf(['rping']).filter((path) => RDMA_LIBRARY.test(path))) {
      for (const name of [basename(library), basename(library, '.1')]) copyFileSync(library, join(directory, name));
    }
    const scrubbed = ['env', '-i', `LD_LIBRARY_PATH=${directory}`];
    expect(await site.run([...scrubbed, built('loopback-write')])).toBe(COPIED);
    for (const suffix of ['', '.1']) {
      const names = [`libibverbs.so${suffix}`, `librdmacm.so${suffix}`];
      expect(await site.run([...scrubbed, built('open-device-dlopen'), ...names])).toBe('vway0\n');
    }
  });

  it.each(['address', 'thread'])('may be built with the %s sanitizer', async (sanitizer) => {
    expect(await site.run(['setarch', '-R', 'env', '-i', built(`loopback-write-${sanitizer}`)])).toBe(COPIED);
  });

  it('gets the defaults for other software, unless it has its own', async () => {
    const ask = [
      '/usr/bin/python3',
      '-Sc',
      'import ctypes; print(ctypes.cast(ctypes.CDLL(None).getenv, ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p))(b"OMPI_MCA_opal_common_ucx_devices"))',
    ];
    expect(await site.run(ask)).toBe("b'any'\n");
    expect(await site.run(['env', '-i', ...ask])).toBe("b'any'\n");
    expect(await site.run(['env', '-i', 'OMPI_MCA_opal_common_ucx_devices=mine', ...ask])).toBe("b'mine'\n");
  });

  it('sees the host’s /etc itself, and leaves it as it was', async () => {
    const look = ['stat', '-c', '%d %i', '/etc'];
    expect(await site.run(look)).toBe(await run(look));
    expect(existsSync('/etc/ld.so.preload')).toBe(HOST_PRELOADS);
  });

  it('has it without mounts too, by whichever call it is started', async () => {
    const script = `import ctypes, os, subprocess, sys
program = sys.argv[1].encode()
os.waitpid(os.posix_spawn(program, [program], {}), 0)
subprocess.run([program], env={})
subprocess.run(['env', '-i', program])
ctypes.CDLL(None).execle(program, program, None, (ctypes.c_char_p * 1)())`;
    const argv = ['/usr/bin/python3', '-Sc', script, built('loopback-write')];
    expect(await site.router.start(other, argv, { flags: ['--no-mounts'] }).succeeded()).toBe(COPIED.repeat(4));
  });

  it('has it under an ordinary user’s `verbway run`', async () => {
    const namespace = await Namespace.create(scope);
    const user = await ordinaryUser(scope, [namespace]);
    const router = namespace.start([...user.drop, ...user.verbway, 'router'], user.options);
    await router.printed(/router ready/);
    const command = [...user.drop, ...user.verbway, 'run', 'env', '-i', copyOf('loopback-write', 'plain')];
    expect(await namespace.run(command, user.options)).toBe(COPIED);
  });
});
