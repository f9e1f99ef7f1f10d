import { expect, it } from 'vitest';
import { Program, ROOT } from '../support/index.js';

it('package.json pins what package-lock.json has', async () => {
  const check = await new Program([process.execPath, `${ROOT}/deploy/pin.js`, '--check']).finished();
  expect([check.status, check.stderr]).toEqual([0, '']);
});
