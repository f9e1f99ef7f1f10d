import { readdirSync, readFileSync } from 'node:fs';
import { machine } from 'node:os';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { needs, ROOT, run } from '../support/index.js';

const BUILD = join(ROOT, 'build');
const filesIn = (folder: string, pattern: RegExp) =>
  readdirSync(join(BUILD, folder))
    .filter((name) => pattern.test(name))
    .map((name) => join(folder, name));

const SHIPPED = [...filesIn('addon', /\.node$/), ...filesIn('lib', /\.so(\.1)?$/), ...filesIn('bin', /^verbway-/)];
/** They have no C library to keep a canary. */
const FREESTANDING = /libverbway-(audit|defaults|\w+-alias)\.so/;

describe.runIf(needs('readelf', 'objdump'))('what ships', () => {
  const read = (file: string, ...flags: string[]) => run(['readelf', '--wide', ...flags, join(BUILD, file)]);

  it.each(SHIPPED)('%s is hardened', async (file) => {
    const text = await read(file, '--file-header', '--program-headers', '--dynamic', '--dyn-syms');
    expect(text).toMatch(/Type:\s+DYN/);
    expect(text).toMatch(/GNU_STACK.* RW /);
    expect(text).toContain('GNU_RELRO');
    expect(text).toContain('BIND_NOW');
    expect(text).not.toMatch(/TEXTREL|R(UN)?PATH| RWE /);
    if (!FREESTANDING.test(file)) expect(text).toContain('__stack_chk_fail');
  });

  it.each(['lib/libibverbs.so.1', 'lib/librdmacm.so.1', 'bin/verbway-launch'])('%s is fortified', async (file) => {
    expect(await read(file, '--dyn-syms')).toMatch(/ __\w+_chk@/);
  });

  it("has the C++ library's assertions in the addon", async () => {
    expect(await read('addon/verbway.node', '--dyn-syms')).toContain('__glibcxx_assert_fail');
  });

  // A file carries the CET mark only if the C library's start-up objects do, so this looks at the code.
  it.runIf(machine() === 'x86_64')('marks the targets of indirect calls', async () => {
    const code = await run(['objdump', '--disassemble=ibv_create_cq', join(BUILD, 'lib/libibverbs.so.1')]);
    expect(code).toMatch(/<ibv_create_cq>:\n.*endbr64/);
  });

  it('is compiled, file by file, with the protections that leave no mark', () => {
    const units: { file: string; command: string }[] = JSON.parse(
      readFileSync(join(BUILD, 'compile_commands.json'), 'utf8'),
    );
    const shipped = units.filter(({ command }) => command.includes(' -o parts/native/'));
    expect(shipped.map(({ file }) => file)).toContain(join(ROOT, 'native/verbs/cq.c'));
    for (const flag of [
      '-fstack-clash-protection',
      machine() === 'x86_64' ? '-fcf-protection' : '-mbranch-protection',
    ]) {
      expect(shipped.filter(({ command }) => !command.includes(flag))).toEqual([]);
    }
  });
});
