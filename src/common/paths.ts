import { homedir } from 'node:os';
import { join, resolve } from 'node:path';

function isRoot(): boolean {
  return process.geteuid?.() === 0;
}

export function defaultRunDir(env: NodeJS.ProcessEnv = process.env): string {
  if (isRoot()) return '/run/verbway';
  return env.XDG_RUNTIME_DIR ? join(env.XDG_RUNTIME_DIR, 'verbway') : `/tmp/verbway-${process.geteuid?.()}`;
}

/** A router with a run directory of its own keeps its state there, so that two routers never share any. */
export function defaultStateDir(runDir: string, env: NodeJS.ProcessEnv = process.env): string {
  if (runDir !== defaultRunDir(env)) return join(runDir, 'state');
  return isRoot() ? '/var/lib/verbway' : join(env.XDG_STATE_HOME || join(homedir(), '.local/state'), 'verbway');
}

/** The absolute run directory from `--run-dir`, else `VERBWAY_RUN_DIR`, else the default. */
export function resolveRunDir(flag?: string, env: NodeJS.ProcessEnv = process.env): string {
  return resolve(flag || env.VERBWAY_RUN_DIR || defaultRunDir(env));
}

export function apiSocketPath(runDir: string): string {
  return join(runDir, 'api.sock');
}

/** `sun_path` holds 108 bytes, with the terminator. */
export const MAX_SOCKET_PATH_BYTES = 107;
