/** The keys and values that routers keep in etcd. A change that older routers cannot read needs a new prefix. */
import { type Static, type TSchema, Type } from 'typebox';
import { Check, Clean } from 'typebox/value';
import type { TenantSpec } from '../../../src/common/schemas.js';
import type { HostRecord, PublishedAddress } from '../store.js';

export const PREFIX = '/verbway/v1/';
/** Every write touches this key, so its revision tells a reader how far it has to catch up. */
export const MARKER_KEY = `${PREFIX}changed`;

export const tenantKey = (name: string): string => `${PREFIX}tenants/${name}`;
export const hostKey = (id: string): string => `${PREFIX}hosts/${id}`;
export const receiptKey = (id: string): string => `${PREFIX}receipts/${id}`;
export const addressKey = ({ tenant, ip }: { tenant: string; ip: string }): string =>
  `${PREFIX}addresses/${tenant}/${ip}`;

export type Key =
  { kind: 'tenant'; name: string } | { kind: 'host'; id: string } | { kind: 'address'; tenant: string; ip: string };

export function parseKey(key: string): Key | undefined {
  const [folder, first, ...rest] = key.slice(PREFIX.length).split('/');
  if (!first) return undefined;
  if (folder === 'hosts') return { kind: 'host', id: [first, ...rest].join('/') };
  if (folder === 'tenants' && rest.length === 0) return { kind: 'tenant', name: first };
  if (folder === 'addresses' && rest[0] && rest.length === 1) return { kind: 'address', tenant: first, ip: rest[0] };
  return undefined;
}

const Port = Type.Integer({ minimum: 1, maximum: 65535 });
const Owner = Type.Object({ endpointId: Type.String(), host: Type.String() });
const Host = Type.Object({
  version: Type.String(),
  backend: Type.Union([Type.Literal('soft'), Type.Literal('verbs')]),
  startedAt: Type.String(),
  address: Type.Optional(Type.String()),
  peerPort: Type.Optional(Port),
  linkPort: Type.Optional(Port),
  restarting: Type.Optional(Type.Boolean()),
});

/** Fields that a later release added are ignored. */
function decode<Schema extends TSchema>(schema: Schema, text: string): Static<Schema> {
  const value = Clean(schema, JSON.parse(text));
  if (!Check(schema, value)) throw new Error('it does not have the expected fields');
  return value as Static<Schema>;
}

/** Unchecked: skipping an invalid edit would leave a removed peer its access, so `enforceableSpec` decides. */
export function decodeTenant(text: string): TenantSpec {
  try {
    return JSON.parse(text);
  } catch {
    return null as never;
  }
}

export const decodeHost = (id: string, text: string): HostRecord => ({ ...decode(Host, text), id });
export const decodeAddress = (tenant: string, ip: string, text: string): PublishedAddress => ({
  ...decode(Owner, text),
  tenant,
  ip,
});
export const encodeAddress = ({ endpointId, host }: PublishedAddress): string => JSON.stringify({ endpointId, host });
