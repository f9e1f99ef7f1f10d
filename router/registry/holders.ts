/** How long a held attachment waits for its holder: after it is made, and after the router restarts. */
export const HOLDER_GRACE_MS = 30_000;

/**
 * Notices that nobody holds an attachment any more. A holder is an open connection rather than a process id, so
 * this works across PID namespaces and is not fooled by a reused id.
 */
export class Holders {
  readonly #onAbandoned: (attachmentId: string) => void;
  readonly #counts = new Map<string, number>();
  readonly #awaited = new Map<string, NodeJS.Timeout>();

  constructor(onAbandoned: (attachmentId: string) => void) {
    this.#onAbandoned = onAbandoned;
  }

  expect(attachmentId: string): void {
    this.#awaited.set(attachmentId, setTimeout(() => this.#onAbandoned(attachmentId), HOLDER_GRACE_MS).unref());
  }

  /** Returns the function to call, once, when the holder has gone. */
  hold(attachmentId: string): () => void {
    this.#stopWaiting(attachmentId);
    this.#counts.set(attachmentId, (this.#counts.get(attachmentId) ?? 0) + 1);
    return () => {
      const count = this.#counts.get(attachmentId);
      if (count === 1) this.#onAbandoned(attachmentId);
      else if (count !== undefined) this.#counts.set(attachmentId, count - 1);
    };
  }

  forget(attachmentId: string): void {
    this.#stopWaiting(attachmentId);
    this.#counts.delete(attachmentId);
  }

  forgetAll(): void {
    for (const attachmentId of this.#awaited.keys()) this.#stopWaiting(attachmentId);
    this.#counts.clear();
  }

  #stopWaiting(attachmentId: string): void {
    clearTimeout(this.#awaited.get(attachmentId));
    this.#awaited.delete(attachmentId);
  }
}
