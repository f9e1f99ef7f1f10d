import { describe, expect, it } from 'vitest';
import { built, run } from '../support/index.js';

describe.concurrent('the engine alone', () => {
  it('passes its unit tests under ASan and UBSan', async () => {
    expect(await run(['setarch', '-R', built('engine-test')])).toContain('Status: SUCCESS');
  });
});
