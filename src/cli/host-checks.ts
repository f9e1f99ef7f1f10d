/** The part of `verbway doctor` that needs no router. */
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fault, ok, warning } from '../common/findings.js';
import type { Finding } from '../common/report-schemas.js';
import { PACKAGE_ROOT } from '../common/version.js';

const NATIVE_PARTS = ['addon/verbway.node', 'lib/libibverbs.so.1', 'lib/librdmacm.so.1', 'bin/verbway-launch'];
const ENOUGH_MAPPINGS = 65530;

function checkBuild(): Finding {
  const missing = NATIVE_PARTS.filter((part) => !existsSync(join(PACKAGE_ROOT, 'build', part)));
  if (missing.length === 0) return ok('native parts', 'built');
  return fault('native parts', `${missing.join(', ')} not built`, `run "npm run build" in ${PACKAGE_ROOT}`);
}

function checkNamespaces(): Finding[] {
  const flags = process.geteuid?.() === 0 ? ['--mount'] : ['--user', '--map-root-user', '--mount'];
  const { error, status, stderr } = spawnSync('unshare', [...flags, 'true'], { encoding: 'utf8' });
  if (error) return [];
  if (status === 0) return [ok('namespaces', '"verbway run" can mount the sysfs tree and device node')];
  const detail = `"verbway run" has to do without mounts (${stderr.trim()})`;
  return [warning('namespaces', detail, 'allow unprivileged user namespaces, or run as root with CAP_SYS_ADMIN')];
}

function checkMappings(): Finding[] {
  const path = '/proc/sys/vm/max_map_count';
  const limit = existsSync(path) ? Number(readFileSync(path, 'utf8')) : ENOUGH_MAPPINGS;
  if (limit >= ENOUGH_MAPPINGS) return [];
  return [warning('mappings', `vm.max_map_count is only ${limit}`, `sysctl vm.max_map_count=${ENOUGH_MAPPINGS}`)];
}

function describeDevices(): Finding {
  const devices = existsSync('/sys/class/infiniband') ? readdirSync('/sys/class/infiniband') : [];
  return ok('RDMA hardware', devices.length > 0 ? devices.join(', ') : 'none, and the soft path needs none');
}

export function checkHost(): Finding[] {
  return [checkBuild(), ...checkNamespaces(), ...checkMappings(), describeDevices()];
}
