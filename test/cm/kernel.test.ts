import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { needs, oneHost } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { KERNEL_TRANSCRIPT, replayTranscript } from './transcript.js';

describe.runIf(needs('userns'))('rdma_cm', () => {
  it("answers seeded runs of calls as the kernel's did", async () => {
    const { server } = await oneHost(testScope());
    const answers = await server.run(replayTranscript(server.namespace.addresses));
    expect(answers).toBe(readFileSync(KERNEL_TRANSCRIPT, 'utf8'));
  });
});
