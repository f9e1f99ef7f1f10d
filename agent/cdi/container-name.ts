/** A hook is told only its container's id. Each engine keeps the name where the hook can read it. */
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { LIMITS } from '../../src/common/limits.js';
import { readProcessFile } from './containers.js';

/** The runtime, and above it podman's monitor. */
const ANCESTORS = 3;

function fromPodman(id: string): string | undefined {
  for (let [pid, left] = [process.ppid, ANCESTORS]; pid > 1 && left > 0; left--) {
    const words = readProcessFile(pid, 'cmdline')?.split('\0') ?? [];
    const after = (flag: string): string | undefined => words.find((_, index) => words[index - 1] === flag);
    if (after('-c') === id) return after('-n');
    pid = Number(/^PPid:\s*(\d+)/m.exec(readProcessFile(pid, 'status') ?? '')?.[1]);
  }
  return undefined;
}

/** Docker's record lies beside the file that it mounts as /etc/hostname. */
function fromDocker(id: string, bundle: string): string | undefined {
  const read = (path: string): unknown => JSON.parse(readFileSync(path, 'utf8'));
  try {
    const { mounts } = read(join(bundle, 'config.json')) as { mounts: { source: string }[] };
    const hostname = mounts.find(({ source }) => source.endsWith(`/containers/${id}/hostname`));
    return hostname && (read(join(dirname(hostname.source), 'config.v2.json')) as { Name: string }).Name.slice(1);
  } catch {
    return undefined;
  }
}

/** It is for display only, so a container starts without one. */
export function containerNameOf(id: string, bundle: string): string | undefined {
  return (fromPodman(id) ?? fromDocker(id, bundle))?.slice(0, LIMITS.labelLength);
}
