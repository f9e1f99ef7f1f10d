import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { needs, oneHost, Steering } from '../support/index.js';
import { testScope } from '../support/vitest.js';

const SUITE = '/usr/share/doc/rdma-core/tests';
const here = (name: string) => join(import.meta.dirname, name);
/** The others connect two QPs of one process, which never get a channel. */
const BETWEEN_PROCESSES = 'tests.test_rdmacm';

describe.runIf(needs(join(SUITE, 'run_tests.py'), '/usr/lib/python3/dist-packages/pyverbs'))(
  "rdma-core's suite",
  () => {
    it.each([
      ['direct', []],
      ['switch', [BETWEEN_PROCESSES]],
      ['flipping', [BETWEEN_PROCESSES]],
    ] as const)('passes, %s, and none of the listed tests skips', { timeout: 420_000 }, async (course, modules) => {
      const scope = testScope();
      const { client, router } = await oneHost(scope);
      const steering = await Steering.start(scope, router, course);
      const scratch = scope.directory();
      await client.start(['/usr/bin/python3', here('run_pyverbs.py'), SUITE, scratch, ...modules]).succeeded(400_000);
      const { passed, skipped, failed } = JSON.parse(readFileSync(join(scratch, 'outcomes.json'), 'utf8'));
      expect(failed).toEqual({});
      const listed = readFileSync(here('pyverbs-must-pass.txt'), 'utf8').trim().split('\n');
      const missing = listed.filter((name) => name.startsWith(modules[0] ?? '') && !passed.includes(name));
      expect(missing.map((name) => `${name}: ${skipped[name] ?? 'not in the suite'}`)).toEqual([]);
      steering.assertTaken();
    });
  },
);
