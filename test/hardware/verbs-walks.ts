// Holds the record that test/applications/walks.test.ts compares with to the running kernel. The transfer walk is left
// out: no call says when a kernel device has finished with a request that it drops.
import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { asRecord, recorded, walkCommand } from '../applications/walks.js';
import { run } from '../support/index.js';

describe('the record of the verbs walks', { skip: !process.env.VERBWAY_TEST_IN_GUEST && "it is Soft-RoCE's" }, () => {
  for (const walk of ['states', 'objects'] as const) {
    it(`is what the kernel answers: ${walk}`, async () => {
      assert.deepEqual(asRecord(await run(walkCommand(walk))).split('\n'), recorded(walk).split('\n'));
    });
  }
});
