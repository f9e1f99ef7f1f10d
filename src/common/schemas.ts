// Loading typebox takes a noticeable time: commands that only need the types use `import type`.
import { type Static, type TProperties, type TSchema, type TString, Type } from 'typebox';
import { DEVICE_NAME_PATTERN, LIMITS, NAME_PATTERN, NAME_RULE } from './limits.js';
import { PodIdentity } from './pod-identity.js';
import { NOTATIONS, type Notation } from './schema-node.js';

const { Optional } = Type;

/** An object that refuses unknown keys, so that a misspelt setting is never ignored. */
export function Strict<Properties extends TProperties>(properties: Properties) {
  return Type.Object(properties, { additionalProperties: false });
}

// `expected` completes the sentence "must be …" in error messages.
function expecting(expected: string): { 'x-expected': string } {
  return { 'x-expected': expected };
}

/** For a tenant's field whose absence allows more than some value does: see `enforceableSpec`. */
function strictest(value: unknown): { 'x-strictest': unknown } {
  return { 'x-strictest': value };
}

function writtenAs<Schema extends TSchema>(notation: Notation, schema: Schema): Schema {
  return Type.Refine({ ...schema, 'x-notation': notation }, (value) => {
    try {
      NOTATIONS[notation](String(value));
      return true;
    } catch {
      return false;
    }
  }) as Schema;
}

export const Name = Type.String({ pattern: NAME_PATTERN, ...expecting(`a name of ${NAME_RULE}`) });
export const IpAddress = Type.String({ maxLength: 45, ...expecting('an IPv4 or IPv6 address') });
function rate(description: string, options: object = strictest('8kbps')): TString {
  const expected = expecting('a rate with its unit, such as "10Gbps" or "1.5GB/s"');
  return writtenAs('rate', Type.String({ maxLength: 40, description, ...expected, ...options }));
}
const Rate = rate('Bytes of every operation posted, READs included');
const Size = writtenAs(
  'size',
  Type.Union([Type.String({ maxLength: 40 }), Type.Integer({ minimum: 0, maximum: Number.MAX_SAFE_INTEGER })], {
    ...expecting('a size such as "64GiB", or a number of bytes'),
    ...strictest(0),
  }),
);
const Cidr = writtenAs('cidr', Type.String({ maxLength: 49, ...expecting('a network such as "10.0.0.0/16"') }));
const MessageRate = Type.Integer({
  minimum: 1,
  maximum: LIMITS.messageRate,
  description: 'Operations a second',
  ...strictest(1),
});
const Count = Type.Integer({ minimum: 0, maximum: LIMITS.quotaCount, ...strictest(0) });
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
  minRate: Optional(rate('What it can send from each host, whatever the others do', {})),
  ingressRateLimit: Optional(rate('Bytes that it receives on each host, READ responses included')),
  weight: Optional(Type.Integer({ minimum: 1, maximum: LIMITS.weight, description: 'Share of a busy host' })),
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

const Port = Type.Integer({ minimum: 1, maximum: 65535 });
const ExternalRule = Strict({ cidr: Cidr, ports: Type.Array(Port, { maxItems: LIMITS.outsideRules }) });
const PublishedRule = Strict({ port: Port, hostPort: Port, cidr: Cidr });

/**
 * A tenant as the operator wrote it. REST, tenant files, the stores and the Tenant CRD all follow this schema.
 * `settingsOf` in tenant.ts gives numbers and defaults.
 */
export const TenantSpec = Strict({
  qos: Optional(Qos),
  quota: Optional(Quota),
  peers: Optional(
    Type.Array(Name, {
      maxItems: LIMITS.peersPerTenant,
      description: 'Two tenants can talk only when each names the other',
    }),
  ),
  cidrs: Optional(
    Type.Array(Cidr, {
      maxItems: LIMITS.cidrsPerTenant,
      description: "If given, the tenant's addresses must lie in these networks",
      ...strictest(['127.0.0.0/8']),
    }),
  ),
  external: Optional(
    Type.Array(ExternalRule, {
      maxItems: LIMITS.outsideRules,
      description: 'The rdma_cm servers outside Verbway that it may reach, with dataPath nic',
    }),
  ),
  published: Optional(
    Type.Array(PublishedRule, {
      maxItems: LIMITS.outsideRules,
      description: "Lets clients outside Verbway, from cidr, reach its listener on port through the host's hostPort",
    }),
  ),
  dataPath: Optional(Type.Enum(DataPath.enum, strictest('soft'))),
  direct: Optional(
    Type.Boolean({
      description: 'False keeps all its traffic on the switch, even between uncapped processes of one host',
      ...strictest(false),
    }),
  ),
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
  /** NetworkPolicy applies to an endpoint that has this. */
  pod: Optional(PodIdentity),
});
export type EndpointSpec = Static<typeof EndpointSpec>;

export const EndpointView = Strict({
  /** Never reused, and unique across hosts. */
  id: Type.String(),
  name: Optional(Name),
  tenant: Name,
  /** Canonical and never empty: an endpoint with no address of its own has 127.0.0.1. */
  addresses: Type.Array(IpAddress),
  /** Once its addresses have changed: those at GID indexes 3 and up. The primary stands in for one that has gone. */
  gidOrder: Optional(Type.Array(IpAddress)),
  deviceName: Type.String(),
  memory: MemoryMode,
  dataPath: DataPath,
  qos: EndpointQos,
  labels: Labels,
  pod: Optional(PodIdentity),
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
  /** The Kubernetes namespace that a tenant is created for. It goes with that. */
  tenantOwner: Optional(Name),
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

/** An ordinary user of the router's host. */
export const HostUser = Strict({ uid: Type.Integer(), gids: Type.Array(Type.Integer()) });
export type HostUser = Static<typeof HostUser>;

export const AttachmentView = Strict({
  id: Type.String(),
  /** Holds `socket`; whoever wires the container adds the sysfs tree. */
  directory: Type.String(),
  socket: Type.String(),
  held: Type.Boolean(),
  labels: Labels,
  createdAt: Type.String(),
  /** Who made it, if that was by a grant. */
  user: Optional(HostUser),
  /** Absent while pending. */
  endpoint: Optional(EndpointView),
});
export type AttachmentView = Static<typeof AttachmentView>;

export const InterfaceAddress = Strict({ ip: IpAddress, interfaceName: Type.String({ maxLength: 15 }) });
export type InterfaceAddress = Static<typeof InterfaceAddress>;

export const AddressView = Strict({ tenant: Name, ip: IpAddress, endpointId: Type.String(), host: Type.String() });
export type AddressView = Static<typeof AddressView>;

/** What a tenant has on one host. Open to further fields, because routers of different releases exchange it. */
export const Holdings = Type.Object({ endpoints: Type.Number(), attachments: Type.Number(), qps: Type.Number() });
export type Holdings = Static<typeof Holdings>;

/** `error` says why the host's holdings are unknown. */
export const TenantHostView = Strict({
  host: Type.String(),
  holds: Optional(Holdings),
  error: Optional(Type.String()),
});
export type TenantHostView = Static<typeof TenantHostView>;
