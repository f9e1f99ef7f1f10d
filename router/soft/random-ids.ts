import { randomInt } from 'node:crypto';

/** Hands out unpredictable numbers, each to one holder at a time. Quotas keep the range sparse. */
export class RandomIds {
  readonly #taken = new Set<number>();
  readonly #least: number;
  readonly #most: number;

  /** The range is `least` to `most`, both included. */
  constructor(least: number, most: number) {
    this.#least = least;
    this.#most = most;
  }

  take(): number {
    for (;;) {
      const id = randomInt(this.#least, this.#most + 1);
      if (this.#taken.has(id)) continue;
      this.#taken.add(id);
      return id;
    }
  }

  /** Takes a number that was chosen elsewhere. False if it is in use. */
  claim(id: number): boolean {
    return this.#taken.size < this.#taken.add(id).size;
  }

  release(id: number): void {
    this.#taken.delete(id);
  }
}
