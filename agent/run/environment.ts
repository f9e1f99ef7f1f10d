/** The variables that make a program under `verbway run` find the device. */
import { join } from 'node:path';
import { VerbwayError } from '../../src/common/errors.js';
import type { AttachmentView } from '../../src/common/schemas.js';
import { AUDIT_LIBRARY, HOST_LIBRARY_DIR, PATHS_LIBRARY } from '../wiring/layout.js';

/** Puts `ours` first in a list, and keeps what the user has set. */
function prepend(ours: string, theirs: string | undefined): string {
  return [ours, ...(theirs ?? '').split(':').filter((entry) => entry !== '' && entry !== ours)].join(':');
}

export function environmentWithMounts(): NodeJS.ProcessEnv {
  if (HOST_LIBRARY_DIR.includes(':')) {
    throw new VerbwayError('invalid', `the loader cannot use ${HOST_LIBRARY_DIR}: install to a path without ":"`);
  }
  const { VERBWAY_SOCKET: _, ...inherited } = process.env;
  return { ...inherited, LD_AUDIT: prepend(join(HOST_LIBRARY_DIR, AUDIT_LIBRARY), inherited.LD_AUDIT) };
}

export function environmentWithoutMounts(attachment: AttachmentView): NodeJS.ProcessEnv {
  const environment = environmentWithMounts();
  // The loader splits LD_PRELOAD at spaces. The audit library finds a bare name, but musl then does not.
  const preload = HOST_LIBRARY_DIR.includes(' ') ? PATHS_LIBRARY : join(HOST_LIBRARY_DIR, PATHS_LIBRARY);
  return {
    ...environment,
    VERBWAY_SOCKET: attachment.socket,
    VERBWAY_ATTACHMENT: attachment.directory,
    LD_PRELOAD: [environment.LD_PRELOAD, preload].filter(Boolean).join(':'),
    // ASan otherwise refuses to start behind a preloaded library.
    ASAN_OPTIONS: prepend('verify_asan_link_order=0', environment.ASAN_OPTIONS),
  };
}
