/** The variables that make a program under `verbway run` find the device. A name alone unsets one. */
import { basename, join } from 'node:path';
import type { AttachmentView } from '../../src/common/schemas.js';
import { AUDIT_LIBRARY, CONTAINER_LIBRARY_DIR, PATHS_LIBRARY } from '../wiring/layout.js';

/** What the user has in a list, without what an enclosing `verbway run` has added. */
function entriesBeside(ours: string, name: string): string[] {
  return (process.env[name] ?? '').split(':').filter((entry) => entry !== '' && basename(entry) !== basename(ours));
}

function prepend(name: string, ours: string): string {
  return `${name}=${[ours, ...entriesBeside(ours, name)].join(':')}`;
}

export function variablesWithMounts(): string[] {
  return ['VERBWAY_SOCKET', 'VERBWAY_ATTACHMENT', prepend('LD_AUDIT', join(CONTAINER_LIBRARY_DIR, AUDIT_LIBRARY))];
}

export function variablesWithoutMounts(libraries: string, attachment: AttachmentView): string[] {
  // The loader splits LD_PRELOAD at spaces. The audit library finds a bare name, but musl then does not.
  const preload = libraries.includes(' ') ? PATHS_LIBRARY : join(libraries, PATHS_LIBRARY);
  return [
    prepend('LD_AUDIT', join(libraries, AUDIT_LIBRARY)),
    `VERBWAY_SOCKET=${attachment.socket}`,
    `VERBWAY_ATTACHMENT=${attachment.directory}`,
    `LD_PRELOAD=${[...entriesBeside(preload, 'LD_PRELOAD'), preload].join(':')}`,
    // ASan otherwise refuses to start behind a preloaded library.
    prepend('ASAN_OPTIONS', 'verify_asan_link_order=0'),
  ];
}
