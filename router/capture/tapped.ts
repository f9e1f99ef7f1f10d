/** Turns the switch's packets (native/abi/packet.h) into the RoCE packets that a device would have sent. */
import { fields, Operation, type RocePacket, Transport } from './roce.js';

const Kind = {
  SEND: 8,
  WRITE: 9,
  READ: 10,
  COMPARE_SWAP: 11,
  FETCH_ADD: 12,
  DATAGRAM: 13,
  ACK: 16,
  RESPONSE: 17,
  NAK: 18,
};
const Flag = { IMMEDIATE: 1, INVALIDATE: 2, SOLICITED: 4, UNRELIABLE: 8, BY_REFERENCE: 64 };
const NAK_NOT_READY = 2;
/** By `vw_nak`. The others are between the switch and a library, and no wire has them. */
const NAK_SYNDROMES: Record<number, number> = { 1: 0x60, [NAK_NOT_READY]: 0x20, 3: 0x61, 4: 0x62, 5: 0x63 };
const ACK_SYNDROME = 0x1f;
const [TAPPED_BYTES, CHUNK_BYTES, MTU_BYTES, REMINDER_BYTES] = [96, 65536, 4096, 0xffff_ffff];
const MOST_REQUESTS = 65536;
const NOTHING = Buffer.alloc(0);

/** `Tapped` of native/engine/routes/tap.h. */
export interface Tapped {
  timeNs: bigint;
  source: Buffer;
  destination: Buffer;
  payloadBytes: number;
  kind: number;
  flags: number;
  code: number;
  sourceQpn: number;
  destinationQpn: number;
  psn: number;
  messageBytes: number;
  offset: number;
  key: number;
  address: bigint;
  /** As the program gave it, and so in network order. */
  immediate: Buffer;
  payload: Buffer;
}

export function* readTapped(bytes: Buffer): Iterable<Tapped> {
  for (let at = 0; at < bytes.length; ) {
    const record = bytes.subarray(at, at + TAPPED_BYTES + bytes.readUInt32LE(at + 8));
    at += record.length;
    yield {
      timeNs: record.readBigUInt64LE(0),
      source: record.subarray(16, 32),
      destination: record.subarray(32, 48),
      payloadBytes: record.readUInt32LE(48),
      kind: record.readUInt8(52),
      flags: record.readUInt8(53),
      code: record.readUInt8(54),
      sourceQpn: record.readUInt32LE(56),
      destinationQpn: record.readUInt32LE(60),
      psn: record.readUInt32LE(64),
      messageBytes: record.readUInt32LE(68),
      offset: record.readUInt32LE(72),
      key: record.readUInt32LE(76),
      address: record.readBigUInt64LE(80),
      immediate: record.subarray(88, 92),
      payload: record.subarray(TAPPED_BYTES),
    };
  }
}

function packetOf(
  tapped: Tapped,
  operation: number,
  extensions: Buffer[],
  piece = { start: 0, length: 0 },
): RocePacket {
  const { timeNs, source, destination, sourceQpn, destinationQpn, psn, kind, flags } = tapped;
  const transport = kind === Kind.DATAGRAM ? Transport.UD : flags & Flag.UNRELIABLE ? Transport.UC : Transport.RC;
  const payload = piece.length === 0 ? NOTHING : tapped.payload.subarray(piece.start, piece.start + piece.length);
  const ends = { timeNs, source, destination, sourceQpn, destinationQpn };
  return { ...ends, psn, opcode: transport | operation, extensions, payload, payloadBytes: piece.length };
}

function piecesOf(bytes: number): { start: number; length: number }[] {
  return Array.from({ length: Math.ceil(bytes / MTU_BYTES) || 1 }, (_, index) => ({
    start: index * MTU_BYTES,
    length: Math.min(MTU_BYTES, bytes - index * MTU_BYTES),
  }));
}

/** A SEND's opcodes run FIRST, MIDDLE, LAST, LAST with immediate, ONLY, ONLY with immediate; so do a WRITE's. */
function messagePackets(tapped: Tapped): RocePacket[] {
  const { kind, flags, offset, messageBytes, address, key, immediate } = tapped;
  const isWrite = kind === Kind.WRITE;
  return piecesOf(tapped.payloadBytes).map((piece) => {
    const [isFirst, isLast] = [offset + piece.start === 0, offset + piece.start + piece.length >= messageBytes];
    const hasImmediate = isLast && (flags & Flag.IMMEDIATE) !== 0;
    const invalidates = isLast && !isWrite && !hasImmediate && (flags & Flag.INVALIDATE) !== 0;
    const place = isLast ? (isFirst ? 4 : 2) + Number(hasImmediate) : Number(!isFirst);
    const operation = invalidates
      ? Operation.SEND_LAST_WITH_INVALIDATE + Number(isFirst)
      : (isWrite ? Operation.WRITE_FIRST : Operation.SEND_FIRST) + place;
    const extensions = [
      ...(isWrite && isFirst ? [fields(address, key, messageBytes)] : []),
      ...(hasImmediate ? [immediate] : []),
      ...(invalidates ? [fields(immediate.readUInt32LE())] : []),
    ];
    return { ...packetOf(tapped, operation, extensions, piece), isSolicited: isLast && (flags & Flag.SOLICITED) !== 0 };
  });
}

