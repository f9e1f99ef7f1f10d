import { Refusal } from '../../protocol/refusal.js';
import type { SharedQueue } from '../data-plane.js';
import { type Connection, Leg, legNumber, type XrcPlane } from './leg.js';

/** With all of a router's QPs in use, about one number in a thousand is unfit for each leg that it needs. */
const MOST_TRIES = 64;

/** What a domain needs of a target. */
export interface Member {
  readonly connection: Connection | undefined;
  readonly legs: Set<Leg>;
}

/** The targets and SRQs of an XRC domain, and the leg between each two. A leg counts as a QP of its SRQ's process. */
export class XrcDomain<Target extends Member> {
  readonly #targets = new Map<number, Target>();
  readonly #queues = new Map<number, SharedQueue>();
  readonly #plane: XrcPlane;
  readonly #targetsByLeg: Map<number, Target>;

  /** `targetsByLeg` is for all domains. */
  constructor(plane: XrcPlane, targetsByLeg: Map<number, Target>) {
    this.#plane = plane;
    this.#targetsByLeg = targetsByLeg;
  }

  target(qpNum: number): Target | undefined {
    return this.#targets.get(qpNum);
  }

  /** `kept` is its number from before a restart, as for `addQueue`. */
  addTarget(make: (qpNum: number) => Target, kept?: number): Target {
    const legsOf = (qpNum: number): number[] => Array.from(this.#queues.keys(), (srqNum) => legNumber(qpNum, srqNum));
    const qpNum = this.#takeNumber([...this.#queues.values()], legsOf, kept);
    const target = make(qpNum);
    this.#targets.set(qpNum, target);
    for (const [srqNum, srq] of this.#queues) this.#addLeg(target, qpNum, srq, srqNum);
    return target;
  }

  async removeTarget(qpNum: number): Promise<void> {
    const target = this.#targets.get(qpNum) as Target;
    this.#targets.delete(qpNum);
    await Promise.all([...target.legs].map((leg) => this.#removeLeg(target, leg)));
    this.#plane.qpNumbers.release(qpNum);
  }

  /** Gives its number at once. It is reached when `connected` resolves. */
  addQueue(srq: SharedQueue, kept?: number): { srqNum: number; connected: Promise<unknown> } {
    const legsOf = (srqNum: number): number[] => Array.from(this.#targets.keys(), (qpNum) => legNumber(qpNum, srqNum));
    const srqNum = this.#takeNumber(
      Array.from(this.#targets, () => srq),
      legsOf,
      kept,
    );
    this.#queues.set(srqNum, srq);
    const connections = [...this.#targets].map(([qpNum, target]) => {
      const leg = this.#addLeg(target, qpNum, srq, srqNum);
      return target.connection && leg.connect(target.connection);
    });
    return { srqNum, connected: Promise.all(connections) };
  }

  async removeQueue(srqNum: number): Promise<void> {
    const srq = this.#queues.get(srqNum);
    this.#queues.delete(srqNum);
    const removals = [...this.#targets.values()].flatMap((target) =>
      [...target.legs].filter((leg) => leg.srq === srq).map((leg) => this.#removeLeg(target, leg)),
    );
    await Promise.all(removals);
    this.#plane.qpNumbers.release(srqNum);
  }

  /** Takes a number for a new member, and the numbers and quota of its legs, one to each of `queues`. */
  #takeNumber(queues: SharedQueue[], legsOf: (own: number) => number[], kept: number | undefined): number {
    const paid: SharedQueue[] = [];
    try {
      for (const srq of queues) {
        srq.client.account.take({ qps: 1 });
        paid.push(srq);
      }
      return this.#claimNumbers(legsOf, kept);
    } catch (error) {
      for (const { client } of paid) client.account.give({ qps: 1 });
      throw error;
    }
  }

  #claimNumbers(legsOf: (own: number) => number[], kept: number | undefined): number {
    const { qpNumbers } = this.#plane;
    for (let tries = 0; tries < (kept ? 1 : MOST_TRIES); tries++) {
      const own = kept ?? qpNumbers.take();
      const wanted = [...(kept ? [kept] : []), ...legsOf(own)];
      const claimed = wanted.filter((number) => qpNumbers.claim(number));
      if (claimed.length === wanted.length) return own;
      for (const number of kept ? claimed : [own, ...claimed]) qpNumbers.release(number);
    }
    throw new Refusal('ENOMEM', 'over_device_limit', 'this XRC domain has too many members; use several domains');
  }

  #addLeg(target: Target, qpNum: number, srq: SharedQueue, srqNum: number): Leg {
    const leg = new Leg(this.#plane, legNumber(qpNum, srqNum), srq, qpNum);
    target.legs.add(leg);
    this.#targetsByLeg.set(leg.number, target);
    return leg;
  }

  #removeLeg(target: Target, leg: Leg): Promise<void> {
    target.legs.delete(leg);
    this.#targetsByLeg.delete(leg.number);
    leg.srq.client.account.give({ qps: 1 });
    return leg.release();
  }
}
