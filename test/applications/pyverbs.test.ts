import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { needs, oneHost } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const SUITE = '/usr/share/doc/rdma-core/tests';
const here = (name: string) => join(import.meta.dirname, name);

it.runIf(needs(join(SUITE, 'run_tests.py'), '/usr/lib/python3/dist-packages/pyverbs'))(
  "rdma-core's own suite passes, and none of the listed tests skips",
  async () => {
    const scope = testScope();
    const { client } = await oneHost(scope);
    const scratch = scope.directory();
    await client.start(['/usr/bin/python3', here('run_pyverbs.py'), SUITE, scratch]).succeeded(400_000);
    const { passed, skipped, failed } = JSON.parse(readFileSync(join(scratch, 'outcomes.json'), 'utf8'));
    expect(failed).toEqual({});
    const required = readFileSync(here('pyverbs-must-pass.txt'), 'utf8').trim().split('\n');
    const missing = required.filter((name) => !passed.includes(name));
    expect(missing.map((name) => `${name}: ${skipped[name] ?? 'not in the suite'}`)).toEqual([]);
  },
  420_000,
);
