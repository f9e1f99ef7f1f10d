import { closeSync, writeSync } from 'node:fs';
import { createRequire } from 'node:module';
import { loadAddon } from '../../router/engine/addon.js';
import { built, eventually } from '../support/index.js';

/** Offsets and codes of abi/records.h; abi.test.ts holds them in step. */
export const SUBMIT = { start: 4096, size: 256 << 10, produced: 0, consumed: 128 };
export const WORK = { start: SUBMIT.start + SUBMIT.size, size: 1 << 20, produced: 256, consumed: 384 };
export const REPLY = { start: WORK.start + WORK.size, size: 1 << 20, produced: 512, consumed: 640 };
export const SHARED_BYTES = REPLY.start + REPLY.size;
export const RecordType = {
  SUBMIT_SEND: 1,
  SUBMIT_RECV: 2,
  SUBMIT_SRQ_RECV: 3,
  SUBMIT_FAIL_QP: 4,
  WORK_FETCH: 16,
  WORK_STORE: 17,
  WORK_ATOMIC: 18,
  WORK_COMPLETION: 19,
  WORK_EVENT: 20,
  REPLY_DATA: 32,
  REPLY_FAULT: 33,
  REPLY_STORE_FAULT: 34,
};
export const Opcode = { RDMA_WRITE: 0, SEND: 2, RDMA_READ: 4, ATOMIC_FETCH_AND_ADD: 6 };
export const Status = { SUCCESS: 0, WR_FLUSH_ERR: 5, REM_ACCESS_ERR: 10, RETRY_EXC_ERR: 12 };
export const EventType = { QP_FATAL: 1, PORT_ACTIVE: 9, PORT_ERR: 10 };
const SIGNALED = 2;
const map: (fd: number, bytes: number) => ArrayBuffer = createRequire(import.meta.url)(built('map-memory.node'));

/** Where `memory` pretends to be in the client's address space. */
export const BASE = 0x7000_0000;

export interface Sge {
  address: number;
  length: number;
  key: number;
}

export interface SendRequest {
  qpn: number;
  opcode: number;
  sges: Sge[];
  rkey?: number;
  remoteAddress?: bigint;
  datagram?: { ah: number; qpn: number; qkey: number };
}

function withSges(head: Buffer, sges: Sge[]) {
  const tail = Buffer.alloc(sges.length * 16);
  for (const [index, { address, length, key }] of sges.entries()) {
    tail.writeBigUInt64LE(BigInt(address), index * 16);
    tail.writeUInt32LE(length, index * 16 + 8);
    tail.writeUInt32LE(key, index * 16 + 12);
  }
  return Buffer.concat([head, tail]);
}

/** A `vw_send` without its header. */
export function sendBody({ qpn, opcode, sges, rkey = 0, remoteAddress = 0n, datagram }: SendRequest) {
  const head = Buffer.alloc(48);
  head.writeUInt32LE(qpn, 8);
  head.writeUInt8(opcode, 12);
  head.writeUInt8(sges.length, 13);
  head.writeUInt32LE(datagram?.qkey ?? rkey, 20);
  head.writeBigUInt64LE(datagram ? (BigInt(datagram.qpn) << 32n) | BigInt(datagram.ah) : remoteAddress, 24);
  return withSges(head, sges);
}

/** Plays the library's part on the rings, with `memory` as its address space. */
export class RawRings {
  readonly completions: { qpn: number; status: number; byteLength: number }[] = [];
  readonly events: { type: number; object: number }[] = [];
  /** The engine asked for bytes outside `memory`, which is all that the client ever registers. */
  strayAccesses = 0;
  readonly shared: Buffer;
  private readonly cursors: BigUint64Array;
  private readonly positions = new Map<object, number>();
  private allocated: Buffer | undefined;
  private closed = false;

  constructor(
    readonly memoryFd: number,
    private readonly doorbell: number,
    readonly memoryBytes = 1 << 18,
  ) {
    loadAddon().setNonBlocking(doorbell);
    const mapping = map(memoryFd, SHARED_BYTES);
    this.shared = Buffer.from(mapping);
    this.cursors = new BigUint64Array(mapping);
  }

  get memory() {
    this.allocated ??= Buffer.alloc(this.memoryBytes);
    return this.allocated;
  }

  /** Makes a `mapped` endpoint's arena this client's memory. */
  useArena(fd: number) {
    this.allocated = Buffer.from(map(fd, this.memoryBytes));
  }

  setCursor(offset: number, position: number | bigint) {
    Atomics.store(this.cursors, offset / 8, BigInt(position));
  }

