import { isIpv6, isLoopback } from '../../src/common/addresses.js';
import { allowsAddress } from '../../src/common/tenant.js';
import type { PublishedAddress, Store } from '../store/store.js';
import type { Endpoint } from './model.js';
import type { TenantTable } from './tenants.js';

/** Where an overlay address leads. A connection binds to `endpointId`, never to the address. */
export interface Target extends PublishedAddress {
  /** The caller's address, as the target knows it. */
  sourceIp: string;
  /** Set when the target is on this router. */
  local: Endpoint | undefined;
}

export type UnreachableReason = 'unknown_address' | 'ambiguous_address' | 'no_return_path';

/** The message may be shown inside a container: it names no host, and no tenant that is not a peer. */
export class Unreachable extends Error {
  readonly reason: UnreachableReason;

  constructor(reason: UnreachableReason, message: string) {
    super(message);
    this.name = 'Unreachable';
    this.reason = reason;
  }
}

/** The source address for talking to `ip` when the program chose none: one of the same family, if possible. */
export function sourceAddressFor(source: Endpoint, ip: string): string {
  const routable = source.addresses.filter((address) => !isLoopback(address));
  return routable.find((address) => isIpv6(address) === isIpv6(ip)) ?? routable[0] ?? (source.addresses[0] as string);
}

/** Turns (tenant, overlay IP) into an endpoint, from the store's cache. Addresses are canonical. */
export class Resolver {
  readonly #store: Store;
  readonly #tenants: TenantTable;
  readonly #localEndpoint: (id: string) => Endpoint | undefined;

  constructor(store: Store, tenants: TenantTable, localEndpoint: (id: string) => Endpoint | undefined) {
    this.#store = store;
    this.#tenants = tenants;
    this.#localEndpoint = localEndpoint;
  }

  /** What `ip` could mean to a tenant: its own endpoint, else every mutual peer's. Only one result resolves. */
  candidates(tenant: string, ip: string): PublishedAddress[] {
    const own = this.#owner(tenant, ip);
    if (own) return [own];
    const peers = [...(this.#tenants.get(tenant)?.settings.peers ?? [])];
    return peers.flatMap((peer) => (this.#tenants.mayTalk(tenant, peer) && this.#owner(peer, ip)) || []);
  }

  /** Whether `address` is, to `tenant`, that very endpoint. A router checks this of a remote caller too. */
  resolvesTo(tenant: string, ip: string, endpointId: string): boolean {
    const candidates = this.candidates(tenant, ip);
    return candidates.length === 1 && candidates[0]?.endpointId === endpointId;
  }

  resolve(source: Endpoint, ip: string, sourceIp: string = sourceAddressFor(source, ip)): Target {
    if (isLoopback(ip) || source.addresses.includes(ip)) {
      const own = isLoopback(ip) || !source.addresses.includes(sourceIp) ? ip : sourceIp;
      return { tenant: source.tenant, ip, endpointId: source.id, host: source.host, sourceIp: own, local: source };
    }
    const [target, ...others] = this.candidates(source.tenant, ip);
    const local = target && this.#localEndpoint(target.endpointId);
    if (!target || (target.host === source.host && !local)) {
      throw new Unreachable(
        'unknown_address',
        `no endpoint has ${ip} in tenant ${source.tenant} or its peers; two tenants must name each other in "peers"`,
      );
    }
    if (others.length > 0) {
      const tenants = [target, ...others].map(({ tenant }) => tenant).join(' and ');
      throw new Unreachable('ambiguous_address', `${ip} is ambiguous: the peers ${tenants} use it; renumber one`);
    }
    if (!this.resolvesTo(target.tenant, sourceIp, source.id)) {
      const cause = isLoopback(sourceIp)
        ? 'loopback reaches only this endpoint itself'
        : `in tenant ${target.tenant} that address does not mean this endpoint`;
      throw new Unreachable('no_return_path', `${ip} could not answer ${sourceIp}: ${cause}; use another address`);
    }
    return { ...target, sourceIp, local };
  }

  #owner(tenant: string, ip: string): PublishedAddress | undefined {
    const settings = this.#tenants.get(tenant)?.settings;
    const address = this.#store.address(tenant, ip);
    return address && settings && allowsAddress(settings, ip) ? address : undefined;
  }
}
