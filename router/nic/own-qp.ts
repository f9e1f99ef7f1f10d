/** A real QP of the router's own, with a PD, a CQ and memory that nothing else uses. */
import { randomInt } from 'node:crypto';
import { closeSync, readSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import Type, { type Static } from 'typebox';
import { loadAddon } from '../engine/addon.js';
import type { StreamMaker } from '../engine/links.js';
import type { NicCalls, Real, RealCompletion, RealRequest } from '../engine/nic.js';
import { Access, QpState, QpType } from '../protocol/constants.js';
import { type HostAddress, type Marks, pathTo } from './addressing.js';
import type { HostDevice } from './device-model.js';

/** 0.27 s for each of eight tries: as long as a link waits for TCP. */
const RETRYING = { timeout: 16, retryCount: 7, rnrRetry: 7 };
const MOST_INLINE_BYTES = 220;
/** Longer than a peer goes on sending to a QP that has stopped. Only then may a tenant get its number. */
const REST_MS = 5000;

export const Opcode = {
  WRITE: 0,
  WRITE_WITH_IMM: 1,
  SEND: 2,
  SEND_WITH_IMM: 3,
  READ: 4,
  COMPARE_SWAP: 5,
  FETCH_ADD: 6,
} as const;

const Bits24 = Type.Integer({ minimum: 0, maximum: 0xffffff });
/** What the other end needs to know. */
export const Card = Type.Object({ qpn: Bits24, psn: Bits24, rkey: Type.Integer({ minimum: 0, maximum: 0xffffffff }) });
export type Card = Static<typeof Card>;

export interface Shape {
  type: 'RC' | 'UC';
  /** Whole pages. */
  bytes: number;
  sends: number;
  receives: number;
  /** The memory's address in requests, at both ends. */
  iova?: bigint;
}

export type OwnRequest = Pick<RealRequest, 'opcode' | 'length'> &
  Partial<Pick<RealRequest, 'immediate' | 'compareAdd' | 'swap'>>;

export class OwnQp {
  readonly device: HostDevice;
  readonly card: Card = { qpn: 0, psn: randomInt(2 ** 24), rkey: 0 };
  readonly #calls: NicCalls;
  readonly #shape: Shape;
  readonly #fd: number;
  readonly #maxInlineData: number;
  readonly #real: { pd?: Real<'pd'>; cq?: Real<'cq'>; mr?: Real<'mr'>; qp?: Real<'qp'> } = {};
  #lkey = 0;
  #peerRkey = 0;
  #closed = false;

  private constructor(calls: NicCalls, device: HostDevice, shape: Shape) {
    this.device = device;
    this.#calls = calls;
    this.#shape = shape;
    this.#fd = loadAddon().sealedMemory('verbway-own-qp', shape.bytes);
    this.#maxInlineData = Math.min(device.limits.maxInlineData, MOST_INLINE_BYTES);
  }

  /** It is in INIT. */
  static async create(calls: NicCalls, device: HostDevice, shape: Shape): Promise<OwnQp> {
    const made = new OwnQp(calls, device, shape);
    try {
      await made.#build();
    } catch (error) {
      await made.close();
      throw error;
    }
    return made;
  }

  async connect(peer: Card, address: HostAddress, marks: Marks): Promise<void> {
    const path = pathTo(this.device.port, address, marks);
    if (!path) throw new Error('the two ports have no kind of address in common');
    const reliable = this.#shape.type === 'RC';
    await this.#calls.modifyQp(this.#qp, {
      state: QpState.RTR,
      ...path,
      destinationQpn: peer.qpn,
      receivePsn: peer.psn,
      ...(reliable && { maxDestReadAtomic: 1, minRnrTimer: 12 }),
    });
    await this.#calls.modifyQp(this.#qp, {
      state: QpState.RTS,
      sendPsn: this.card.psn,
      ...(reliable && { ...RETRYING, maxReadAtomic: 1 }),
    });
    this.#peerRkey = peer.rkey;
  }

  // Every transfer starts at the first byte of either end's memory.

  write(bytes: Uint8Array): void {
    writeSync(this.#memory, bytes, 0, bytes.length, 0);
  }

  read(length: number): Buffer {
    const bytes = Buffer.alloc(length);
    readSync(this.#memory, bytes, 0, length, 0);
    return bytes;
  }

  postReceives(length: number, count = 1): void {
    this.#calls.postReceives(this.#qp, { address: this.#shape.iova ?? 0n, length, lkey: this.#lkey }, count);
  }

  /** Rejects unless the request succeeds in time. */
  async run(request: OwnRequest, patienceMs: number): Promise<void> {
    const address = this.#shape.iova ?? 0n;
    const places = { address, lkey: this.#lkey, remoteAddress: address, rkey: this.#peerRkey };
    this.#calls.postSend(this.#qp, { immediate: 0, compareAdd: 0n, swap: 0n, ...request, ...places });
    await this.completion(patienceMs);
  }

  async completion(patienceMs: number): Promise<RealCompletion> {
    const deadline = performance.now() + patienceMs;
    for (;;) {
      const isLate = performance.now() > deadline;
      const found = this.#calls.poll(this.#cq);
      if (found?.status === 0) return found;
      if (found)
        throw new Error(`it failed with status ${found.status}, vendor_err 0x${found.vendorError.toString(16)}`);
      if (isLate) throw new Error(`nothing came back in ${patienceMs} ms`);
      await sleep(1);
    }
  }

  /** For one of `NicCalls.linkShape`. From then on only the engine posts and polls. */
  stream(): StreamMaker {
    const keys = { lkey: this.#lkey, peerRkey: this.#peerRkey };
    return this.#calls.linkStream({
      qp: this.#qp,
      cq: this.#cq,
      fd: this.#memory,
      ...keys,
      maxInlineData: this.#maxInlineData,
    });
  }

  /** Stops it and frees its memory. With `rests`, for one that another router may be aimed at, the rest goes later. */
  async close(rests = false): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    closeSync(this.#fd);
    const { pd, cq, mr, qp } = this.#real;
    // Only a device that has died refuses this, and that sends nothing.
    if (qp) await this.#calls.modifyQp(qp, { state: QpState.ERR }).catch(() => {});
    if (mr) await this.#calls.release(mr);
    if (rests) await sleep(REST_MS, undefined, { ref: false });
    for (const object of [qp, cq, pd]) if (object) await this.#calls.release(object);
  }

  get #qp(): Real<'qp'> {
    return this.#whileOpen(this.#real.qp);
  }

  get #cq(): Real<'cq'> {
    return this.#whileOpen(this.#real.cq);
  }

  get #memory(): number {
    return this.#whileOpen(this.#fd);
  }

  #whileOpen<Part>(part: Part | undefined): Part {
    if (this.#closed || part === undefined) throw new Error('the QP has been closed');
    return part;
  }

  async #build(): Promise<void> {
    const [calls, real, { handle, port, limits }] = [this.#calls, this.#real, this.device];
    const { type, bytes, sends, receives, iova = 0n } = this.#shape;
    const reading = Access.REMOTE_READ | (limits.hasAtomics ? Access.REMOTE_ATOMIC : 0);
    const access = Access.LOCAL_WRITE | Access.REMOTE_WRITE | (type === 'RC' ? reading : 0);
    real.pd = (await calls.allocatePd(handle)).handle;
    real.cq = (await calls.createCq(handle, 0, sends + receives)).handle;
    const extents = [{ fd: this.#fd, offset: 0, length: bytes }];
    const region = await calls.register(real.pd, { extents, address: 0n, length: BigInt(bytes), iova, access });
    [real.mr, this.#lkey, this.card.rkey] = [region.handle, region.lkey, region.rkey];
    const size = {
      maxSendWr: sends,
      maxRecvWr: receives,
      maxSendSge: 1,
      maxRecvSge: 1,
      maxInlineData: this.#maxInlineData,
    };
    const qp = await calls.createQp({ ...size, type: QpType[type], pd: real.pd, cq: real.cq, srq: undefined });
    [real.qp, this.card.qpn] = [qp.handle, qp.qpn];
    await calls.modifyQp(real.qp, {
      state: QpState.INIT,
      access,
      port: port.number,
      partitionIndex: port.partitionIndex,
    });
  }
}
