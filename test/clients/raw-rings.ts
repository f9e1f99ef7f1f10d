/** The two kinds of shared memory, as a library holds them. */
import { closeSync, readSync, writeSync } from 'node:fs';
import { createRequire } from 'node:module';
import { loadAddon } from '../../router/engine/addon.js';
import { built, eventually } from '../support/index.js';
import {
  BOARD,
  CHANNEL,
  CHANNEL_BYTES,
  type Header,
  INBOUND,
  LANES,
  MAX_CHANNELS,
  PORT,
  PORT_BYTES,
} from './raw-abi.js';
import { RawRing } from './raw-ring.js';

export const map: (fd: number, bytes: number) => ArrayBuffer = createRequire(import.meta.url)(built('map-memory.node'));

abstract class SharedMemory {
  abstract readonly inbound: RawRing;
  readonly shared: Buffer;
  protected readonly mapping: ArrayBuffer;
  readonly #peerBell: Uint32Array;
  #closed = false;

  constructor(
    readonly memoryFd: number,
    readonly doorbell: number,
    bytes: number,
    peerBell: number,
  ) {
    loadAddon().setNonBlocking(doorbell);
    this.mapping = map(memoryFd, bytes);
    this.shared = Buffer.from(this.mapping);
    this.#peerBell = new Uint32Array(this.mapping, peerBell, 1);
  }

  /** Whether or not the other side sleeps. */
  ring() {
    if (this.#closed) return;
    try {
      writeSync(this.doorbell, Buffer.alloc(1));
    } catch {
      // A full doorbell already holds a wake-up, and a closed one has nobody behind it.
    }
  }

  wake() {
    if (Atomics.exchange(this.#peerBell, 0, 0) !== 0) this.ring();
  }

  read() {
    const packets = this.inbound.read();
    if (packets.length > 0) this.wake();
    return packets;
  }

  close() {
    if (this.#closed) return;
    this.#closed = true;
    closeSync(this.memoryFd);
    closeSync(this.doorbell);
  }

  protected write(ring: RawRing, fields: Partial<Header>, payload?: Buffer) {
    const offset = ring.write(fields, payload);
    this.wake();
    return offset;
  }
}

/** A process's port on the switch. */
export class RawRings extends SharedMemory {
  readonly lanes = LANES.map((place) => new RawRing(this.mapping, place));
  readonly inbound = new RawRing(this.mapping, INBOUND);
  readonly channelSlots = new Uint32Array(this.mapping, BOARD.channels, MAX_CHANNELS);
  readonly spare = new BigInt64Array(this.mapping, BOARD.spare, 2);
  readonly qpStatuses = this.shared.subarray(BOARD.qps);

  constructor(memoryFd: number, doorbell: number) {
    super(memoryFd, doorbell, PORT_BYTES, PORT.engine_bell);
  }

  /** Those that the router grants now. */
  get channels() {
    return [...this.channelSlots].filter((id) => id !== 0);
  }

  /** Gives the packet's offset in its lane, or undefined if that is full. */
  send(lane: number, fields: Partial<Header>, payload?: Buffer) {
    return this.write(this.lanes[lane], fields, payload);
  }

  /** Waits until the switch has dealt with all that was sent. */
  taken() {
    return eventually(() => this.lanes.every(({ unread }) => unread === 0));
  }
}

/** One side of a direct channel. */
export class RawChannel extends SharedMemory {
  readonly inbound: RawRing;
  readonly outbound: RawRing;

  constructor(
    readonly id: number,
    readonly side: number,
    [memoryFd, doorbell]: number[],
  ) {
    super(memoryFd, doorbell, CHANNEL_BYTES, CHANNEL.bells[1 - side]);
    this.inbound = new RawRing(this.mapping, CHANNEL.rings[side]);
    this.outbound = new RawRing(this.mapping, CHANNEL.rings[1 - side]);
  }

  /** The other side has closed its doorbell. */
  get isAbandoned() {
    try {
      return readSync(this.doorbell, Buffer.alloc(4096)) === 0;
    } catch (error) {
      return (error as NodeJS.ErrnoException).code !== 'EAGAIN';
    }
  }

  send(fields: Partial<Header>, payload?: Buffer) {
    return this.write(this.outbound, fields, payload);
  }

  /** Waits until the other side has dealt with all that was sent. */
  taken() {
    return eventually(() => this.outbound.unread === 0);
  }
}
