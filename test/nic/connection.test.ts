import { expect, it } from 'vitest';
import { built, run } from '../support/index.js';

it('passes requests and completions between a library and a pretended device', async () => {
  expect(await run([built('nic-test')])).toContain('Status: SUCCESS');
});
