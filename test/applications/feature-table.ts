import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../support/index.js';

export type FeatureColumn = 'Soft path, `staged`' | 'Soft path, `mapped`' | 'NIC path';

/** One column of the feature table in docs/compatibility.md, in the form that the `features` program prints. */
export function documentedFeatures(column: FeatureColumn) {
  const page = readFileSync(join(ROOT, 'docs/compatibility.md'), 'utf8');
  const table = page.slice(page.indexOf('| Feature |')).split('\n\n')[0];
  const [headings, , ...rows] = table.split('\n').map((line) => line.split('|').map((cell) => cell.trim()));
  // A remark in brackets may follow the "yes" or "no".
  return rows.map((cells) => `${cells[1]}: ${cells[headings.indexOf(column)].split(' ')[0]}\n`).join('');
}
