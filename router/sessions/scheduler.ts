/** How long commands may hold the event loop before sockets, timers and REST get their turn. */
const SLICE_MS = 1;

type Job = () => void;

/**
 * Runs jobs in turn by tenant. The tenant that has used the least time goes next, so neither many
 * connections nor expensive commands buy a larger share of the event loop.
 */
export class FairScheduler {
  readonly #waiting = new Map<string, { jobs: Job[]; usedMs: number }>();
  #scheduled = false;
  /** The time used by the tenant served last: where a newcomer starts, so that idling saves up no credit. */
  #floorMs = 0;
  readonly #now: () => number;
  readonly #defer: (run: () => void) => void;

  constructor(now: () => number = () => performance.now(), defer: (run: () => void) => void = setImmediate) {
    this.#now = now;
    this.#defer = defer;
  }

  submit(tenant: string, job: Job): void {
    const queue = this.#waiting.get(tenant);
    if (queue) queue.jobs.push(job);
    else this.#waiting.set(tenant, { jobs: [job], usedMs: this.#floorMs });
    this.#schedule();
  }

  #schedule(): void {
    if (this.#scheduled || this.#waiting.size === 0) return;
    this.#scheduled = true;
    this.#defer(() => {
      try {
        this.#runSlice();
      } finally {
        this.#scheduled = false;
        this.#schedule();
      }
    });
  }

  #runSlice(): void {
    let started = this.#now();
    const deadline = started + SLICE_MS;
    while (started < deadline) {
      let next: [string, { jobs: Job[]; usedMs: number }] | undefined;
      for (const entry of this.#waiting) {
        if (!next || entry[1].usedMs < next[1].usedMs) next = entry;
      }
      if (!next) return;
      const [tenant, queue] = next;
      this.#floorMs = queue.usedMs;
      queue.jobs.shift()?.();
      const finished = this.#now();
      queue.usedMs += finished - started;
      started = finished;
      // Moving to the back breaks ties in favour of the others.
      this.#waiting.delete(tenant);
      if (queue.jobs.length > 0) this.#waiting.set(tenant, queue);
    }
  }
}
