import { statSync } from 'node:fs';
import { warning } from './findings.js';
import type { Finding } from './report-schemas.js';

/** The permission bits, or none for a path that cannot be seen: whoever opens it reports that. */
export function permissionsOf(path: string): number {
  try {
    return statSync(path).mode & 0o777;
  } catch {
    return 0;
  }
}

/** Reports a key or token file that is not its owner's alone. */
export function checkSecretFile(path: string): Finding[] {
  const mode = permissionsOf(path);
  if ((mode & 0o066) === 0) return [];
  const detail = `other users can ${mode & 0o022 ? 'change' : 'read'} ${path} (mode ${mode.toString(8)})`;
  return [warning('secrets', detail, 'give it mode 600, and replace what it holds if they may have seen it')];
}
