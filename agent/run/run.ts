import { realpathSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { RestClient } from '../../src/common/rest-client.js';
import type { AttachmentView, EndpointSpec } from '../../src/common/schemas.js';
import { bindToNetwork, creatingTenant } from '../wiring/binding.js';
import { readNetwork } from '../wiring/network.js';
import { withRouter } from './auto-start.js';
import { exitLike, type Outcome, runChild } from './child.js';
import { environmentWithMounts, environmentWithoutMounts } from './environment.js';

const DETACH_TIMEOUT_MS = 5000;

export interface RunRequest {
  command: string[];
  runDir: string;
  endpoint: EndpointSpec;
  mounts: boolean;
  /** For a router that has been set up and is not answering. */
  waitSeconds: number;
}

async function runAttached({ command, runDir, mounts }: RunRequest, attachment: AttachmentView): Promise<Outcome> {
  if (mounts) {
    const outcome = await runChild({
      command,
      environment: environmentWithMounts(),
      mounts: { attachmentDir: attachment.directory, runDir: realpathSync(runDir) },
    });
    if (!outcome.mountFailure) return outcome;
    console.error(
      `verbway: running without mounts (${outcome.mountFailure}): ${runDir} is not hidden, and the device's ` +
        'sysfs tree and node show only through libc calls. Pass --no-mounts to accept this silently.',
    );
  }
  return runChild({ command, environment: environmentWithoutMounts(attachment) });
}

/** Runs a command with a device of its own, and exits as it does. */
export async function run(request: RunRequest): Promise<never> {
  // Until the command is there to take it, SIGUSR1 would open Node's debugger.
  process.on('SIGUSR1', () => {});
  const client = new RestClient({ runDir: request.runDir });
  const network = readNetwork('self');
  const attachment = await withRouter(request.runDir, request.waitSeconds, () =>
    bindToNetwork(client, network, request.endpoint, (binding) =>
      client.createAttachment({ ...creatingTenant(binding), held: true }),
    ),
  );
  const release = client.holdAttachment(attachment.id);
  // The router frees the attachment anyway once we have gone, so the command's status matters more.
  const detach = (): Promise<unknown> => Promise.race([release().catch(() => {}), sleep(DETACH_TIMEOUT_MS)]);
  return exitLike(await runAttached(request, attachment).finally(detach));
}