  ring() {
    if (this.closed) return;
    try {
      writeSync(this.doorbell, Buffer.alloc(1));
    } catch {
      // A full doorbell already holds a wake-up, and a closed one has nobody behind it.
    }
  }

  /** Gives the record's offset in the shared memory. It does not wait for room. */
  append(ring: typeof SUBMIT, type: number, flags: number, body: Buffer) {
    const put = (size: number, recordType: number, bytes: Buffer) => {
      const position = this.positions.get(ring) ?? 0;
      const header = Buffer.alloc(8);
      header.writeUInt32LE(size);
      header.writeUInt16LE(recordType, 4);
      header.writeUInt16LE(recordType === 0 ? 0 : flags, 6);
      this.shared.set(Buffer.concat([header, bytes]), ring.start + (position % ring.size));
      this.positions.set(ring, position + size);
      return ring.start + (position % ring.size);
    };
    const size = Math.ceil((8 + body.length) / 8) * 8;
    const untilEnd = ring.size - ((this.positions.get(ring) ?? 0) % ring.size);
    if (untilEnd < size) put(untilEnd, 0, Buffer.alloc(0));
    const offset = put(size, type, body);
    this.setCursor(ring.produced, this.positions.get(ring) ?? 0);
    this.ring();
    return offset;
  }

  postSend(request: SendRequest) {
    return this.append(SUBMIT, RecordType.SUBMIT_SEND, SIGNALED, sendBody(request));
  }

  postReceive(qpn: number, sges: Sge[]) {
    const head = Buffer.alloc(16);
    head.writeUInt32LE(qpn, 8);
    head.writeUInt32LE(sges.length, 12);
    return this.append(SUBMIT, RecordType.SUBMIT_RECV, 0, withSges(head, sges));
  }

  /** Serves what is on the work ring. */
  serve() {
    if (this.closed) return;
    const end = Number(Atomics.load(this.cursors, WORK.produced / 8));
    let position = this.positions.get(WORK) ?? 0;
    if (position >= end) return;
    while (position < end) {
      const offset = WORK.start + (position % WORK.size);
      const size = this.shared.readUInt32LE(offset);
      this.serveRecord(this.shared.subarray(offset, offset + size));
      position += size;
    }
    this.positions.set(WORK, position);
    this.setCursor(WORK.consumed, position);
    this.ring();
  }

  /** Serves this client's rings and those of `others` until there is a completion. */
  async completion(...others: RawRings[]) {
    return eventually(() => {
      for (const rings of [this, ...others]) rings.serve();
      return this.completions.shift() ?? false;
    }) as Promise<RawRings['completions'][number]>;
  }

  async event() {
    await eventually(() => {
      this.serve();
      return this.events.length > 0;
    });
    return this.events.shift();
  }

  close() {
    if (this.closed) return;
    this.closed = true;
    closeSync(this.memoryFd);
    closeSync(this.doorbell);
  }

  private span(address: bigint, length: number) {
    const start = Number(address) - BASE;
    if (start >= 0 && start + length <= this.memoryBytes) return this.memory.subarray(start, start + length);
    if (length > 0) this.strayAccesses++;
    return Buffer.alloc(length);
  }

  private reply(bytes: Buffer) {
    const head = Buffer.alloc(8);
    head.writeUInt32LE(bytes.length);
    this.append(REPLY, RecordType.REPLY_DATA, 0, Buffer.concat([head, bytes]));
  }

  private serveRecord(record: Buffer) {
    const type = record.readUInt16LE(4);
    if (type === RecordType.WORK_FETCH) {
      const spans = Array.from({ length: record.readUInt32LE(12) }, (_, index) =>
        this.span(record.readBigUInt64LE(16 + index * 16), Number(record.readBigUInt64LE(24 + index * 16))),
      );
      this.reply(Buffer.concat(spans));
    } else if (type === RecordType.WORK_STORE) {
      record.copy(this.span(record.readBigUInt64LE(8), record.readUInt32LE(16)), 0, 24);
    } else if (type === RecordType.WORK_ATOMIC) {
      this.reply(this.span(record.readBigUInt64LE(8), 8));
    } else if (type === RecordType.WORK_COMPLETION) {
      const [qpn, byteLength] = [record.readUInt32LE(16), record.readUInt32LE(20)];
      this.completions.push({ qpn, byteLength, status: record.readUInt8(36) });
    } else if (type === RecordType.WORK_EVENT) {
      this.events.push({ type: record.readUInt32LE(8), object: record.readUInt32LE(12) });
    }
  }
}
