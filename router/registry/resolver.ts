import { isIpv6, isLoopback } from '../../src/common/addresses.js';
import { allowsAddress } from '../../src/common/tenant.js';
import type { PublishedAddress, Store } from '../store/store.js';
import { type Duplicates, RENUMBERING_CURE } from './duplicates.js';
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

function ambiguous(ip: string, consequence = ''): Unreachable {
  const message = `${ip} is ambiguous: several containers of the tenant have it${consequence}; ${RENUMBERING_CURE}`;
  return new Unreachable('ambiguous_address', message);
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
  readonly #duplicates: Duplicates;
  readonly #localEndpoint: (id: string) => Endpoint | undefined;

  constructor(
    store: Store,
    tenants: TenantTable,
    duplicates: Duplicates,
    localEndpoint: (id: string) => Endpoint | undefined,
  ) {
    this.#duplicates = duplicates;
    this.#store = store;
    this.#tenants = tenants;
    this.#localEndpoint = localEndpoint;
  }

  /** What `ip` could mean to a tenant: its own endpoint, else every mutual peer's. Only one result resolves. */
  candidates(tenant: string, ip: string): PublishedAddress[] {
    const own = this.#nearest(tenant, ip);
    if (own.length > 0) return own;
    const peers = [...(this.#tenants.get(tenant)?.settings.peers ?? [])];
    return peers.flatMap((peer) => (this.#tenants.mayTalk(tenant, peer) ? this.#nearest(peer, ip) : []));
  }

  /** Whether `ip` is, to `tenant`, that very endpoint. For a remote caller, `claim` is its router and what that says. */
  resolvesTo(tenant: string, ip: string, endpointId: string, claim?: { host: string; tenant: string }): boolean {
    const [owner, ...others] = this.candidates(tenant, ip);
    if (owner?.endpointId !== endpointId || others.length > 0) return false;
    return !claim || (owner.host === claim.host && owner.tenant === claim.tenant);
  }

  /** For a connection to the endpoint's own address that has found nobody there: it may have been meant for another. */
  mistakenFor({ tenant }: Endpoint, ip: string): Unreachable | undefined {
    return this.#holders(tenant, ip).length > 1 ? ambiguous(ip, ', and here it means this one') : undefined;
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
    if (others.some(({ tenant }) => tenant === target.tenant)) throw ambiguous(ip);
    if (others.length > 0) {
      const tenants = [target, ...others].map(({ tenant }) => tenant).join(' and ');
      throw new Unreachable('ambiguous_address', `${ip} is ambiguous: the peers ${tenants} use it; renumber one`);
    }
    const namesakes = local ? this.#nearest(source.tenant, sourceIp) : this.#holders(source.tenant, sourceIp);
    if (namesakes.length > 1) throw ambiguous(sourceIp, `, so ${ip} could not answer this one`);
    if (!this.resolvesTo(target.tenant, sourceIp, source.id)) {
      const cause = isLoopback(sourceIp)
        ? 'loopback reaches only this endpoint itself'
        : `in tenant ${target.tenant} that address does not mean this endpoint`;
      throw new Unreachable('no_return_path', `${ip} could not answer ${sourceIp}: ${cause}; use another address`);
    }
    return { ...target, sourceIp, local };
  }

  /** This host's containers come first, as they do for TCP on a runtime's own subnet. */
  #nearest(tenant: string, ip: string): PublishedAddress[] {
    const holders = this.#holders(tenant, ip);
    const here = holders.length > 1 ? holders.filter(({ endpointId }) => this.#localEndpoint(endpointId)) : [];
    return here.length > 0 ? here : holders;
  }

  #holders(tenant: string, ip: string): PublishedAddress[] {
    const settings = this.#tenants.get(tenant)?.settings;
    const [published, duplicates] = [this.#store.address(tenant, ip), this.#duplicates.of(tenant, ip)];
    if (!settings || (!published && duplicates.length === 0) || !allowsAddress(settings, ip)) return [];
    // Another router's word for a duplicate makes an address ambiguous, and never leads anywhere.
    const all = published
      ? [published, ...duplicates.filter(({ endpointId }) => endpointId !== published.endpointId)]
      : duplicates.filter(({ endpointId }) => this.#localEndpoint(endpointId));
    // Nor does a record of its own that names an endpoint of this host.
    return all.filter(({ endpointId, host }) => host === (this.#localEndpoint(endpointId)?.host ?? host));
  }
}
