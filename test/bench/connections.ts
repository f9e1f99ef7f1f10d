import { runCmtime } from '../programs/cmtime.js';
import type { SitePair } from '../support/index.js';
import { probe } from './row.js';

const CONNECTIONS = 500;
const SETUP_STEPS = /^(create id|bind addr|resolve addr|resolve route|create qp|connect)\s*:\s*([\d.]+)/gm;

/** Counts every step from creating the id to being connected. */
export const connectionRate = (pair: SitePair) =>
  probe(`cmtime, ${CONNECTIONS} at once`, 'a second', async () => {
    const output = await runCmtime(pair, CONNECTIONS);
    const steps = [...output.matchAll(SETUP_STEPS)];
    if (steps.length < 5) throw new Error(`cmtime printed:\n${output}`);
    return (1000 * CONNECTIONS) / steps.reduce((sum, step) => sum + Number(step[2]), 0);
  });
