import { type Header, type Packet, packetHeader, type RingPlace, Type } from './raw-abi.js';

const LINE_BYTES = 64;
const EMPTY_HEADER = packetHeader.read(Buffer.alloc(packetHeader.size), 0, 'packet');
const NO_BYTES: Buffer = Buffer.alloc(0);

const payloadOffset = (payloadBytes: number) => (payloadBytes > 256 ? LINE_BYTES : packetHeader.size);
const spanOf = (payloadBytes: number) =>
  Math.ceil((payloadOffset(payloadBytes) + payloadBytes) / LINE_BYTES) * LINE_BYTES;

/** One side of a ring of native/abi/ring.h. */
export class RawRing {
  position = 0;
  readonly bytes: Buffer;
  readonly #words: BigUint64Array;
  readonly #cursor: BigUint64Array;

  constructor(memory: ArrayBuffer, { start, size, cursor }: RingPlace) {
    this.bytes = Buffer.from(memory, start, size);
    this.#words = new BigUint64Array(memory, start, size / 8);
    this.#cursor = new BigUint64Array(memory, cursor, 1);
  }

  get cursor() {
    return Atomics.load(this.#cursor, 0);
  }

  set cursor(position: bigint) {
    Atomics.store(this.#cursor, 0, position);
  }

  get unread() {
    return this.position - Number(this.cursor);
  }

  /** Gives the packet's offset in `bytes`, or undefined if there is no room. `fields` may lie about the payload. */
  write(fields: Partial<Header>, payload = NO_BYTES) {
    const span = spanOf(payload.length);
    const untilEnd = this.bytes.length - this.#offset;
    if (this.unread + (untilEnd < span ? untilEnd : 0) + span + LINE_BYTES > this.bytes.length) return undefined;
    if (untilEnd < span) {
      this.#mark(0, 0n);
      this.#mark(this.#offset, BigInt(Type.WRAP) << 32n);
      this.position += untilEnd;
    }
    const offset = this.#offset;
    this.position += span;
    this.#mark(this.#offset, 0n);
    const header = Buffer.alloc(packetHeader.size);
    packetHeader.write(header, 0, { ...EMPTY_HEADER, payloadBytes: payload.length, ...fields });
    header.copy(this.bytes, offset + 8, 8);
    payload.copy(this.bytes, offset + payloadOffset(payload.length));
    this.#mark(offset, header.readBigUInt64LE());
    return offset;
  }

  /** Fills it with packets that no gap follows, so that its reader never comes to an end. */
  makeEndless() {
    for (let offset = this.bytes.length; offset > 0; offset -= LINE_BYTES) {
      this.#mark(offset - LINE_BYTES, BigInt(Type.VOID) << 32n);
    }
  }

  /** Takes what is there now, and gives its space back. */
  read() {
    const packets: Packet[] = [];
    for (const end = this.position + this.bytes.length; this.position < end; ) {
      const offset = this.#offset;
      if (Atomics.load(this.#words, offset / 8) === 0n) break;
      const header = packetHeader.read(this.bytes, offset, 'packet');
      if (header.type === Type.WRAP) {
        this.position += this.bytes.length - offset;
        continue;
      }
      const start = offset + payloadOffset(header.payloadBytes);
      packets.push({ ...header, payload: Buffer.from(this.bytes.subarray(start, start + header.payloadBytes)) });
      this.position += spanOf(header.payloadBytes);
    }
    if (packets.length > 0) this.cursor = BigInt(this.position);
    return packets;
  }

  get #offset() {
    return this.position % this.bytes.length;
  }

  #mark(offset: number, word: bigint) {
    Atomics.store(this.#words, offset / 8, word);
  }
}
