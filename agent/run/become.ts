/** Replaces this process with the user's command, which so has its id, descriptors, signals and status. */
import { realpathSync } from 'node:fs';
import { installedLibraries } from '../../src/common/installed.js';
import type { AttachmentView } from '../../src/common/schemas.js';
import { helperProgram } from '../wiring/layout.js';
import { bytesOf, type Caller } from './caller.js';
import { variablesWithMounts, variablesWithoutMounts } from './environment.js';
import { execute } from './execute.js';

export function becomeCommand(caller: Caller, runDir: string, attachment: AttachmentView, mounts: boolean): never {
  const libraries = installedLibraries(runDir);
  const launcher = [
    ...[helperProgram('launch'), caller.ignoredSignals, caller.openFiles],
    ...[mounts ? attachment.directory : '', libraries, realpathSync(runDir)],
    ...[...variablesWithMounts(), '--', ...variablesWithoutMounts(libraries, attachment), '--'],
  ];
  return execute([...launcher.map(bytesOf), ...caller.command], caller.environment);
}
