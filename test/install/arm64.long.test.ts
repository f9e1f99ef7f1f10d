import { cpSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { needs, Program, ROOT, run } from '../support/index.js';

const BUILD_TIMEOUT_MS = 900_000;
const TREE = join(ROOT, 'build/arm64');
const [CC, CXX] = ['aarch64-linux-gnu-gcc', 'aarch64-linux-gnu-g++'];

const build = (argv: string[]) => new Program(argv).succeeded(BUILD_TIMEOUT_MS);
const emulate = (...argv: string[]) => build(['qemu-aarch64', '-L', '/usr/aarch64-linux-gnu', ...argv]);

describe.runIf(process.arch === 'x64' && needs(CC, CXX, 'qemu-aarch64'))('cross-compiled for arm64', () => {
  let output: string;

  beforeAll(async () => {
    const headers = readFileSync(join(ROOT, 'build/CMakeCache.txt'), 'utf8').match(/^NODE_\w+_DIR:PATH=.*/gm) ?? [];
    const settings = [
      ...[
        'CMAKE_SYSTEM_NAME=Linux',
        'CMAKE_SYSTEM_PROCESSOR=aarch64',
        `CMAKE_C_COMPILER=${CC}`,
        `CMAKE_CXX_COMPILER=${CXX}`,
      ],
      'VERBWAY_TESTS=ON',
      ...headers,
    ];
    cpSync(join(ROOT, 'build/generated'), join(TREE, 'generated'), { recursive: true, preserveTimestamps: true });
    await build(['cmake', '-S', join(ROOT, 'native'), '-B', TREE, '-G', 'Ninja', ...settings.map((one) => `-D${one}`)]);
    output = await build(['ninja', '-C', TREE, '-j', String(availableParallelism())]);
  }, BUILD_TIMEOUT_MS);

  it('builds the libraries, the helpers and the addon without a warning', async () => {
    expect(output).not.toContain('warning:');
    for (const part of ['lib/libibverbs.so.1', 'lib/librdmacm.so.1', 'lib/libverbway-audit.so', 'addon/verbway.node']) {
      expect(await run(['readelf', '--file-header', join(TREE, part)])).toMatch(/Machine: +AArch64/);
    }
  });

  it("passes the transport's tests under QEMU", async () => {
    expect(await emulate(join(TREE, 'bin/transport-test'))).toContain('Status: SUCCESS');
  });
});
