/** Turns the address vector that a program gives into an address for the engine. */
import { gidOf, gidTableOf, ipOfGid, isIpv6, isLoopback } from '../../src/common/addresses.js';
import { type Address, endpointKey } from '../engine/addon.js';
import type { AddressVector } from '../protocol/commands/verbs.js';
import { Refusal } from '../protocol/refusal.js';
import { cuts, partyOf } from '../registry/policy.js';
import { type Endpoint, type Registry, sourceAddressFor, type Target, Unreachable } from '../registry/registry.js';
import type { KeptPeer } from './kept-qps.js';
import { checkPort } from './limits.js';

/** The engine's connections to other hosts. */
export interface Links {
  idOf(tenant: string, target: { host: string; tenant: string }): number;
  /** `idOf`, after a bounded wait for the first connection. */
  open(tenant: string, target: { host: string; tenant: string }): Promise<number>;
}

export interface Path {
  address: Address;
  /** None for a multicast group. */
  target?: Target;
}

/** IPv6 multicast, or IPv4 multicast in its mapped form. */
export function isMulticastGid(gid: Uint8Array): boolean {
  return gid[0] === 0xff || ((gid[12] ?? 0) >> 4 === 0xe && !isIpv6(ipOfGid(gid)));
}

function sourceOf(endpoint: Endpoint, { isGlobal, portNum, sgidIndex }: AddressVector, destination: string): string {
  if (!isGlobal) {
    const message =
      'no GRH given, and this RoCE port has no LIDs; pass a GID index ' +
      '(such as -g 0 or -x 0), or set ah_attr.is_global and grh.dgid';
    throw new Refusal('EINVAL', 'no_grh', message);
  }
  checkPort(portNum);
  const table = gidTableOf(endpoint);
  const chosen = table[sgidIndex];
  if (chosen === undefined) {
    throw new Refusal('ENODATA', 'bad_gid_index', `GID index ${sgidIndex} is empty; use 0 to ${table.length - 1}`);
  }
  const fits = isIpv6(chosen) === isIpv6(destination) && !isLoopback(chosen);
  return fits ? chosen : sourceAddressFor(endpoint, destination);
}

export interface LookUp {
  /** Gives up without asking the store. */
  cached?: boolean;
  /** For a QP on the NIC path, whose packets never reach the engine. */
  withoutLink?: boolean;
  /** Does not wait for the link's first connection. */
  atOnce?: boolean;
}

export class Paths {
  readonly #registry: Registry;
  readonly #links: () => Links | undefined;

  /** `links` gives none unless this router is in a cluster. */
  constructor(registry: Registry, links: () => Links | undefined) {
    this.#registry = registry;
    this.#links = links;
  }

  async find(endpoint: Endpoint, vector: AddressVector, { cached, withoutLink, atOnce }: LookUp = {}): Promise<Path> {
    const destination = ipOfGid(vector.dgid);
    const source = sourceOf(endpoint, vector, destination);
    const { dgid: destinationGid, trafficClass, hopLimit } = vector;
    const header = { destinationGid, flowLabel: vector.flowLabel & 0xfffff, trafficClass, hopLimit };
    if (isMulticastGid(vector.dgid)) return { address: { ...header, endpoint: 0n, sourceGid: gidOf(source) } };

    const { resolver, policy } = this.#registry;
    let target: Target;
    try {
      target = await (cached ? resolver : this.#registry).resolve(endpoint, destination, source);
    } catch (error) {
      throw error instanceof Unreachable ? new Refusal('EHOSTUNREACH', error.reason, error.message) : error;
    }
    const self = partyOf(endpoint, target.sourceIp);
    const checkPolicy = (): void => {
      const objection = policy.objection(self, target);
      if (objection) throw new Refusal('EHOSTUNREACH', objection.reason, objection.message);
    };
    if (!cached && policy.objection(self, target)) await policy.read(self, target);
    checkPolicy();
    const link =
      target.local || withoutLink ? 0 : await this.#links()?.[atOnce ? 'idOf' : 'open'](endpoint.tenant, target);
    // Policy may have changed, or the address changed hands, while the link was being opened.
    const holds = target.local || resolver.resolvesTo(endpoint.tenant, destination, target.endpointId);
    if (link === undefined || !holds) {
      throw new Refusal('EHOSTUNREACH', 'unknown_address', `${destination} can no longer be reached`);
    }
    checkPolicy();
    const address = { ...header, endpoint: endpointKey(target.endpointId), link, sourceGid: gidOf(target.sourceIp) };
    return { address, target };
  }

  /** For a connection from before a restart. Its peer's router may be away too, so only policy is asked again. */
  async findAgain(endpoint: Endpoint, { isLocal, qpNum, ...peer }: KeptPeer): Promise<Required<Path>> {
    const { policy } = this.#registry;
    const target = { ...peer, local: isLocal ? this.#registry.endpoint(peer.endpointId) : undefined };
    const self = partyOf(endpoint, target.sourceIp);
    if (policy.objection(self, target)) await policy.read(self, target);
    const objection = policy.objection(self, target);
    if (cuts(objection)) {
      throw new Refusal('EPERM', 'policy_changed', `a QP to ${target.ip} was cut: ${objection.message}`);
    }
    const link = isLocal ? 0 : this.#links()?.idOf(endpoint.tenant, target);
    if (link === undefined) throw new Refusal('EHOSTUNREACH', 'unknown_address', `${target.ip} is out of reach now`);
    const gids = { sourceGid: gidOf(target.sourceIp), destinationGid: gidOf(target.ip) };
    return { address: { ...gids, endpoint: endpointKey(target.endpointId), link }, target };
  }

  /** `find`, for a connected QP. */
  async connect(endpoint: Endpoint, vector: AddressVector, lookUp?: LookUp): Promise<Required<Path>> {
    const { address, target } = await this.find(endpoint, vector, lookUp);
    if (!target) throw new Refusal('EINVAL', 'bad_attribute', 'only a UD QP can send to a multicast GID');
    this.#checkSameDataPath(endpoint, target);
    return { address, target };
  }

  #checkSameDataPath(endpoint: Endpoint, target: Target): void {
    const theirs = target.local?.dataPath ?? this.#registry.tenant(target.tenant)?.settings.dataPath ?? 'soft';
    if (theirs === endpoint.dataPath) return;
    const message =
      `${target.ip} is on the ${theirs} data path and this endpoint on the ${endpoint.dataPath} one; ` +
      'set the same dataPath for both tenants';
    throw new Refusal('EHOSTUNREACH', 'other_data_path', message);
  }
}
