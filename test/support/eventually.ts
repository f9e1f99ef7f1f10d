import { setTimeout as sleep } from 'node:timers/promises';

/** Repeats `check` until it neither throws nor returns false, and gives its result. */
export async function eventually<T>(check: () => T | Promise<T>, timeoutMs = 30_000): Promise<T> {
  const start = performance.now();
  const waitedMs = () => performance.now() - start;
  for (;;) {
    try {
      const result = await check();
      if (result !== false) return result;
      throw new Error(`still false after ${timeoutMs} ms: ${check}`);
    } catch (error) {
      if (waitedMs() > timeoutMs) throw error;
    }
    // It is late by a tenth at most.
    await sleep(Math.min(2 + waitedMs() / 10, 100));
  }
}
