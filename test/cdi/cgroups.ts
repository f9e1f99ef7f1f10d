import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync, rmdirSync } from 'node:fs';
import { join } from 'node:path';
import { eventually, type Scope } from '../support/index.js';

const ROOT = '/sys/fs/cgroup';

function subgroupsOf(path: string) {
  return readdirSync(path, { withFileTypes: true }).flatMap((entry) =>
    entry.isDirectory() ? join(path, entry.name) : [],
  );
}

function remove(group: string) {
  subgroupsOf(group).forEach(remove);
  rmdirSync(group);
}

/** A parent for containers' cgroups. The runtime creates it, and the scope removes it from every hierarchy. */
export function cgroupParent(scope: Scope) {
  const name = `verbway-test-${randomBytes(4).toString('hex')}`;
  const groups = () => [ROOT, ...subgroupsOf(ROOT)].map((path) => join(path, name)).filter(existsSync);
  scope.defer(() => eventually(() => groups().forEach(remove)));
  return `/${name}`;
}
