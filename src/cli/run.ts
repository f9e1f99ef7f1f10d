import type { Command } from 'commander';
import { run } from '../../agent/run/run.js';
import { resolveRunDir } from '../common/paths.js';
import { addEndpointOptions, type EndpointFlags, endpointOf } from './endpoint-options.js';

interface RunFlags extends EndpointFlags {
  runDir?: string;
  mounts: boolean;
}

export function define(command: Command): void {
  addEndpointOptions(command)
    .option('--run-dir <dir>', 'the router to use; one is started there if none runs')
    .option('--no-mounts', 'make no mount namespace, as on a host without user namespaces')
    .argument('<command...>', 'the program and its arguments')
    .passThroughOptions()
    .action((words: string[], flags: RunFlags) =>
      run({ command: words, runDir: resolveRunDir(flags.runDir), endpoint: endpointOf(flags), mounts: flags.mounts }),
    );
}
