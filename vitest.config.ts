import { defineConfig } from 'vitest/config';

/** `npm run test:long` has these, which keeps `npm test` under ten minutes. */
const LONG = 'test/**/*.long.test.ts';

export default defineConfig(({ mode }) => ({
  test: {
    include: [mode === 'long' ? LONG : 'test/**/*.test.ts'],
    exclude: ['test/hardware/**', 'test/kubernetes/**', ...(mode === 'long' ? [] : [LONG])],
    // RDMA programs spin, so files run one at a time.
    fileParallelism: false,
    maxConcurrency: 2,
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
}));
