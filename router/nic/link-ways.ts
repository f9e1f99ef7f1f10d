/** For the router that dials: which of the ways to one host reach it, and when to try the others again. */
import { randomUUID } from 'node:crypto';
import type { Logger } from 'pino';
import { errnoOf, messageOf } from '../../src/common/errors.js';
import { memlockAdvice } from './host-device.js';
import type { Meetings, Way } from './meetings.js';
import { Opcode, type OwnQp } from './own-qp.js';

/** Tenants' retry timers run while a link has no connection, so TCP is better than a long wait. */
const ASKING_MS = 1000;
const PROBE_MS = 1000;
/** Several full packets, which a fabric with too small an MTU drops. */
const PROBE_BYTES = 16384;
const FIRST_REVIEW_MS = 1000;
const LONGEST_REVIEW_MS = 30_000;
const CALM_MS = 4 * LONGEST_REVIEW_MS;

export const nameOfWay = ({ rail, theirs }: Way): string => `${rail.name} to ${theirs.rail}`;

export class LinkWays {
  readonly #host: string;
  readonly #meetings: Meetings;
  readonly #log: Logger;
  readonly #onReviewed: (ways: Way[]) => void;
  /** Why each has failed, by name. */
  readonly #failed = new Map<string, string>();
  #timer: NodeJS.Timeout | undefined;
  #delayMs = FIRST_REVIEW_MS;
  #troubledAt = 0;
  #lastReview: Promise<void> = Promise.resolve();
  #closed = false;

  /** `onReviewed` gets the ways that are not known to fail. */
  constructor(host: string, meetings: Meetings, log: Logger, onReviewed: (ways: Way[]) => void) {
    this.#host = host;
    this.#meetings = meetings;
    this.#log = log;
    this.#onReviewed = onReviewed;
  }

  /** Those not known to fail. */
  async find(): Promise<Way[]> {
    const ways = await this.#meetings.waysTo(this.#host, ASKING_MS).catch(() => this.#reviewLater());
    return ways?.filter((way) => !this.#failed.has(nameOfWay(way))) ?? [];
  }

  /** Gives a QP for a link once packets have crossed in both directions, or else notes the failure. */
  async open(way: Way, id: string, dscps?: number[]): Promise<OwnQp | undefined> {
    let qp: OwnQp | undefined;
    try {
      qp = await this.#meetings.meet(way, id, 'link', dscps);
      for (const opcode of [Opcode.WRITE, Opcode.READ]) await qp.run({ opcode, length: PROBE_BYTES }, PROBE_MS);
      return qp;
    } catch (error) {
      if (qp) this.#meetings.part(this.#host, id, qp);
      this.fail(way, messageOf(error) + memlockAdvice(errnoOf(error)));
      return undefined;
    }
  }

  fail(way: Way, cause: string): void {
    const name = nameOfWay(way);
    if (this.#failed.get(name) !== cause)
      this.#log.warn({ host: this.#host }, `links cannot use RDMA from ${name}: ${cause}`);
    this.#failed.set(name, cause);
    this.#reviewLater();
  }

  /** Something has changed at either end. */
  review(): void {
    this.#delayMs = FIRST_REVIEW_MS;
    this.#review();
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  #reviewLater(): undefined {
    if (this.#closed || this.#timer) return;
    // A way that works only now and then is tried ever less often, until there has been a long calm.
    if (performance.now() - this.#troubledAt > CALM_MS) this.#delayMs = FIRST_REVIEW_MS;
    this.#troubledAt = performance.now();
    this.#timer = setTimeout(() => this.#review(), this.#delayMs).unref();
    this.#delayMs = Math.min(2 * this.#delayMs, LONGEST_REVIEW_MS);
  }

  #review(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#lastReview = this.#lastReview.then(() => this.#tryFailed()).catch(() => this.#reviewLater());
  }

  async #tryFailed(): Promise<void> {
    if (this.#closed) return;
    const ways = await this.#meetings.waysTo(this.#host);
    for (const way of ways.filter((each) => this.#failed.has(nameOfWay(each)))) {
      const id = randomUUID();
      const qp = await this.open(way, id);
      if (!qp) continue;
      this.#meetings.part(this.#host, id, qp);
      this.#failed.delete(nameOfWay(way));
    }
    if (!this.#closed) this.#onReviewed(ways.filter((way) => !this.#failed.has(nameOfWay(way))));
  }
}
