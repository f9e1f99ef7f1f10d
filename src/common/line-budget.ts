const BURST_LINES = 20;
const LINES_PER_SECOND = 2;

/** Bounds the log lines that somebody else can cause. */
export class LineBudget {
  #lines = BURST_LINES;
  #refilledMs: number | undefined;
  #suppressed = 0;

  /** Undefined if this line is to be left out; otherwise fields that count those left out before it. */
  take(nowMs: number): { suppressed: number | undefined } | undefined {
    const earned = ((nowMs - (this.#refilledMs ?? nowMs)) / 1000) * LINES_PER_SECOND;
    this.#lines = Math.min(BURST_LINES, this.#lines + earned);
    this.#refilledMs = nowMs;
    if (this.#lines < 1) {
      this.#suppressed++;
      return undefined;
    }
    this.#lines--;
    const suppressed = this.#suppressed || undefined;
    this.#suppressed = 0;
    return { suppressed };
  }
}
