import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const aboveSrc = dirname(dirname(dirname(fileURLToPath(import.meta.url))));

/** The folder that holds package.json, whether we run from the sources or from dist/. */
export const PACKAGE_ROOT: string = existsSync(join(aboveSrc, 'package.json')) ? aboveSrc : dirname(aboveSrc);

export const VERSION: string = JSON.parse(readFileSync(join(PACKAGE_ROOT, 'package.json'), 'utf8')).version;
