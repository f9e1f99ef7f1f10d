/**
 * QP numbers that a peer outside Verbway has been told. Such a peer takes no part in the grants, and may send until its
 * retries end. So the number rests before anybody else can get it, also across a restart.
 */
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/** Eight tries with a timeout of 19, the most that the kernel's rdma_cm sets by default, on a device that takes four times as long. */
export const REST_MS = 70_000;
const MARKER = 'nic-outside.v1';

export class Exposures {
  /** Resolves once the numbers that an earlier run left have rested. */
  readonly settled: Promise<void>;
  readonly leftSome: boolean;
  readonly #stateDir: string;
  readonly #restMs: number;
  /** By QP number: what gives back its tenant's quota. */
  readonly #exposed = new Map<number, () => void>();
  readonly #closing = new AbortController();
  #isSettled = false;

  constructor(stateDir: string, restMs = REST_MS) {
    this.#stateDir = stateDir;
    this.#restMs = restMs;
    this.leftSome = existsSync(join(stateDir, MARKER));
    this.settled = sleep(this.leftSome ? restMs : 0, undefined, { ref: false }).then(() => {
      this.#isSettled = true;
      this.#tidy();
    });
  }

  /** Before the number is told. `charge` counts the QP once more, so that a tenant's resting ones are bounded. */
  add(qpn: number, charge: () => () => void): void {
    if (this.#exposed.has(qpn)) return;
    if (this.#exposed.size === 0) {
      mkdirSync(this.#stateDir, { recursive: true });
      writeFileSync(join(this.#stateDir, MARKER), '');
    }
    try {
      this.#exposed.set(qpn, charge());
    } finally {
      this.#tidy();
    }
  }

  /** For a QP that has stopped for good: resolves when it may be freed, or when the router stops. */
  async rest(qpn: number): Promise<void> {
    const uncharge = this.#exposed.get(qpn);
    if (!uncharge) return;
    if (!(await sleep(this.#restMs, true, { ref: false, signal: this.#closing.signal }).catch(() => false))) return;
    this.#exposed.delete(qpn);
    uncharge();
    this.#tidy();
  }

  close(): void {
    this.#closing.abort();
  }

  #tidy(): void {
    if (!this.#isSettled || this.#exposed.size > 0 || this.#closing.signal.aborted) return;
    try {
      rmSync(join(this.#stateDir, MARKER), { force: true });
    } catch {
      // A marker that stays only makes the next run wait.
    }
  }
}
