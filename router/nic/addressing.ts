/** How one host's port addresses another's. None of it reaches a container. */
import Type, { type Static } from 'typebox';
import { gidOf, ipOfGid } from '../../src/common/addresses.js';
import type { RealAddress } from '../engine/nic.js';

const HOP_LIMIT = 64;
const GID_BITS = 128;

const Gid = Type.String({ pattern: '^[0-9a-f]{32}$' });
const HostGid = Type.Object({
  index: Type.Integer({ minimum: 0, maximum: 255 }),
  gid: Gid,
  /** RoCE v2. */
  routable: Type.Boolean(),
  prefixLength: Type.Integer({ minimum: 0, maximum: GID_BITS }),
});
export type HostGid = Static<typeof HostGid>;

export const HostAddress = Type.Object({
  /** The first of `gids`. */
  gid: Gid,
  gids: Type.Optional(Type.Array(HostGid, { maxItems: 32 })),
  lid: Type.Integer({ minimum: 0, maximum: 0xffff }),
  ethernet: Type.Boolean(),
  /** An `ibv_mtu`. */
  mtu: Type.Integer({ minimum: 1, maximum: 5 }),
  needsGrh: Type.Optional(Type.Boolean()),
});
export type HostAddress = Static<typeof HostAddress>;

export interface HostPort {
  device: string;
  number: number;
  partitionIndex: number;
  /** As `ibv_port_attr` encodes them. */
  rate: { width: number; speed: number };
  address: HostAddress;
}

/** What the operator's fabric asks of a QP's packets. */
export interface Marks {
  dscp: number;
  serviceLevel: number;
}

export interface Pairing {
  own: HostGid;
  theirs: HostGid;
  /** Lower is more likely to reach. */
  cost: number;
}

const isIpv4 = ({ gid }: HostGid): boolean => gid.startsWith('00000000000000000000ffff');
const isLinkLocal = (entry: HostGid): boolean =>
  isIpv4(entry) ? entry.gid.startsWith('a9fe', 24) : /^fe[89ab]/.test(entry.gid);

/** Lower is better: RoCE v2 before v1, then IPv4, global IPv6, and last the link-local addresses. */
export function rankOf(entry: HostGid): number {
  return (entry.routable ? 0 : 4) + (isLinkLocal(entry) ? 2 : 0) + (isIpv4(entry) ? 0 : 1);
}

function gidsOf({ gid, gids }: HostAddress): HostGid[] {
  return gids ?? [{ index: 0, gid, routable: true, prefixLength: GID_BITS }];
}

/** As `rankOf`, but a shared subnet counts for more than the family; then the longest common prefix wins. */
function costOf(own: HostGid, theirs: HostGid): number {
  const difference = BigInt(`0x${own.gid}`) ^ BigInt(`0x${theirs.gid}`);
  const common = GID_BITS - (difference === 0n ? 0 : difference.toString(2).length);
  const sharesSubnet = common >= Math.max(own.prefixLength, theirs.prefixLength);
  const rank = (rankOf(own) >> 1) * 4 + (sharesSubnet ? 0 : 2) + (isIpv4(own) ? 0 : 1);
  return rank + (sharesSubnet ? 0 : 1 - common / GID_BITS) / 2;
}

/** The two GIDs that are best for each other. Both ends come to the same two. */
export function pair(own: HostAddress, theirs: HostAddress): Pairing | undefined {
  if (own.ethernet !== theirs.ethernet) return undefined;
  const pairings = gidsOf(own).flatMap((mine) =>
    gidsOf(theirs)
      .filter((other) => !own.ethernet || rankOf(mine) === rankOf(other))
      .map((other) => ({ own: mine, theirs: other, cost: own.ethernet ? costOf(mine, other) : 0 })),
  );
  // A port reaches itself by one GID.
  const name = ({ own, theirs }: Pairing): string =>
    `${own.gid === theirs.gid ? 0 : 1}${[own.gid, theirs.gid].sort().join('')}`;
  return pairings.sort((a, b) => a.cost - b.cost || (name(a) < name(b) ? -1 : 1))[0];
}

/** The addresses at which a RoCE port can be reached through IP. */
export function ipsOf(address: HostAddress): string[] {
  const usable = gidsOf(address).filter((entry) => address.ethernet && !isLinkLocal(entry));
  return [...new Set(usable.map(({ gid }) => ipOfGid(Buffer.from(gid, 'hex'))))];
}

/** The GID from which to reach an IP address. Undefined leaves it to the host's routing table, as InfiniBand needs. */
export function sourceFor(own: HostAddress, ip: string): Uint8Array | undefined {
  const gid = Buffer.from(gidOf(ip)).toString('hex');
  const pairing = pair(own, {
    ...own,
    ethernet: true,
    gid,
    gids: [{ index: 0, gid, routable: true, prefixLength: 0 }],
  });
  return pairing && Buffer.from(pairing.own.gid, 'hex');
}

/** Undefined if the two ports have no kind of address in common. */
export function pathTo(
  port: HostPort,
  remote: HostAddress,
  { dscp, serviceLevel }: Marks,
): { pathMtu: number; address: RealAddress } | undefined {
  const { address: own } = port;
  const pairing = pair(own, remote);
  if (!pairing) return undefined;
  // The first half of an InfiniBand GID is its subnet, inside which a LID is enough for most ports.
  const global = own.ethernet || own.needsGrh || remote.needsGrh || remote.gid.slice(0, 16) !== own.gid.slice(0, 16);
  return {
    pathMtu: Math.min(own.mtu, remote.mtu),
    address: {
      global,
      gid: Buffer.from(pairing.theirs.gid, 'hex'),
      lid: remote.lid,
      port: port.number,
      gidIndex: pairing.own.index,
      hopLimit: HOP_LIMIT,
      trafficClass: dscp << 2,
      serviceLevel,
    },
  };
}
