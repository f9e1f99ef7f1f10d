/** The pcap file format, with times in nanoseconds and packets that start at their IP header. */
import { fields, headersOf, type RocePacket } from './roce.js';

const MAGIC = 0xa1b23c4d;
const VERSION = 0x0002_0004;
const LINKTYPE_RAW = 101;
export const WHOLE_PACKET = 65535;
const NANOSECONDS = 1_000_000_000n;

export const FILE_HEADER = fields(MAGIC, VERSION, 0, 0, WHOLE_PACKET, LINKTYPE_RAW);

/** It keeps `snapLength` bytes, but always all the headers. `epochNs` is the monotonic clock's zero. */
export function recordOf(packet: RocePacket, snapLength: number, epochNs: bigint): Buffer {
  const { headers, restBytes } = headersOf(packet);
  const length = headers.length + restBytes;
  const isAllHeaders = packet.payloadBytes === 0;
  const kept = isAllHeaders ? length : Math.min(length, Math.max(snapLength, headers.length));
  const time = epochNs + packet.timeNs;
  const start = fields(Number(time / NANOSECONDS), Number(time % NANOSECONDS), kept, length);
  return Buffer.concat([start, headers, packet.payload], start.length + kept);
}
