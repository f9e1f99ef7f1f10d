/** Usage: node generate.js OUTPUT */
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { renderHeader } from './c-header.js';

const output = process.argv[2];
if (!output) throw new Error('usage: generate.js OUTPUT');
const header = renderHeader();
// An untouched file spares the native build a recompilation.
if (!existsSync(output) || readFileSync(output, 'utf8') !== header) {
  mkdirSync(dirname(output), { recursive: true });
  writeFileSync(output, header);
}
