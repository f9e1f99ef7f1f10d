import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { VerbwayError } from '../../src/common/errors.js';
import { setUpMarkPath, startedRouterLogPath } from '../../src/common/paths.js';
import { RestClient } from '../../src/common/rest-client.js';
import type { EndpointSpec } from '../../src/common/schemas.js';
import { PACKAGE_ROOT } from '../../src/common/version.js';
import { bindToNetwork, creatingTenant } from '../wiring/binding.js';
import { readNetwork } from '../wiring/network.js';
import { watchAttachment } from '../wiring/watch.js';
import { withRouter } from './auto-start.js';
import { becomeCommand } from './become.js';
import { takeCaller } from './caller.js';

const REVIVE_SCRIPT = join(PACKAGE_ROOT, 'dist/agent/run/revive.js');

export interface RunRequest {
  command: string[];
  runDir: string;
  endpoint: EndpointSpec;
  mounts: boolean;
  /** For a router that has been set up and is not answering. */
  waitSeconds: number;
}

/** Becomes a command that has a device of its own. */
export async function run({ command, runDir, endpoint, mounts, waitSeconds }: RunRequest): Promise<never> {
  // Until the command is there to take it, SIGUSR1 would open Node's debugger.
  process.on('SIGUSR1', () => {});
  if (!mounts && runDir.includes(':')) {
    throw new VerbwayError('invalid', `the loader cannot use ${runDir}: choose a run directory without ":"`);
  }
  const caller = takeCaller(command);
  const client = new RestClient({ runDir });
  const network = readNetwork('self');
  const attachment = await withRouter(runDir, waitSeconds, () =>
    bindToNetwork(client, network, endpoint, (binding) =>
      client.createAttachment({ ...creatingTenant(binding), held: true }),
    ),
  );
  const routerIsOurs = existsSync(startedRouterLogPath(runDir)) && !existsSync(setUpMarkPath(runDir));
  watchAttachment(runDir, attachment, {
    pid: process.pid,
    network,
    routerScript: routerIsOurs ? REVIVE_SCRIPT : undefined,
  });
  return becomeCommand(caller, runDir, attachment, mounts);
}
