import { createHash } from 'node:crypto';
import { type Static, Type } from 'typebox';
import { LOOPBACK_ADDRESS, unicastIp } from '../../src/common/addresses.js';
import { invalidField, VerbwayError } from '../../src/common/errors.js';
import { DEFAULT_DEVICE_NAME } from '../../src/common/limits.js';
import {
  type DataPath,
  EndpointSpec,
  type EndpointView,
  InterfaceAddress,
  IpAddress,
  Name,
  Strict,
} from '../../src/common/schemas.js';
import { allowsAddress, rateLimitsOf } from '../../src/common/tenant.js';
import type { RegistryOptions, Tenant } from './model.js';

type Config = RegistryOptions['config'];

/** What is kept on disk: what was asked for, so that defaults follow the router's settings after a restart. */
export const EndpointRecord = Strict({
  id: Type.String(),
  name: Type.Optional(Name),
  shareKey: Type.Optional(Type.String()),
  persistent: Type.Boolean(),
  createdAt: Type.String(),
  spec: EndpointSpec,
  /** Once its network namespace has changed: see following.ts. */
  following: Type.Optional(
    Strict({ seen: Type.Array(InterfaceAddress), slots: Type.Array(Type.Union([IpAddress, Type.Null()])) }),
  ),
});
export type EndpointRecord = Static<typeof EndpointRecord>;

export function addressesOf(spec: EndpointSpec): string[] {
  const addresses = (spec.addresses ?? []).map((address, index) => unicastIp(address, `addresses.${index}`));
  return addresses.length === 0 ? [LOOPBACK_ADDRESS] : [...new Set(addresses)];
}

function dataPathOf(tenant: Pick<Tenant, 'settings'> | undefined): DataPath {
  return tenant?.settings.dataPath ?? 'soft';
}

/** Throws unless the tenant may have such an endpoint on this router. */
export function checkEndpointSpec(spec: EndpointSpec, tenant: Omit<Tenant, 'revision'>, config: Config): void {
  rateLimitsOf(spec.qos);
  const outside = addressesOf(spec).find((ip) => !allowsAddress(tenant.settings, ip));
  if (outside !== undefined) {
    throw invalidField(
      'addresses',
      `${outside} is outside the cidrs of ${tenant.name}: ${tenant.spec.cidrs?.join(', ')}`,
    );
  }
  if (dataPathOf(tenant) === 'soft') return;
  if (config.backend !== 'verbs') {
    const message = `tenant ${tenant.name} has dataPath nic, which needs a router started with --backend verbs`;
    throw new VerbwayError('conflict', message, { field: 'tenant' });
  }
  if (spec.memory === 'staged') {
    throw invalidField('memory', `the NIC path needs mapped memory; for staged, give ${tenant.name} dataPath soft`);
  }
}

export function describeEndpoint(
  { spec, following, ...identity }: EndpointRecord,
  tenant: Tenant | undefined,
  config: Config,
): EndpointView {
  const dataPath = config.backend === 'verbs' ? dataPathOf(tenant) : 'soft';
  const addresses = addressesOf(spec);
  return {
    ...identity,
    tenant: spec.tenant,
    addresses,
    ...(following && { gidOrder: following.slots.map((ip) => ip ?? (addresses[0] as string)) }),
    deviceName: spec.deviceName ?? DEFAULT_DEVICE_NAME,
    memory: dataPath === 'nic' ? 'mapped' : (spec.memory ?? 'staged'),
    dataPath,
    qos: spec.qos ?? {},
    labels: spec.labels ?? {},
    ...(spec.pod && { pod: spec.pod }),
    // 02 marks an EUI-64 as locally administered.
    nodeGuid: `02${createHash('sha256').update(identity.id).digest('hex').slice(0, 14)}`,
    host: config.hostId,
  };
}
