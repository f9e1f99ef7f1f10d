import type { BoardMemory } from '../engine/addon.js';

/** VW_STATUS_* of native/abi/port.h. */
const STATE_BITS = 7;
const DIRECT_BIT = 8;

/**
 * Where the router and one library leave word for each other. Nothing read here is trusted. Once the client has
 * closed its memory is gone: then writes do nothing, and reads give zero.
 */
export class Board {
  readonly #freeQpSlots: number[] = [];
  #qpSlots = 0;
  readonly #channelSlots = new Set<number>();
  readonly #memory: BoardMemory;

  constructor(memory: BoardMemory) {
    this.#memory = memory;
  }

  get #isOpen(): boolean {
    return this.#memory.generation.length > 0;
  }

  invalidateQueries(): void {
    if (this.#isOpen) Atomics.add(this.#memory.generation, 0, 1);
  }

  /** The board has as many as the router has QPs. */
  takeQpSlot(): number {
    const slot = this.#freeQpSlots.pop() ?? this.#qpSlots++;
    this.#memory.qps[slot] = 0;
    return slot;
  }

  /** Before any is taken. */
  reserveQpSlots(slots: ReadonlySet<number>): void {
    for (let left = slots.size; left > 0; this.#qpSlots++) {
      if (slots.has(this.#qpSlots)) left--;
      else this.#freeQpSlots.push(this.#qpSlots);
    }
  }

  freeQpSlot(slot: number): void {
    this.#freeQpSlots.push(slot);
  }

  qpStatus(slot: number): { state: number; isDirect: boolean } {
    const status = this.#memory.qps[slot] ?? 0;
    return { state: status & STATE_BITS, isDirect: (status & DIRECT_BIT) !== 0 };
  }

  get hasChannelSlot(): boolean {
    return this.#channelSlots.size < this.#memory.channels.length;
  }

  takeChannelSlot(): number {
    let slot = 0;
    while (this.#channelSlots.has(slot)) slot++;
    this.#channelSlots.add(slot);
    return slot;
  }

  freeChannelSlot(slot: number): void {
    this.#channelSlots.delete(slot);
  }

  /** 0 withdraws the channel that the slot showed. */
  showChannel(slot: number, channel: number): void {
    if (!this.#isOpen) return;
    Atomics.store(this.#memory.channels, slot, channel);
    Atomics.add(this.#memory.channelChanges, 0, 1);
  }

  spare(index: number): bigint {
    return this.#isOpen ? Atomics.load(this.#memory.spare, index) : 0n;
  }

  exchangeSpare(index: number, value: bigint): bigint {
    return this.#isOpen ? Atomics.exchange(this.#memory.spare, index, value) : 0n;
  }
}
