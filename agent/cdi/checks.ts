/** The part of `verbway doctor` that asks whether containers have their files. It runs on the router's host. */
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fault, ok, warning } from '../../src/common/findings.js';
import { hasInstalledFiles, installedDirectory, installedFilesMatchPackage } from '../../src/common/installed.js';
import type { Finding } from '../../src/common/report-schemas.js';
import { RestClient } from '../../src/common/rest-client.js';
import { AUDIT_LIBRARY, CONTAINER_LIBRARY_DIR } from '../wiring/layout.js';
import { PROCESS_LABEL, pidOf } from './containers.js';
import { followedFiles } from './follow.js';
import type { Spec } from './spec.js';

function checkCopy(runDir: string): Finding {
  const subject = 'container files';
  if (!hasInstalledFiles(runDir)) {
    const detail = `${installedDirectory(runDir)} is missing or cannot be run, so an upgrade would take running containers' libraries away`;
    return warning(subject, detail, 'give the router a state directory with room and without noexec, and restart it');
  }
  if (installedFilesMatchPackage(runDir)) return ok(subject, "the router's copy matches this package");
  return warning(subject, 'the package has changed, and new programs still get the old libraries', 'verbway restart');
}

function missingFilesOf(specFile: string): string[] {
  const { containerEdits }: Spec = JSON.parse(readFileSync(specFile, 'utf8'));
  const mounted = (containerEdits.mounts ?? []).map(({ hostPath }) => hostPath);
  const run = (containerEdits.hooks ?? []).flatMap(({ args }) => args.slice(0, 2));
  return [...new Set([...mounted, ...run])].filter((path) => !existsSync(path));
}

function checkSpec(file: string): Finding[] {
  const fix = `verbway cdi generate --output ${file}`;
  try {
    const missing = missingFilesOf(file);
    return missing.length > 0 ? [fault('CDI spec', `no container can start without ${missing.join(', ')}`, fix)] : [];
  } catch {
    return existsSync(file) ? [fault('CDI spec', `${file} cannot be read as a spec`, fix)] : [];
  }
}

async function checkRunning(runDir: string): Promise<Finding[]> {
  const bereft = (await new RestClient({ runDir }).listAttachments()).flatMap(({ labels }) => {
    const pid = pidOf(labels[PROCESS_LABEL]);
    const libraries = join(`/proc/${pid}/root`, CONTAINER_LIBRARY_DIR);
    return pid && existsSync(libraries) && !existsSync(join(libraries, AUDIT_LIBRARY)) ? [pid] : [];
  });
  if (bereft.length === 0) return [];
  const detail = `the libraries that these mounted have been deleted, so they have no device: process ${bereft.join(', ')}`;
  return [fault('containers', detail, 'restart those containers')];
}

export async function checkContainerFiles(runDir: string): Promise<Finding[]> {
  return [checkCopy(runDir), ...(await followedFiles(runDir)).flatMap(checkSpec), ...(await checkRunning(runDir))];
}
