/** Chooses the host's port, its GIDs and its partition, and says what is wrong when there is none to choose. */
import { networkInterfaces } from 'node:os';
import { canonicalIp, ipOfGid, isIpv6 } from '../../src/common/addresses.js';
import { VerbwayError } from '../../src/common/errors.js';
import type { NicDescription, NicGid, NicPort } from '../engine/nic.js';
import { PortState } from '../protocol/constants.js';
import { type HostGid, type HostPort, rankOf } from './addressing.js';

const GID_TYPE_ROCE_V2 = 2;
const MOST_GIDS = 32;
const FULL_MEMBER = 0x8000;

export interface PortChoice {
  number?: string | undefined;
  gidIndex?: number | undefined;
  partition?: number | undefined;
}

export function unusable(message: string, cause?: unknown): VerbwayError {
  return new VerbwayError('unavailable', `--backend verbs: ${message}`, { cause });
}

/** Throws unless the host has the device, or with no name any device. */
export function checkPresent(present: readonly string[], name?: string): void {
  if (present.length === 0) {
    throw unusable('this host has no RDMA device; load its driver and install its provider, or use --backend soft');
  }
  if (name === undefined || present.includes(name)) return;
  throw unusable(`there is no RDMA device ${JSON.stringify(name)}; this host has ${present.join(', ')}`);
}

/** By address of this host, as bits of its GID. */
export function ownPrefixLengths(): Map<string, number> {
  const own = Object.values(networkInterfaces()).flatMap((addresses) => addresses ?? []);
  return new Map(
    own.map(({ address, cidr }) => [
      canonicalIp(address),
      Number(cidr?.split('/')[1] ?? 32) + (isIpv6(address) ? 0 : 96),
    ]),
  );
}

function usableGids(device: string, port: NicPort, wanted: number | undefined): NicGid[] {
  if (port.gids.length === 0) throw unusable(`${device} port ${port.number} has no GID; give its interface an address`);
  if (wanted === undefined) return port.ethernet ? port.gids : port.gids.slice(0, 1);
  const named = port.gids.filter(({ index }) => index === wanted);
  if (named.length > 0) return named;
  const used = port.gids.map(({ index }) => index).join(', ');
  throw unusable(`${device} port ${port.number} has no GID at index ${wanted}; --gid-index may be ${used}`);
}

/** With full membership if the port has it, whichever was asked for. */
function choosePartition(device: string, { number, partitions }: NicPort, wanted: number | undefined): number {
  if (wanted === undefined) return 0;
  const places = [wanted | FULL_MEMBER, wanted & ~FULL_MEMBER].map((key) => partitions.indexOf(key));
  const index = places.find((place) => place >= 0);
  if (index !== undefined) return index;
  const hex = (key: number): string => `0x${key.toString(16)}`;
  const used = partitions.filter((key) => key & ~FULL_MEMBER).map(hex);
  throw unusable(`${device} port ${number} is not in partition ${hex(wanted)}; --partition may be ${used.join(', ')}`);
}

export function choosePort(device: string, { ports }: NicDescription, choice: PortChoice): HostPort {
  const named = ports.filter(({ number }) => choice.number === undefined || String(number) === choice.number);
  if (named.length === 0)
    throw unusable(`${device} has no port ${JSON.stringify(choice.number)}; it has ${ports.length}`);
  const port = named.find(({ state }) => state === PortState.ACTIVE);
  if (!port) {
    const numbers = named.map(({ number }) => number).join(' and ');
    throw unusable(`${device} port ${numbers} is down; check its cable, its interface and any subnet manager`);
  }
  const prefixes = ownPrefixLengths();
  const gids = usableGids(device, port, choice.gidIndex)
    .map(
      ({ index, gid, type }): HostGid => ({
        index,
        gid: gid.toString('hex'),
        routable: type === GID_TYPE_ROCE_V2,
        prefixLength: prefixes.get(ipOfGid(gid)) ?? 128,
      }),
    )
    .sort((a, b) => rankOf(a) - rankOf(b))
    .slice(0, MOST_GIDS);
  const { number, lid, ethernet, activeMtu: mtu, needsGrh, width, speed } = port;
  return {
    device,
    number,
    partitionIndex: choosePartition(device, port, choice.partition),
    rate: { width, speed },
    address: { gid: gids[0]?.gid ?? '', gids, lid, ethernet, mtu, needsGrh },
  };
}
