import { join } from 'node:path';
import { expect, it } from 'vitest';
import { needs, ROOT } from '../support/index.js';
import { testScope } from '../support/vitest.js';

it.runIf(needs('userns', 'ib_write_bw'))(
  "the README's demo gives figures, and the refusal with its cause",
  async () => {
    const demo = testScope().start([join(ROOT, 'node_modules/.bin/tsx'), join(ROOT, 'test/demo.ts')]);
    expect(await demo.succeeded()).toMatch(/vway0.*[1-9][\d.]* Gb\/s.*[\d.]+ µs.*no endpoint has \S+ in tenant red/s);
  },
);
