/** What a pod's endpoint is. The tenant comes from the namespace and the operator, never from the pod. */
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { canonicalIp } from '../../src/common/addresses.js';
import { errnoOf } from '../../src/common/errors.js';
import { FOLLOWS_LABEL } from '../../src/common/interfaces.js';
import { PodIdentity } from '../../src/common/pod-identity.js';
import { type Binding, EndpointSpec, MemoryMode, Name } from '../../src/common/schemas.js';
import { validate } from '../../src/common/validate.js';
import type { ViewKind } from '../wiring/static-files.js';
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

/** A pod whose sandbox is made anew may get other addresses. */
export function hasMoved(pod: Pod, endpoint: { addresses: string[] }): boolean {
  return addressesOf(pod).some((ip) => !endpoint.addresses.includes(ip));
}

export function viewKindOf({ spec = {} }: Pod): ViewKind {
  if (/gvisor|runsc/.test(spec.runtimeClassName ?? '')) return 'sandbox';
  return spec.hostNetwork ? 'host' : 'private';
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

/** A tenant that the operator has mapped any namespace to outlasts them all. */
async function isMappedTo(tenant: string, options: IdentityOptions): Promise<boolean> {
  const files = options.tenantMapDir === undefined ? [] : await readdir(options.tenantMapDir);
  // kubelet keeps its own entries there, and another namespace's slip is not this one's trouble.
  const mapped = files.filter((name) => !name.startsWith('.')).map((name) => tenantOf(name, options).catch(() => {}));
  return (await Promise.all(mapped)).includes(tenant);
}

/** None for a pod on the host's network, to which NetworkPolicy does not apply. Throws if it is over the limits. */
export function identityOf({ metadata: { name, namespace, labels = {} }, spec = {} }: Pod): PodIdentity | undefined {
  if (spec.hostNetwork) return undefined;
  const sidecars = (spec.initContainers ?? []).filter(({ restartPolicy }) => restartPolicy === 'Always');
  const ports = [...(spec.containers ?? []), ...sidecars]
    .flatMap((container) => container.ports ?? [])
    .flatMap(({ name, protocol = 'TCP', containerPort }) => (name ? [{ name, protocol, port: containerPort }] : []));
  return validate(PodIdentity, { namespace, name, labels, ports });
}

/** Throws, naming the annotation, if one is invalid. */
export async function bindingOf(pod: Pod, options: IdentityOptions): Promise<Binding> {
  const { name, namespace = '', uid, annotations = {} } = pod.metadata;
  const deviceName = annotations[DEVICE_NAME_ANNOTATION] ?? options.deviceName;
  const memory = annotations[MEMORY_ANNOTATION];
  const [tenant, identity] = [await tenantOf(namespace, options), identityOf(pod)];
  return {
    ...(!(await isMappedTo(tenant, options)) && { tenantOwner: namespace }),
    // Pods on the host's network share its addresses, and so one port space.
    shareKey: pod.spec?.hostNetwork ? 'kubernetes:host-network' : `kubernetes:${uid}`,
    endpoint: {
      tenant,
      addresses: addressesOf(pod),
      deviceName: validate(EndpointSpec.properties.deviceName, deviceName, DEVICE_NAME_ANNOTATION),
      ...(memory !== undefined && { memory: validate(MemoryMode, memory, MEMORY_ANNOTATION) }),
      labels: { 'verbway.dev/namespace': namespace, 'verbway.dev/pod': name, [FOLLOWS_LABEL]: 'true' },
      ...(identity && { pod: identity }),
    },
  };
}
