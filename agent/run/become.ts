/** Replaces this process with the user's command, which so has its id, descriptors, signals and status. */
import { realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { installedLibraries } from '../../src/common/installed.js';
import type { AttachmentView } from '../../src/common/schemas.js';
import { PACKAGE_ROOT } from '../../src/common/version.js';
import { helperProgram } from '../wiring/layout.js';
import { bytesOf, type Caller } from './caller.js';
import { variablesWithMounts, variablesWithoutMounts } from './environment.js';

interface ExecAddon {
  execute(argv: string[], environment: string[]): never;
}

// Loading it notes which descriptors we have inherited, so it comes before anything is opened or printed.
const { execute } = createRequire(import.meta.url)(join(PACKAGE_ROOT, 'build/addon/verbway-exec.node')) as ExecAddon;

export function becomeCommand(caller: Caller, runDir: string, attachment: AttachmentView, mounts: boolean): never {
  const libraries = installedLibraries(runDir);
  const launcher = [
    ...[helperProgram('launch'), caller.ignoredSignals, caller.openFiles],
    ...[mounts ? attachment.directory : '', libraries, realpathSync(runDir)],
    ...[...variablesWithMounts(), '--', ...variablesWithoutMounts(libraries, attachment), '--'],
  ];
  return execute([...launcher.map(bytesOf), ...caller.command], caller.environment);
}
