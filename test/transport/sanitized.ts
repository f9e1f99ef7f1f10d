import { readdirSync } from 'node:fs';
import { expect, it } from 'vitest';
import { built, needs, ROOT, run } from '../support/index.js';

/** Older sanitizer runtimes cannot start under the address randomisation of newer kernels. */
export const runSanitized = (program: string, ...args: string[]) =>
  run(['sh', '-c', 'setarch -R "$@" 2>&1', 'sh', built(program), ...args]);

/** Declares the tests for what sanitized.cmake builds in test/`part`. */
export function testSanitized(part: string) {
  it('passes its unit tests under ASan and UBSan', async () => {
    expect(await runSanitized(`${part}-test`)).toContain('Status: SUCCESS');
  });

  const fuzzers = readdirSync(`${ROOT}/test/${part}`)
    .filter((file) => file.endsWith('_fuzzer.cpp'))
    .map((file) => file.replace('_fuzzer.cpp', '-fuzzer'));
  it.runIf(needs('clang++')).each(fuzzers)('survives a short seeded run of %s', async (name) => {
    const flags = ['-seed=1', '-runs=1000', '-max_len=1000', '-len_control=0', '-artifact_prefix=build/'];
    expect(await runSanitized(name, ...flags)).toContain('Done 1000 runs');
  });
}
