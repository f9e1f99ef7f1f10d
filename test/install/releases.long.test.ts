import { readdirSync, readFileSync, readlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { publishRelease } from '../../src/common/releases.js';
import { built, needs, Router, run } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const releaseOf = (text: string) => new Map([['a/file', Buffer.from(text)]]);

it('keeps the last eight releases, and mends one that is damaged', () => {
  const directory = testScope().directory();
  const current = join(directory, 'current/a/file');
  for (let version = 0; version < 10; version++) publishRelease(directory, releaseOf(`version ${version}`));
  expect(readdirSync(directory)).toHaveLength(8 + 1);
  truncateSync(current);
  publishRelease(directory, releaseOf('version 9'));
  expect(readFileSync(current, 'utf8')).toBe('version 9');
});

describe.runIf(needs('root', '/usr/bin/python3'))("the router's copy of the libraries", () => {
  it('gives a running program its second library from the release of its first', async () => {
    const router = await Router.start(testScope());
    const libraries = join(router.stateDir, 'installed/lib');
    const script = `import ctypes
ctypes.CDLL('libibverbs.so.1'); print('loaded', flush=True); input()
ctypes.CDLL('librdmacm.so.1'); print(*{line.split()[-1] for line in open('/proc/self/maps') if 'librdmacm' in line})`;
    const program = router.start(router.namespace, ['/usr/bin/python3', '-Sc', script]);
    await program.printed(/loaded/);
    const first = readlinkSync(join(libraries, 'current'));
    publishRelease(libraries, releaseOf('another'));
    program.write('\n');
    expect(await program.succeeded()).toBe(`loaded\n/dev/verbway-lib/${first}/librdmacm.so.1\n`);
    const { stdout } = await router.cli(['doctor']).finished();
    expect(stdout).toMatch(/WARN +container files: the package has changed/);
  });

  it('is done without on a noexec disk, which doctor reports', async () => {
    const router = await Router.start(testScope());
    await router.namespace.run(['mount', '--bind', '-o', 'noexec', router.stateDir, router.stateDir]);
    const program = router.start(router.namespace, ['env', '-i', built('loopback-write')]);
    expect(await program.succeeded()).toBe('vway0 copied the bytes\n');
    expect((await router.cli(['doctor']).finished()).stdout).toMatch(/WARN +container files: .* cannot be run/);
  });

  // No kernel here enforces the labels, but any stores them.
  it('is labelled for containers where the kernel has SELinux, as the attachments are', async () => {
    const scope = testScope();
    const home = scope.directory();
    const label = `import os, sys
for path in sys.argv[1:]:
    for each in [path] + [os.path.join(top, name) for top, *lists in os.walk(path) for name in sum(lists, [])]:
        os.setxattr(each, 'security.selinux', b'system_u:object_r:var_lib_t:s0', follow_symlinks=False)`;
    const router = await Router.start(scope);
    await router.program.stop();
    await run(['/usr/bin/python3', '-c', label, router.stateDir, router.runDir]);
    await router.namespace.run([
      'sh',
      '-ec',
      `echo nodev selinuxfs >${home}/list; mount --bind ${home}/list /proc/filesystems`,
    ]);
    await router.launch();
    const paths = ['attachments', 'installed/lib/current/libibverbs.so.1', 'records'].map((path) =>
      join(router.runDir, path),
    );
    const types = (await run(['stat', '-c', '%C', ...paths])).match(/\w+_t/g);
    expect(types).toEqual(['container_file_t', 'container_file_t', 'var_lib_t']);
  });
});
