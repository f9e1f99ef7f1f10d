import { join } from 'node:path';

/** To an ordinary user with a grant, this is the run directory: it has a socket of the same name. */
export function usersDirectory(runDir: string): string {
  return join(runDir, 'users');
}

/** Holds one user's attachments. */
export function userDirectory(runDir: string, uid: number): string {
  return join(usersDirectory(runDir), String(uid));
}
