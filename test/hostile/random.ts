/** A seeded xorshift generator. */
export class Random {
  private state: number;

  constructor(seed: number) {
    this.state = Math.imul(seed + 1, 0x9e3779b1) || 1;
  }

  word() {
    this.state ^= this.state << 13;
    this.state ^= this.state >>> 17;
    this.state ^= this.state << 5;
    return this.state >>> 0;
  }

  below(limit: number) {
    return Math.floor((this.word() / 2 ** 32) * limit);
  }

  pick<T>(choices: readonly T[]) {
    return choices[this.below(choices.length)];
  }

  bytes(length: number) {
    return Buffer.from(Array.from({ length }, () => this.word() >>> 24));
  }

  /** A 32-bit value, mostly one at which checks tend to slip. */
  awkward() {
    return this.pick([0, 1, this.below(16), this.below(70_000), 2 ** 31, 2 ** 32 - 1, 2 ** 32 - 8, this.word()]);
  }
}
