/** Chooses the host's port and GID, and says what is wrong when there is none to choose. */
import { VerbwayError } from '../../src/common/errors.js';
import type { NicDescription, NicGid, NicPort } from '../engine/nic.js';

export const PORT_ACTIVE = 4;
const GID_TYPE_ROCE_V2 = 2;

/** How other hosts address this one. It never reaches a container. */
export interface HostAddress {
  /** Hexadecimal. */
  gid: string;
  lid: number;
  ethernet: boolean;
  /** An `ibv_mtu`. */
  mtu: number;
}

export interface HostPort {
  device: string;
  number: number;
  gidIndex: number;
  address: HostAddress;
}

export interface PortChoice {
  /** `NAME` or `NAME:PORT`. */
  device?: string | undefined;
  gidIndex?: number | undefined;
}

function unusable(message: string): VerbwayError {
  return new VerbwayError('unavailable', `--backend verbs: ${message}`);
}

/** The devices worth opening, in order. */
export function candidateDevices(present: readonly string[], choice: PortChoice): string[] {
  if (present.length === 0) {
    throw unusable('this host has no RDMA device; load its driver and install its provider, or use --backend soft');
  }
  const name = choice.device?.split(':')[0];
  if (name === undefined) return [...present].sort();
  if (present.includes(name)) return [name];
  throw unusable(`there is no RDMA device ${JSON.stringify(name)}; this host has ${present.join(', ')}`);
}

/** Lower is better: RoCE v2 before v1, then IPv4, global IPv6, and last the link-local addresses. */
function rank({ gid, type }: NicGid): number {
  const hex = gid.toString('hex');
  const ipv4 = hex.startsWith('00000000000000000000ffff');
  const linkLocal = ipv4 ? hex.startsWith('a9fe', 24) : /^fe[89ab]/.test(hex);
  return (type === GID_TYPE_ROCE_V2 ? 0 : 3) + (linkLocal ? 2 : ipv4 ? 0 : 1);
}

function chooseGid(device: string, port: NicPort, wanted: number | undefined): NicGid {
  const ranked = port.ethernet ? [...port.gids].sort((a, b) => rank(a) - rank(b)) : port.gids;
  const chosen = wanted === undefined ? ranked[0] : port.gids.find(({ index }) => index === wanted);
  if (chosen) return chosen;
  if (port.gids.length === 0) throw unusable(`${device} port ${port.number} has no GID; give its interface an address`);
  const used = port.gids.map(({ index }) => index).join(', ');
  throw unusable(`${device} port ${port.number} has no GID at index ${wanted}; --gid-index may be ${used}`);
}

export function choosePort(device: string, { ports }: NicDescription, choice: PortChoice): HostPort {
  const wanted = choice.device?.split(':')[1];
  const named = ports.filter(({ number }) => wanted === undefined || String(number) === wanted);
  if (named.length === 0) throw unusable(`${device} has no port ${JSON.stringify(wanted)}; it has ${ports.length}`);
  const port = named.find(({ state }) => state === PORT_ACTIVE);
  if (!port) {
    const numbers = named.map(({ number }) => number).join(' and ');
    throw unusable(`${device} port ${numbers} is down; check its cable, its interface and any subnet manager`);
  }
  const { index, gid } = chooseGid(device, port, choice.gidIndex);
  const address = { gid: gid.toString('hex'), lid: port.lid, ethernet: port.ethernet, mtu: port.activeMtu };
  return { device, number: port.number, gidIndex: index, address };
}
