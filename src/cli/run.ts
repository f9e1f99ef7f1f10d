import type { Command } from 'commander';
import { run } from '../../agent/run/run.js';
import { integer } from '../common/config-values.js';
import { resolveRunDir } from '../common/paths.js';
import { addEndpointOptions, type EndpointFlags, endpointOf } from './endpoint-options.js';

interface RunFlags extends EndpointFlags {
  runDir?: string;
  mounts: boolean;
  wait?: number;
}

const DEFAULT_WAIT_SECONDS = 30;

export function define(command: Command): void {
  addEndpointOptions(command)
    .option('--run-dir <dir>', 'the router to use; one is started there if none has been set up')
    .option(
      '--wait <seconds>',
      `how long to wait for a router that is set up (default: ${DEFAULT_WAIT_SECONDS})`,
      (text) => integer(0, 3600)(text, '--wait'),
    )
    .option('--no-mounts', 'make no mount namespace, as on a host without user namespaces')
    .argument('<command...>', 'the program and its arguments')
    .passThroughOptions()
    .action((words: string[], flags: RunFlags) =>
      run({
        command: words,
        runDir: resolveRunDir(flags.runDir),
        endpoint: endpointOf(flags),
        mounts: flags.mounts,
        waitSeconds: flags.wait ?? DEFAULT_WAIT_SECONDS,
      }),
    );
}
