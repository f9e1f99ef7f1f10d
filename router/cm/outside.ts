/** Peers that have no Verbway, as the connection manager sees them: a tenant's rules, and the gateway that carries them out. */
import { inAnyCidr } from '../../src/common/addresses.js';
import type { ExternalRule, PublishedRule, TenantSettings } from '../../src/common/tenant.js';
import { Refusal } from '../protocol/refusal.js';
import type { Notice, Parameters } from './messages.js';
import type { Address, Details, Id, Peer } from './model.js';
import type { Input } from './states.js';

/** Stands for such a peer's host, tenant and endpoint. No tenant or endpoint can have this name. */
export const OUTSIDE = '(outside)';

export const outsidePeer = (address: Address): Peer => ({
  ...address,
  host: OUTSIDE,
  tenant: OUTSIDE,
  endpointId: OUTSIDE,
});

export const isOutside = (peer: Peer | undefined): boolean => peer?.host === OUTSIDE && peer.tenant === OUTSIDE;

/** What the gateway may do to the connection manager's ids. */
export interface Inside {
  feed(id: Id, input: Input, details?: Details): void;
  /** Brings a request to a listener of the tenant. Gives its id, if one takes it. */
  request(tenant: string, port: number, peer: Address, parameters: Parameters): Id | undefined;
}

export interface Gateway {
  serve(inside: Inside): void;
  /** A message that the id would send to its peer's router. */
  take(id: Id, notice: Notice): void;
}

export function externalRules(settings: TenantSettings | undefined, ip: string): ExternalRule[] {
  return settings?.external.filter(({ cidr }) => inAnyCidr(ip, [cidr])) ?? [];
}

export function admits({ cidr }: PublishedRule, ip: string): boolean {
  return inAnyCidr(ip, [cidr]);
}

/** Why the tenant's rules do not allow this connection, if they do not. */
export function objectionOutside(
  settings: TenantSettings | undefined,
  id: Id,
  { ip, port }: Address,
): Refusal | undefined {
  const { tenant } = id.session.endpoint;
  const refusal = (message: string): Refusal => new Refusal('EHOSTUNREACH', 'no_external_rule', message);
  if (id.side === 'passive') {
    if (settings?.published.some((rule) => rule.port === id.local.port && admits(rule, ip))) return undefined;
    return refusal(`no "published" rule of tenant ${tenant} admits ${ip} to port ${id.local.port}`);
  }
  const rules = externalRules(settings, ip);
  if (rules.some(({ ports }) => ports.includes(port))) return undefined;
  const [near] = rules;
  return refusal(
    near
      ? `tenant ${tenant}'s "external" rule for ${near.cidr.join('/')} allows port ${near.ports.join(', ')}, not ${port}`
      : `no "external" rule of tenant ${tenant} covers ${ip}`,
  );
}
