/** Loading this notes which descriptors we have inherited, so it must come before anything is opened or printed. */
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { PACKAGE_ROOT } from '../../src/common/version.js';

/** Replaces the process, and passes those on. Each character of the strings is one byte. */
export const execute: (argv: string[], environment: string[]) => never = createRequire(import.meta.url)(
  join(PACKAGE_ROOT, 'build/addon/verbway-exec.node'),
).execute;
