import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { needs, ROOT, run } from '../support/index.js';

const OURS = join(ROOT, 'build/lib/librdmacm.so.1');

async function symbolsOf(library: string, which: '--defined-only' | '--undefined-only') {
  return (await run(['nm', '-D', which, library])).match(/\w+@+[A-Z]+_[\w.]+/g) ?? [];
}

describe.runIf(needs('nm', 'rping'))('librdmacm.so.1', () => {
  it("has every symbol of the system's, at its version", async () => {
    const [system] = (await run(['ldd', '/usr/bin/rping'])).match(/\/\S+librdmacm\S+/) ?? [''];
    const wanted = await symbolsOf(system, '--defined-only');
    expect(wanted).toContain('rdma_establish@@RDMACM_1.2');
    expect(await symbolsOf(OURS, '--defined-only')).toEqual(expect.arrayContaining(wanted));
  });

  it('needs nothing newer than glibc 2.28', async () => {
    const minors = (await symbolsOf(OURS, '--undefined-only')).flatMap(
      (name) => /GLIBC_2\.(\d+)/.exec(name)?.[1] ?? [],
    );
    expect(minors).not.toEqual([]);
    expect(Math.max(...minors.map(Number))).toBeLessThanOrEqual(28);
  });
});
