import type { Router } from '../support/index.js';

export const WAYS = ['SIGKILL', 'SIGTERM', 'verbway restart'] as const;
export type Way = (typeof WAYS)[number];

/** Resolves once the next router is ready. `meanwhile` runs while there is none. */
export async function restart(router: Router, way: Way, meanwhile?: () => unknown) {
  if (way === 'verbway restart') {
    await router.cli(['restart']).succeeded();
    return;
  }
  await router.program.stop(way);
  try {
    await meanwhile?.();
  } finally {
    await router.launch();
  }
}
