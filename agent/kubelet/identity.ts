/** What a pod's endpoint is. The tenant comes from the namespace and the operator, never from the pod. */
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { canonicalIp } from '../../src/common/addresses.js';
import { errnoOf } from '../../src/common/errors.js';
import { type Binding, EndpointSpec, MemoryMode, Name } from '../../src/common/schemas.js';
import { validate } from '../../src/common/validate.js';
import type { Pod } from './pods.js';

const DEVICE_NAME_ANNOTATION = 'verbway.dev/device-name';
const MEMORY_ANNOTATION = 'verbway.dev/memory';

export interface IdentityOptions {
  deviceName: string;
  /** Holds a file for each namespace whose tenant has another name: a mounted ConfigMap. */
  tenantMapDir?: string | undefined;
}

export function addressesOf(pod: Pod): string[] {
  return (pod.status?.podIPs ?? []).map(({ ip }) => canonicalIp(ip, 'status.podIPs'));
}

async function tenantOf(namespace: string, { tenantMapDir }: IdentityOptions): Promise<string> {
  if (tenantMapDir === undefined) return namespace;
  const file = join(tenantMapDir, namespace);
  try {
    return validate(Name, new TextDecoder().decode(await readFile(file)).trim(), file);
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return namespace;
    throw error;
  }
}

/** Throws, naming the annotation, if one is invalid. */
export async function bindingOf(pod: Pod, options: IdentityOptions): Promise<Binding> {
  const { name, namespace = '', uid, annotations = {} } = pod.metadata;
  const deviceName = annotations[DEVICE_NAME_ANNOTATION] ?? options.deviceName;
  const memory = annotations[MEMORY_ANNOTATION];
  return {
    // Pods on the host's network share its addresses, and so one port space.
    shareKey: pod.spec?.hostNetwork ? 'kubernetes:host-network' : `kubernetes:${uid}`,
    endpoint: {
      tenant: await tenantOf(namespace, options),
      addresses: addressesOf(pod),
      deviceName: validate(EndpointSpec.properties.deviceName, deviceName, DEVICE_NAME_ANNOTATION),
      ...(memory !== undefined && { memory: validate(MemoryMode, memory, MEMORY_ANNOTATION) }),
      labels: { 'verbway.dev/namespace': namespace, 'verbway.dev/pod': name },
    },
  };
}
