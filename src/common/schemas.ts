// Loading typebox takes a noticeable time: commands that only need the types use `import type`.
import { type Static, type TProperties, Type } from 'typebox';
import { DEVICE_NAME_PATTERN, LIMITS, NAME_PATTERN, NAME_RULE } from './limits.js';

const { Optional } = Type;

/** An object that refuses unknown keys, so that a misspelt setting is never ignored. */
export function Strict<Properties extends TProperties>(properties: Properties) {
  return Type.Object(properties, { additionalProperties: false });
}

// `expected` completes the sentence "must be …" in error messages.
function expecting(expected: string): { 'x-expected': string } {
  return { 'x-expected': expected };
}

export const Name = Type.String({ pattern: NAME_PATTERN, ...expecting(`a name of ${NAME_RULE}`) });
export const IpAddress = Type.String({ maxLength: 45, ...expecting('an IPv4 or IPv6 address') });
const Rate = Type.String({
  maxLength: 40,
  description: 'Bytes of every operation posted, READs included',
  ...expecting('a rate with its unit, such as "10Gbps" or "1.5GB/s"'),
});
const Size = Type.Union(
  [Type.String({ maxLength: 40 }), Type.Integer({ minimum: 0, maximum: Number.MAX_SAFE_INTEGER })],
  expecting('a size such as "64GiB", or a number of bytes'),
);
const MessageRate = Type.Integer({ minimum: 1, maximum: LIMITS.messageRate, description: 'Operations a second' });
const Count = Type.Integer({ minimum: 0, maximum: LIMITS.quotaCount });
const Labels = Type.Record(
  Type.String({ pattern: '^[A-Za-z0-9][A-Za-z0-9._/-]{0,62}$' }),
  Type.String({ maxLength: LIMITS.labelLength }),
  { maxProperties: LIMITS.labels, additionalProperties: false, description: 'Notes for people and agents' },
);

export const DataPath = Type.Enum(['soft', 'nic']);
export type DataPath = Static<typeof DataPath>;

export const MemoryMode = Type.Enum(['staged', 'mapped']);
export type MemoryMode = Static<typeof MemoryMode>;

export const Qos = Strict({
  rateLimit: Optional(Rate),
  messageRate: Optional(MessageRate),
  weight: Optional(Type.Integer({ minimum: 1, maximum: LIMITS.weight })),
  priority: Optional(Type.Enum(['bulk', 'latency'])),
  dscp: Optional(Type.Integer({ minimum: 0, maximum: 63 })),
});
export type Qos = Static<typeof Qos>;

export const Quota = Strict({
  contexts: Optional(Count),
  qps: Optional(Count),
  cqs: Optional(Count),
  mrs: Optional(Count),
  cmIds: Optional(Count),
  registeredBytes: Optional(Size),
  sharedBytes: Optional(Size),
});
export type Quota = Static<typeof Quota>;

/** A tenant as the operator wrote it. `settingsOf` in tenant.ts gives numbers and defaults. */
export const TenantSpec = Strict({
  qos: Optional(Qos),
  quota: Optional(Quota),
  peers: Optional(Type.Array(Name, { maxItems: LIMITS.peersPerTenant })),
  cidrs: Optional(Type.Array(Type.String({ maxLength: 49 }), { maxItems: LIMITS.cidrsPerTenant })),
  dataPath: Optional(DataPath),
});
export type TenantSpec = Static<typeof TenantSpec>;

export const TenantView = Strict({ name: Name, ...TenantSpec.properties });
export type TenantView = Static<typeof TenantView>;

export const EndpointQos = Strict({ rateLimit: Optional(Rate), messageRate: Optional(MessageRate) });
export type EndpointQos = Static<typeof EndpointQos>;

export const EndpointSpec = Strict({
  tenant: Name,
  /** The first is the primary. None means loopback only. */
  addresses: Optional(Type.Array(IpAddress, { maxItems: LIMITS.addressesPerEndpoint })),
  deviceName: Optional(
    Type.String({ pattern: DEVICE_NAME_PATTERN, ...expecting('a letter and up to 30 letters, digits, _ and -') }),
  ),
  memory: Optional(MemoryMode),
  qos: Optional(EndpointQos),
  labels: Optional(Labels),
});
export type EndpointSpec = Static<typeof EndpointSpec>;

export const EndpointView = Strict({
  /** Never reused, and unique across hosts. */
  id: Type.String(),
  name: Optional(Name),
  tenant: Name,
  /** Canonical and never empty: an endpoint with no address of its own has 127.0.0.1. */
  addresses: Type.Array(IpAddress),
  deviceName: Type.String(),
  memory: MemoryMode,
  dataPath: DataPath,
  qos: EndpointQos,
  labels: Labels,
  /** 16 hex digits. */
  nodeGuid: Type.String(),
  host: Type.String(),
  /** Stays until it is deleted. Any other endpoint goes with its last attachment. */
  persistent: Type.Boolean(),
  shareKey: Optional(Type.String()),
  createdAt: Type.String(),
});
export type EndpointView = Static<typeof EndpointView>;

/** Either `endpointId` or `endpoint`. */
export const Binding = Strict({
  /** The id or name of an endpoint that exists. */
  endpointId: Optional(Type.String({ minLength: 1, maxLength: 63 })),
  /** An endpoint to make, which goes with its last attachment. */
  endpoint: Optional(EndpointSpec),
  /** Names a network namespace or pod: bindings with the same key, tenant and addresses share one endpoint. */
  shareKey: Optional(Type.String({ minLength: 1, maxLength: 253 })),
  createTenant: Optional(Type.Boolean()),
});
export type Binding = Static<typeof Binding>;

/** With no binding, the attachment is pending. */
export const AttachmentRequest = Strict({
  ...Binding.properties,
  /** The attachment goes when the connection that holds it (`GET …/hold`) closes. */
  held: Optional(Type.Boolean()),
  labels: Optional(Labels),
});
export type AttachmentRequest = Static<typeof AttachmentRequest>;

export const AttachmentView = Strict({
  id: Type.String(),
  /** Holds `socket`; whoever wires the container adds the sysfs tree. */
  directory: Type.String(),
  socket: Type.String(),
  held: Type.Boolean(),
  labels: Labels,
  createdAt: Type.String(),
  /** Absent while pending. */
  endpoint: Optional(EndpointView),
});
export type AttachmentView = Static<typeof AttachmentView>;

export const AddressView = Strict({ tenant: Name, ip: IpAddress, endpointId: Type.String(), host: Type.String() });
export type AddressView = Static<typeof AddressView>;
