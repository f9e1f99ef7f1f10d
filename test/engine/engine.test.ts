import { describe, expect, it } from 'vitest';
import { built, needs, run } from '../support/index.js';
import { fuzzers } from './fuzzers.js';

describe.concurrent('the engine alone', () => {
  it('passes its unit tests under ASan and UBSan', async () => {
    expect(await run(['setarch', '-R', built('engine-test')])).toContain('Status: SUCCESS');
  });

  // Older sanitizer runtimes cannot start under the address randomisation of newer kernels.
  it('runs its threads clean under TSan', async () => {
    expect(await run(['setarch', '-R', built('engine-threads')])).toBe('90\n');
  });

  it.runIf(needs('clang++')).each(fuzzers())('survives a short seeded run of %s', async (name) => {
    const flags = '-seed=1 -runs=1500 -max_len=1000 -len_control=0 -artifact_prefix=build/';
    const output = await run(['sh', '-c', `setarch -R "$0" ${flags} 2>&1`, built(name)]);
    expect(output).toContain('Done 1500 runs');
  });
});
