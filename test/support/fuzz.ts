/** `npm run fuzz` sets this, for each test file that imports this one. */
export const FUZZ_SECONDS = Number(process.env.VERBWAY_FUZZ_SECONDS ?? 0);

/** Parameters for `fc.assert`: a fixed few runs, or under `npm run fuzz` new seeds until the time is up. */
export const fuzzRuns = (numRuns: number) =>
  FUZZ_SECONDS > 0 ? { numRuns: 2 ** 31, interruptAfterTimeLimit: FUZZ_SECONDS * 1000 } : { numRuns, seed: 9 };

/** The vitest timeout for a test with one such `fc.assert`. */
export const FUZZ_TIMEOUT_MS = FUZZ_SECONDS * 1000 + 120_000;
