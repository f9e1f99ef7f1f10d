/** The custom resources of deploy/chart/crds, and what the store reads from them. */
import { createHash } from 'node:crypto';
import Type from 'typebox';
import { canonicalIp } from '../../../src/common/addresses.js';
import type { ApiObject } from '../../../src/common/kubernetes/api.js';
import { API_VERSION } from '../../../src/common/kubernetes/group.js';
import { PodIdentity } from '../../../src/common/pod-identity.js';
import { IpAddress, Name, type TenantSpec } from '../../../src/common/schemas.js';
import { validate } from '../../../src/common/validate.js';
import type { HostRecord, PublishedAddress, StoredTenant } from '../store.js';

export const TENANTS_PATH = `/apis/${API_VERSION}/tenants`;

export const NAMESPACES_PATH = '/api/v1/namespaces';

export const networkPoliciesPath = (namespace: string): string =>
  `/apis/networking.k8s.io/v1/namespaces/${namespace}/networkpolicies`;
export const routersPath = (namespace: string): string => `/apis/${API_VERSION}/namespaces/${namespace}/routers`;
export const addressesPath = (namespace: string): string =>
  `/apis/${API_VERSION}/namespaces/${namespace}/overlayaddresses`;
export const leasesPath = (namespace: string): string => `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`;

const Text = Type.String({ minLength: 1, maxLength: 253 });
const Port = Type.Optional(Type.Integer({ minimum: 1, maximum: 65535 }));

// These two are open: a newer router may add fields.
const RouterSpec = Type.Object({
  id: Text,
  version: Text,
  backend: Type.Enum(['soft', 'verbs']),
  startedAt: Text,
  address: Type.Optional(IpAddress),
  peerPort: Port,
  linkPort: Port,
  certificate: Type.Optional(Type.String({ maxLength: 4096 })),
  restarting: Type.Optional(Type.Boolean()),
});
const AddressSpec = Type.Object({
  tenant: Name,
  ip: IpAddress,
  endpointId: Text,
  host: Text,
  pod: Type.Optional(PodIdentity),
});

/** One name for each address of a tenant, so that the API server itself refuses a second claim. */
export function addressName({ tenant, ip }: Pick<PublishedAddress, 'tenant' | 'ip'>): string {
  // A name's dot-separated parts must start and end with a letter or digit, which `fd00::` would not.
  return `${tenant}.${ip.includes(':') ? `v6-${ip.replaceAll(':', '-')}-ip` : ip}`;
}

/** A node's name is used as it is. Any other host id might not be a valid name. */
export function routerName(hostId: string): string {
  const valid = hostId.length <= 253 && hostId.split('.').every((part) => /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/.test(part));
  return valid ? hostId : `host-${createHash('sha256').update(hostId).digest('hex').slice(0, 20)}`;
}

/** Lets the garbage collector remove what a router leaves behind, once its `Router` has gone. */
export function ownedBy({ metadata: { name, uid } }: ApiObject): object[] {
  return [{ apiVersion: API_VERSION, kind: 'Router', name, uid }];
}

/** Unlike the resource version, it stays the same when only the status is written. */
export function revisionOf({ metadata }: ApiObject): string {
  return `${metadata.uid}.${metadata.generation}`;
}

/** The spec is left as it is: to ignore an invalid one would keep in force what it takes away. */
export function tenantOf({ metadata, spec }: ApiObject): StoredTenant {
  validate(Name, metadata.name, 'name');
  return { spec: (spec ?? {}) as TenantSpec, revision: revisionOf({ metadata }) };
}

export function hostOf({ metadata, spec }: ApiObject): HostRecord {
  const host = validate(RouterSpec, spec, 'spec');
  if (routerName(host.id) !== metadata.name) throw new Error(`its name should be ${routerName(host.id)}`);
  return host;
}

export function addressOf({ metadata, spec }: ApiObject): PublishedAddress {
  const { tenant, ip, endpointId, host, pod } = validate(AddressSpec, spec, 'spec');
  const address = { tenant, ip: canonicalIp(ip), endpointId, host, ...(pod && { pod }) };
  if (addressName(address) !== metadata.name) throw new Error(`its name should be ${addressName(address)}`);
  return address;
}
