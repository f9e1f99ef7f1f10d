/**
 * A process's real CQs. Its virtual ones live in the library, so a real CQ only has to never overrun: each QP goes on
 * one that has room for everything it can complete.
 */

import type { NicCalls, Real } from '../engine/nic.js';
import type { Client } from '../sessions/client.js';
import type { HostDevice } from './device-model.js';
import { onDevice } from './host-device.js';

const FIRST_ENTRIES = 4096;
const LARGEST_USUAL_ENTRIES = 65536;
const ENTRY_BYTES = 64;

/** Its receives complete on the CQ of whichever QP takes them. */
interface SharedQueue {
  readonly maxWr: number;
}

interface PooledCq {
  handle: Real<'cq'>;
  tag: number;
  room: number;
  /** How many of its QPs use each. */
  sharedQueues: Map<SharedQueue, number>;
}

export interface CqPlace {
  cq: Real<'cq'>;
  /** Names the CQ in the device's events. */
  tag: number;
  leave(): void;
}

let lastTag = 0;

export class CqPool {
  readonly #queues: PooledCq[] = [];
  readonly #calls: NicCalls;
  readonly #device: HostDevice;
  readonly #client: Client;

  constructor(calls: NicCalls, device: HostDevice, client: Client) {
    this.#calls = calls;
    this.#device = device;
    this.#client = client;
  }

  async reserve(entries: number, shared: SharedQueue | undefined): Promise<CqPlace> {
    const needed = (cq?: PooledCq): number => entries + (!shared || cq?.sharedQueues.has(shared) ? 0 : shared.maxWr);
    const cq = this.#queues.find((each) => each.room >= needed(each)) ?? (await this.#grow(needed()));
    cq.room -= needed(cq);
    if (shared) cq.sharedQueues.set(shared, (cq.sharedQueues.get(shared) ?? 0) + 1);
    const leave = (): void => {
      const others = shared ? (cq.sharedQueues.get(shared) ?? 1) - 1 : 0;
      if (shared && others > 0) cq.sharedQueues.set(shared, others);
      else if (shared) cq.sharedQueues.delete(shared);
      cq.room += needed(cq);
    };
    return { cq: cq.handle, tag: cq.tag, leave };
  }

  /** The CQ has failed, and takes no further QP. */
  abandon(tag: number): void {
    for (const cq of this.#queues) if (cq.tag === tag) cq.room = Number.NEGATIVE_INFINITY;
  }

  async #grow(least: number): Promise<PooledCq> {
    const { account } = this.#client;
    const usual = Math.min(FIRST_ENTRIES * 4 ** this.#queues.length, LARGEST_USUAL_ENTRIES);
    const room = Math.min(Math.max(least, usual), this.#device.description.maxCqe);
    const charge = { descriptors: 1, mappings: 1, sharedBytes: room * ENTRY_BYTES };
    account.take(charge);
    lastTag = (lastTag % 0xffffffff) + 1;
    const tag = lastTag;
    const { handle } = await onDevice(this.#calls.createCq(this.#device.handle, tag, room)).catch((error: unknown) => {
      account.give(charge);
      throw error;
    });
    this.#client.onClose(async () => {
      await this.#calls.release(handle);
      account.give(charge);
    });
    const cq = { handle, tag, room, sharedQueues: new Map() };
    this.#queues.push(cq);
    return cq;
  }
}
