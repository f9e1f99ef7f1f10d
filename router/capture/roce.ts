/** The headers of RoCE v2, by the InfiniBand specification's volume 1 and its annex 17. */
import { createHash } from 'node:crypto';

export const Transport = { RC: 0x00, UC: 0x20, UD: 0x60 } as const;

/** The low bits of an opcode. */
export const Operation = {
  SEND_FIRST: 0,
  SEND_ONLY: 4,
  WRITE_FIRST: 6,
  READ_REQUEST: 12,
  READ_RESPONSE_FIRST: 13,
  ACKNOWLEDGE: 17,
  ATOMIC_ACKNOWLEDGE: 18,
  COMPARE_SWAP: 19,
  FETCH_ADD: 20,
  SEND_LAST_WITH_INVALIDATE: 22,
} as const;

export interface RocePacket {
  /** On the monotonic clock. */
  timeNs: bigint;
  /** GIDs. */
  source: Uint8Array;
  destination: Uint8Array;
  opcode: number;
  isSolicited?: boolean;
  sourceQpn: number;
  destinationQpn: number;
  psn: number;
  /** What lies between the base transport header and the payload. */
  extensions: Buffer[];
  /** It may be only the start, or none. */
  payload: Buffer;
  payloadBytes: number;
}

const [IPV4_BYTES, IPV6_BYTES, UDP_BYTES, BTH_BYTES, ICRC_BYTES] = [20, 40, 8, 12, 4];
const [UDP_PROTOCOL, ROCE_PORT, HOP_LIMIT] = [17, 4791, 64];
const IPV4_PREFIX = Buffer.from('00000000000000000000ffff', 'hex');
export const BITS_24 = 0xffffff;

/** Big-endian fields: a number takes four bytes, and a bigint eight. */
export function fields(...values: (number | bigint)[]): Buffer {
  const bytes = Buffer.allocUnsafe(8 * values.length);
  let at = 0;
  for (const value of values) {
    at = typeof value === 'bigint' ? bytes.writeBigUInt64BE(value, at) : bytes.writeUInt32BE(value >>> 0, at);
  }
  return bytes.subarray(0, at);
}

/** A stable number for a name, where RoCE has an id. */
export function numberFor(name: string): number {
  return createHash('sha256').update(name).digest().readUInt32BE();
}

function ipHeader({ source, destination }: RocePacket, udpBytes: number): Buffer {
  if (IPV4_PREFIX.compare(destination, 0, IPV4_PREFIX.length) !== 0) {
    return Buffer.concat(
      [fields(6 << 28, (udpBytes << 16) | (UDP_PROTOCOL << 8) | HOP_LIMIT), source, destination],
      IPV6_BYTES,
    );
  }
  const start = fields(0x4500_0000 | (IPV4_BYTES + udpBytes), 0x4000, (HOP_LIMIT << 24) | (UDP_PROTOCOL << 16));
  const header = Buffer.concat([start, ...[source, destination].map((gid) => gid.subarray(IPV4_PREFIX.length))]);
  let sum = 0;
  for (let at = 0; at < IPV4_BYTES; at += 2) sum += header.readUInt16BE(at);
  header.writeUInt16BE(0xffff - (sum % 0xffff), 10);
  return header;
}

/** The IP packet's headers, and the length of what follows them: payload, padding and the ICRC. */
export function headersOf(packet: RocePacket): { headers: Buffer; restBytes: number } {
  const { opcode, isSolicited, sourceQpn, destinationQpn, psn, extensions, payloadBytes } = packet;
  const padding = -payloadBytes & 3;
  const restBytes = payloadBytes + padding + ICRC_BYTES;
  const udpBytes = extensions.reduce((sum, { length }) => sum + length, UDP_BYTES + BTH_BYTES + restBytes);
  // As on hardware, both directions of a connection have one source port.
  const sourcePort = 0xc000 | ((sourceQpn ^ destinationQpn) & 0x3fff);
  const udp = fields((sourcePort << 16) | ROCE_PORT, udpBytes << 16);
  const flags = (isSolicited ? 0x80 : 0) | (padding << 4);
  const bth = fields((opcode << 24) | (flags << 16) | 0xffff, destinationQpn & BITS_24, psn & BITS_24);
  return { headers: Buffer.concat([ipHeader(packet, udpBytes), udp, bth, ...extensions]), restBytes };
}
