/** The kernel's default and maximum (`net.rdma_ucm.max_backlog`). */
const MAX_BACKLOG = 1024;
/** Requests that may wait for room. More are rejected. */
const MAX_HELD = 4096;

/**
 * A listener's requests that its program has not yet seen. One beyond the backlog is not refused: on hardware it is
 * dropped and sent again until the sender gives up, so here it is held until there is room.
 */
export class Backlog<Request> {
  #size = MAX_BACKLOG;
  readonly #unchecked = new Set<Request>();
  readonly #held = new Set<Request>();
  readonly #announced = new Set<Request>();

  constructor(private readonly announce: (request: Request) => void) {}

  get overflows(): boolean {
    return this.#unchecked.size + this.#held.size >= MAX_HELD;
  }

  /** Oldest first. */
  get announced(): Request[] {
    return [...this.#announced];
  }

  get size(): number {
    return this.#size;
  }

  /** For one that the last router announced. */
  restore(request: Request): void {
    this.#announced.add(request);
  }

  resize(size: number): void {
    this.#size = size > 0 && size < MAX_BACKLOG ? size : MAX_BACKLOG;
    this.#fill();
  }

  add(request: Request): void {
    this.#unchecked.add(request);
  }

  /** The request's source has been checked, so it may be announced. */
  approve(request: Request): void {
    if (this.#unchecked.delete(request)) this.#held.add(request);
    this.#fill();
  }

  remove(request: Request): void {
    this.#unchecked.delete(request);
    this.#held.delete(request);
    if (this.#announced.delete(request)) this.#fill();
  }

  /** Empties it, announcing nothing more. */
  drain(): Request[] {
    const sets = [this.#announced, this.#held, this.#unchecked];
    const all = sets.flatMap((set) => [...set]);
    for (const set of sets) set.clear();
    return all;
  }

  #fill(): void {
    for (const request of this.#held) {
      if (this.#announced.size >= this.#size) return;
      this.#held.delete(request);
      this.#announced.add(request);
      this.announce(request);
    }
  }
}
