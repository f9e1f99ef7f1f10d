import { describe, expect, it } from 'vitest';
import { runSanitized, testSanitized } from '../transport/sanitized.js';

describe.concurrent('the engine alone', () => {
  testSanitized('engine');

  it('runs its threads clean under TSan', async () => {
    expect(await runSanitized('engine-threads')).toBe('90\n');
  });
});
