import { join } from 'node:path';
import { expect, it } from 'vitest';
import { ROOT, run } from '../support/index.js';

const LIBRARIES = ['libibverbs.so.1', 'librdmacm.so.1', 'libverbway-paths.so'];
/** Before glibc 2.34, threads and dlsym are files of their own. */
const ALLOWED = /^(lib(c|pthread|dl)\.so\.\d|ld-linux.*|libibverbs\.so\.1)$/;

it.each(LIBRARIES)('%s needs nothing but glibc 2.28', async (name) => {
  const headers = await run(['objdump', '--private-headers', join(ROOT, 'build/lib', name)]);
  const needed = [...headers.matchAll(/NEEDED\s+(\S+)/g)].map(([, library]) => library);
  expect(needed).toContain('libc.so.6');
  expect(needed.filter((library) => !ALLOWED.test(library))).toEqual([]);
  const versions = [...headers.matchAll(/ GLIBC_(\S+)/g)].map(([, version]) => version);
  expect(versions).not.toEqual([]);
  expect(versions.filter((version) => !(Number(version.split('.')[1]) <= 28))).toEqual([]);
});

it.each(['libverbway-audit.so', 'libverbway-defaults.so'])('%s needs no library at all', async (name) => {
  const headers = await run(['objdump', '--private-headers', join(ROOT, 'build/lib', name)]);
  expect(headers).toContain('Dynamic Section');
  expect(headers).not.toContain('NEEDED');
});
