import { lstatSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { VerbwayError } from './errors.js';

export const SYSTEM_RUN_DIR = '/run/verbway';

function isRoot(): boolean {
  return process.geteuid?.() === 0;
}

export function defaultRunDir(env: NodeJS.ProcessEnv = process.env): string {
  if (isRoot()) return SYSTEM_RUN_DIR;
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

/** The default may lie in /tmp, where another user could have made it first. */
export function refuseForeignDirectory(runDir: string): void {
  const owner = runDir === defaultRunDir() ? lstatSync(runDir, { throwIfNoEntry: false })?.uid : undefined;
  if (owner !== undefined && owner !== process.geteuid?.() && !isRoot()) {
    throw new VerbwayError('forbidden', `${runDir} belongs to another user: name your own with VERBWAY_RUN_DIR`);
  }
}

export function lockPath(directory: string): string {
  return join(directory, 'router.lock');
}

export function pidPath(runDir: string): string {
  return join(runDir, 'router.pid');
}

/** Left in its run and state directories by a router that is meant to stay. */
export function setUpMarkPath(directory: string): string {
  return join(directory, 'router.permanent');
}

/** The log of a router that `verbway run` has started. */
export function startedRouterLogPath(runDir: string): string {
  return join(runDir, 'router.log');
}

/** Written by kubelet's agent, for `verbway doctor`. */
export function agentFindingsPath(runDir: string): string {
  return join(runDir, 'agent-findings.json');
}

export function apiSocketPath(runDir: string): string {
  return join(runDir, 'api.sock');
}

/** `sun_path` holds 108 bytes, with the terminator. */
export const MAX_SOCKET_PATH_BYTES = 107;
