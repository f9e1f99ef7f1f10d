import { eventually } from '../support/index.js';
import { CHUNK_BYTES, type Header, Lane, type Packet, sge, Type } from './raw-abi.js';
import type { RawRings } from './raw-rings.js';

/** Where `memory` pretends to be in the client's address space. */
export const BASE = 0x7000_0000n;
export const MEMORY_BYTES = 1 << 18;

export interface Sender {
  qpNum: number;
  epoch: number;
  /** Of its next request. */
  psn: number;
}

/** A payload for VW_BY_REFERENCE. */
export function referencesTo(...list: { address: bigint; length: number; key: number }[]) {
  const payload = Buffer.alloc(list.length * sge.size);
  for (const [index, entry] of list.entries()) sge.write(payload, index * sge.size, entry);
  return payload;
}

/** The least of a transport: it sends each packet once, and carries out whatever it is asked. */
export class RawTransport {
  /** What has arrived, and `next` has not given yet. */
  readonly packets: Packet[] = [];
  readonly #rings: RawRings;
  #memory: Buffer | undefined;

  constructor(rings: RawRings, memory?: Buffer) {
    this.#rings = rings;
    this.#memory = memory;
  }

  get memory() {
    this.#memory ??= Buffer.alloc(MEMORY_BYTES);
    return this.#memory;
  }

  /** Sends one request, and gives its offset in the lane. */
  request(from: Sender, fields: Partial<Header>, payload?: Buffer) {
    const lane = fields.type === Type.DATAGRAM ? Lane.DATAGRAMS : Lane.REQUESTS;
    const usual = { sourceQpn: from.qpNum, epoch: from.epoch, psn: from.psn++, messageBytes: payload?.length ?? 0 };
    return this.#rings.send(lane, { ...usual, ...fields }, payload);
  }

  /** Sends a message between the starts of the two memories, and gives the offsets of its packets. */
  post(from: Sender, type: number, messageBytes: number, key = 0) {
    return Array.from({ length: Math.ceil(messageBytes / CHUNK_BYTES) || 1 }, (_, chunk) => {
      const offset = chunk * CHUNK_BYTES;
      const bytes = { [Type.READ]: 0, [Type.FETCH_ADD]: 16 }[type] ?? Math.min(messageBytes - offset, CHUNK_BYTES);
      const fields = { type, messageBytes, offset, key, address: BASE };
      return this.request(from, fields, this.memory.subarray(offset, offset + bytes));
    }).filter((offset) => offset !== undefined);
  }

  serve() {
    for (const packet of this.#rings.read()) {
      this.packets.push(packet);
      if (packet.type >= Type.SEND && packet.type < Type.DATAGRAM) this.#carryOut(packet);
    }
    return this.packets;
  }

  /** Serves this client and `others` until a packet has these fields. Those before it stay in `packets`. */
  async next(wanted: Partial<Header>, ...others: RawTransport[]) {
    const matches = (packet: Packet) =>
      Object.entries(wanted).every(([name, value]) => packet[name as keyof Header] === value);
    await eventually(() => {
      for (const other of others) other.serve();
      return this.serve().some(matches);
    });
    return this.packets.splice(this.packets.findIndex(matches), 1)[0];
  }

  /** Waits for the acknowledgement of all that `from` has sent. */
  acknowledged(from: Sender, responder: RawTransport) {
    return this.next({ type: Type.ACK, destinationQpn: from.qpNum, psn: from.psn }, responder);
  }

  #carryOut({ type, destinationQpn, epoch, psn, address, offset, messageBytes, payload }: Packet) {
    const start = Number(address - BASE) + offset;
    const length = Math.min(Math.max(messageBytes - offset, 0), CHUNK_BYTES);
    const target = start >= 0 ? this.memory.subarray(start, start + length) : Buffer.alloc(0);
    const answer = { sourceQpn: destinationQpn, epoch };
    if (type === Type.WRITE) payload.copy(target);
    if (type <= Type.WRITE) this.#rings.send(Lane.ANSWERS, { ...answer, type: Type.ACK, psn: (psn + 1) >>> 0 });
    else this.#rings.send(Lane.ANSWERS, { ...answer, type: Type.RESPONSE, psn }, target);
  }
}
