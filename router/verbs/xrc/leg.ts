import type { Address } from '../../engine/addon.js';
import type { QpAttributes } from '../../protocol/commands/verbs.js';
import type { Target } from '../../registry/registry.js';
import type { PlacedQp, QpSpec, SharedQueue } from '../data-plane.js';
import { save } from './kept.js';

/** What XRC asks of the soft path. */
export interface XrcPlane {
  /** Those of targets, SRQs and legs come from here. */
  readonly qpNumbers: { take(): number; claim(number: number): boolean; release(number: number): void };
  addNumberedQp(spec: QpSpec, qpNum: number, onRelease: () => void): PlacedQp;
}

/** What a target's legs answer with, from RTR until it is reset or fails. */
export interface Connection {
  epoch: number;
  attr: QpAttributes;
  peer: Target;
  address: Address;
}

/** `vw_leg_number` of native/abi/xrc.h. */
export function legNumber(targetQpn: number, srqNum: number): number {
  return ((Math.imul(srqNum, 0x9e3779b1) + targetQpn) | 0x80000000) >>> 0;
}

const NO_QUEUES = { maxSendWr: 0, maxRecvWr: 0, maxSendSge: 0, maxRecvSge: 0, maxInlineData: 0 };

/** A target's responder in the process of one SRQ. */
export class Leg {
  #isConnected = false;
  readonly #placed: PlacedQp;

  /** It takes over `number`, which the caller has claimed. */
  constructor(
    plane: XrcPlane,
    readonly number: number,
    readonly srq: SharedQueue,
    readonly targetQpn: number,
  ) {
    const spec = { client: srq.client, slot: 0, type: 'RC', pd: srq.pd, srq, cap: NO_QUEUES, targetQpn } as const;
    this.#placed = plane.addNumberedQp(spec, number, () => plane.qpNumbers.release(number));
    save(srq.client, 'xrcLeg', number, () => true);
  }

  /** Also for a change of attributes. */
  async connect({ epoch, attr, peer, address }: Connection): Promise<void> {
    if (this.srq.client.closed) return;
    this.#isConnected = true;
    await this.#whileOpen(this.#placed.connect({ mask: 0, epoch, attr }, peer, address));
  }

  /** Resolves once its library has been told. */
  async disconnect(): Promise<void> {
    if (!this.#isConnected || this.srq.client.closed) return;
    this.#isConnected = false;
    await this.#whileOpen(this.#placed.deactivate());
  }

  async release(): Promise<void> {
    save(this.srq.client, 'xrcLeg', this.number);
    await Promise.all([this.disconnect(), this.#placed.release()]);
  }

  /** The SRQ's process may go at any time, and that is no failure of another's command. */
  async #whileOpen(change: Promise<void>): Promise<void> {
    await change.catch((error: NodeJS.ErrnoException) => {
      if (!this.srq.client.closed && error.code !== 'EIO' && error.code !== 'ENOENT') throw error;
    });
  }
}
