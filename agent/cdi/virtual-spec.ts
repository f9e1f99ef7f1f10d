/** The spec for virtual devices: one for each tenant and each named endpoint. */
import { installedLibraries, installedProgram } from '../../src/common/installed.js';
import { DEFAULT_TENANT } from '../../src/common/limits.js';
import { RestClient } from '../../src/common/rest-client.js';
import { CONTAINER_ENVIRONMENT, deviceMounts } from '../wiring/edits.js';
import { cdiMount, type Device, type Hook, type Spec, specOf } from './spec.js';

export const VIRTUAL_KIND = 'verbway.dev/rdma';
/** No tenant's name has a dot, so the two sorts of device cannot collide. */
export const ENDPOINT_PREFIX = 'endpoint.';

const HOOK_TIMEOUT_SECONDS = 120;

export function hookArguments(runDir: string, step: string, ...args: string[]): string[] {
  return [installedProgram(runDir, 'hook'), step, `--run-dir=${runDir}`, ...args];
}

export function hook(hookName: Hook['hookName'], runDir: string, step: string, ...args: string[]): Hook {
  return {
    hookName,
    path: process.execPath,
    args: [process.execPath, ...hookArguments(runDir, step, ...args)],
    // Not empty, or the hook would inherit the runtime's variables.
    env: ['PATH=/usr/sbin:/usr/bin:/sbin:/bin'],
    timeout: HOOK_TIMEOUT_SECONDS,
  };
}

export async function virtualSpec(runDir: string): Promise<Spec> {
  const client = new RestClient({ runDir });
  const [tenants, endpoints] = await Promise.all([client.listTenants(), client.listEndpoints()]);
  // A spec needs one device at least. The default tenant is created on first use.
  const names = new Set([
    DEFAULT_TENANT,
    ...tenants.map(({ name }) => name),
    ...endpoints.flatMap(({ name }) => (name ? [ENDPOINT_PREFIX + name] : [])),
  ]);
  const devices = [...names]
    .sort()
    .map((name): Device => ({ name, containerEdits: { hooks: [hook('createRuntime', runDir, 'create', name)] } }));
  const libraries = installedLibraries(runDir);
  return specOf(VIRTUAL_KIND, devices, {
    env: Object.entries(CONTAINER_ENVIRONMENT).map(([name, value]) => `${name}=${value}`),
    // Any harmless directory will do for the attachment: the hook mounts the container's own over it.
    mounts: deviceMounts(libraries, libraries).map(cdiMount),
    hooks: [hook('poststop', runDir, 'stop')],
  });
}
