import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    exclude: ['test/hardware/**', 'test/kubernetes/**'],
    // RDMA programs spin, so files run one at a time.
    fileParallelism: false,
    maxConcurrency: 2,
    // Stock programs have timeouts of their own, which a stalled CI machine can trip. The report marks a retried test.
    retry: process.env.CI ? 1 : 0,
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
});
