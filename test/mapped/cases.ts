import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { built } from '../support/index.js';

export const MAPPED_PROGRAM = built('mapped-memory');

/** The names of the cases in cases.h. Listing them opens no device. */
export function mappedCases() {
  return existsSync(MAPPED_PROGRAM) ? execFileSync(MAPPED_PROGRAM).toString().trim().split('\n') : [];
}
