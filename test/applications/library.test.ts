import { existsSync } from 'node:fs';
import { machine } from 'node:os';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { built, Namespace, needs, ROOT, Router, run, Site, tool } from '../support/index.js';
import { suiteScope, testScope } from '../support/vitest.js';

const LIBRARIES = join(ROOT, 'build/lib');
const LIBRARY = join(LIBRARIES, 'libibverbs.so.1');

/** Default versions only: the hidden IBVERBS_1.0 ones serve programs from before 2007. */
async function exportsOf(library: string) {
  const table = await run(['nm', '--dynamic', '--defined-only', '--format=just-symbols', library]);
  return table
    .split('\n')
    .filter((symbol) => !/\w@IBVERBS/.test(symbol))
    .map((symbol) => symbol.replace(/@@IBVERBS_PRIVATE_\d+$/, ''));
}

describe('libibverbs.so.1', () => {
  for (const [origin, stock] of [
    ['the system', `/usr/lib/${machine()}-linux-gnu/libibverbs.so.1`],
    ['conda-forge', tool('fabrics', 'lib/libibverbs.so.1')],
  ]) {
    it.runIf(needs(stock))(`has every symbol of the one from ${origin}, at its version`, async () => {
      const ours = new Set(await exportsOf(LIBRARY));
      const theirs = await exportsOf(stock);
      expect(theirs).toContain('ibv_reg_mr@@IBVERBS_1.1');
      expect(theirs.filter((symbol) => !ours.has(symbol))).toEqual([]);
    });
  }

  it('needs nothing but glibc 2.28', async () => {
    const text = await run(['readelf', '--dynamic', '--version-info', '--wide', LIBRARY]);
    const needed = [...text.matchAll(/\(NEEDED\).*\[(.*)\]/g)].map((match) => match[1]);
    expect(needed.filter((name) => !/^(libc\.so|libpthread\.so|ld-linux)/.test(name))).toEqual([]);
    expect(Math.max(...[...text.matchAll(/GLIBC_2\.(\d+)/g)].map((match) => Number(match[1])))).toBeLessThanOrEqual(28);
  });

  it.each(['portable', machine()].filter((kind) => existsSync(join(ROOT, `native/memory/guard_${kind}.c`))))(
    'guards its accesses and leaves other faults to the program (%s)',
    async (kind) => expect(await run([built(`guard-${kind}`)])).toBe('ok\n'),
  );

  const listDevices = (socket: string) =>
    testScope()
      .start(['ibv_devices'], { env: { LD_LIBRARY_PATH: LIBRARIES, VERBWAY_SOCKET: socket } })
      .finished();

  it('names the socket when there is no router', async () => {
    const socket = join(testScope().directory(), 'socket');
    const program = await listDevices(socket);
    expect(program.status).toBe(1);
    expect(program.stderr).toContain(`verbway: no router at ${socket}`);
  });

  it.runIf(needs('python3'))('names the socket when the router is too old', async () => {
    const scope = testScope();
    const socket = join(scope.directory(), 'socket');
    await scope.start(['python3', join(import.meta.dirname, 'old_router.py'), socket]).printed(/ready/);
    const program = await listDevices(socket);
    expect(program.status).toBe(1);
    expect(program.stderr).toContain(`the router at ${socket} speaks protocol version 0`);
  });
});

describe('with a router', () => {
  const scope = suiteScope();
  let site: Site;
  beforeAll(async () => {
    site = new Site(await Router.start(scope), await Namespace.create(scope), { flags: ['--ip', '10.77.0.1'] });
  });
  const start = (name: string, env = {}) => site.start([built('library-cases'), name], { env });

  it('explains each mistake in one line, and repeats itself only rarely', async () => {
    const program = start('mistakes');
    await program.succeeded();
    const lines = program.stderr.trim().split('\n');
    expect([...new Set(lines)]).toEqual([
      expect.stringMatching(/^verbway: ibv_modify_qp: .*GID index/),
      expect.stringMatching(/^verbway: ibv_reg_mr: the 10 bytes at 0x1000 are not all mapped/),
      expect.stringMatching(/^verbway: ibv_post_send: .*move it to RTS/),
    ]);
    expect(lines.length).toBeLessThan(10);
  });

  it('says nothing with VERBWAY_QUIET', async () => {
    const program = start('mistakes', { VERBWAY_QUIET: '1' });
    await program.succeeded();
    expect(program.stderr).toBe('');
  });

  it('opens the device on a later try after running out of descriptors', async () => {
    expect(await start('few-descriptors').succeeded()).toBe('ok\n');
  });

  it.runIf(needs(built('gloo-device')))("has Gloo find no GPUDirect, whatever the host's modules", async () => {
    expect(await site.run([built('gloo-device')])).toBe('asked for the modules\nno GPUDirect\n');
  });

  it('posts an ibv_wr batch whole or not at all', async () => {
    expect(await start('whole-batches').succeeded()).toBe('ok\n');
  });

  it('sends a small payload from a region that has an iova', async () => {
    expect(await start('translated-source').succeeded()).toBe('ok\n');
  });
});

it('a dead router gives a fatal event, ends every wait and fails every call', async () => {
  const scope = testScope();
  const router = await Router.start(scope, { args: ['--restart-timeout', '1'] });
  const program = router.start(router.namespace, [built('library-cases'), 'dead-router'], {
    flags: ['--ip', '10.77.0.1'],
  });
  await program.printed(/ready/);
  await router.program.stop('SIGKILL');
  expect(await program.succeeded()).toBe('ready\nok\n');
  expect(program.stderr).toContain('verbway: lost the router at ');
});