function datagramPacket(tapped: Tapped): RocePacket {
  const immediate = tapped.flags & Flag.IMMEDIATE ? [tapped.immediate] : [];
  const extensions = [fields(tapped.key, tapped.sourceQpn), ...immediate];
  return packetOf(tapped, Operation.SEND_ONLY + immediate.length, extensions, {
    start: 0,
    length: tapped.payloadBytes,
  });
}

function acknowledgements(tapped: Tapped): RocePacket[] {
  const { kind, code, flags, psn, immediate } = tapped;
  const syndrome = kind === Kind.ACK ? ACK_SYNDROME : NAK_SYNDROMES[code];
  if (syndrome === undefined || flags & Flag.UNRELIABLE) return [];
  const rnrTimer = kind === Kind.NAK && code === NAK_NOT_READY ? immediate.readUInt8() & 31 : 0;
  const packet = packetOf(tapped, Operation.ACKNOWLEDGE, [fields((syndrome | rnrTimer) << 24)]);
  return [{ ...packet, psn: kind === Kind.ACK ? psn - 1 : psn }];
}

export class Translator {
  /** By requester and PSN, since a response does not say what it answers: a READ's length, or an atomic. */
  readonly #requests = new Map<string, number | 'atomic'>();

  /** All the packets of a chunk have its one PSN. A peer's library chooses every field, so any value must do. */
  translate(tapped: Tapped): RocePacket[] {
    const { kind, address, key, offset, messageBytes, payload } = tapped;
    switch (kind) {
      case Kind.SEND:
      case Kind.WRITE:
        return messageBytes === REMINDER_BYTES ? [] : messagePackets(tapped);
      case Kind.DATAGRAM:
        return [datagramPacket(tapped)];
      case Kind.READ: {
        const length = Math.max(0, Math.min(messageBytes - offset, CHUNK_BYTES));
        this.#remember(tapped, length);
        const start = BigInt.asUintN(64, address + BigInt(offset));
        return [packetOf(tapped, Operation.READ_REQUEST, [fields(start, key, length)])];
      }
      case Kind.COMPARE_SWAP:
      case Kind.FETCH_ADD: {
        this.#remember(tapped, 'atomic');
        const operands = Buffer.concat([payload], 16);
        const [compareOrAdd, swap] = [operands.readBigUInt64LE(0), operands.readBigUInt64LE(8)];
        return kind === Kind.FETCH_ADD
          ? [packetOf(tapped, Operation.FETCH_ADD, [fields(address, key, compareOrAdd, 0n)])]
          : [packetOf(tapped, Operation.COMPARE_SWAP, [fields(address, key, swap, compareOrAdd)])];
      }
      case Kind.RESPONSE:
        return this.#responses(tapped);
      default:
        return acknowledgements(tapped);
    }
  }

  #remember({ source, sourceQpn, psn }: Tapped, asked: number | 'atomic'): void {
    if (this.#requests.size === MOST_REQUESTS) this.#requests.clear();
    this.#requests.set(`${source.toString('hex')} ${sourceQpn} ${psn}`, asked);
  }

  /** Those to a READ run FIRST, MIDDLE, LAST, ONLY. One that the switch put in place shows zeros. */
  #responses(tapped: Tapped): RocePacket[] {
    const name = `${tapped.destination.toString('hex')} ${tapped.destinationQpn} ${tapped.psn}`;
    const asked = this.#requests.get(name);
    this.#requests.delete(name);
    const acknowledgement = fields(ACK_SYNDROME << 24);
    if (asked === 'atomic') {
      const found = fields(Buffer.concat([tapped.payload], 8).readBigUInt64LE());
      return [packetOf(tapped, Operation.ATOMIC_ACKNOWLEDGE, [acknowledgement, found])];
    }
    const pieces = piecesOf(tapped.flags & Flag.BY_REFERENCE ? (asked ?? 0) : tapped.payloadBytes);
    return pieces.map((piece, index) => {
      const place = index === pieces.length - 1 ? (index === 0 ? 3 : 2) : Math.min(index, 1);
      return packetOf(tapped, Operation.READ_RESPONSE_FIRST + place, place === 1 ? [] : [acknowledgement], piece);
    });
  }
}
