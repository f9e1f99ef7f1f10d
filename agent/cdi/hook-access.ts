/** A rootless runtime's hooks run as its user, who may reach neither the router's own socket nor its directory. */
import { accessSync, constants, existsSync } from 'node:fs';
import { join } from 'node:path';
import { errnoOf, VerbwayError } from '../../src/common/errors.js';
import { apiSocketPath } from '../../src/common/paths.js';
import { RestClient } from '../../src/common/rest-client.js';
import { usersDirectory } from '../../src/common/user-paths.js';

function isDenied(path: string): boolean {
  try {
    accessSync(path, constants.W_OK);
    return false;
  } catch (error) {
    return errnoOf(error) === 'EACCES';
  }
}

export function hookClient(runDir: string): RestClient {
  if (!isDenied(apiSocketPath(runDir))) return new RestClient({ runDir });
  const forUsers = usersDirectory(runDir);
  if (existsSync(apiSocketPath(forUsers))) return new RestClient({ runDir: forUsers });
  const cure = 'the host\'s operator can run "verbway grant add TENANT --user NAME"';
  throw new VerbwayError('forbidden', `the router at ${runDir} has granted no tenant to an ordinary user: ${cure}`);
}

/** Where a failure goes once the hook has returned. */
export function hookLogPath(runDir: string, bundle: string): string {
  return isDenied(runDir) ? join(bundle, 'verbway.log') : join(runDir, 'cdi.log');
}
