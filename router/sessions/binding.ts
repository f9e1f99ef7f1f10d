import { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../registry/registry.js';

/** An attachment's endpoint, which a container may start before. */
export class Binding {
  #waitForBinding: { promise: Promise<void>; finish(): void } | undefined;
  #closed = false;
  #promisedAtMs = 0;
  readonly #timeoutSeconds: number;

  constructor(
    readonly endpoint: () => Endpoint | undefined,
    timeoutSeconds: number,
  ) {
    this.#timeoutSeconds = timeoutSeconds;
  }

  /** Resolves when it is bound or `abandoned` holds. */
  async wait(abandoned: () => boolean): Promise<void> {
    const sinceMs = performance.now();
    while (!this.endpoint() && !abandoned()) {
      const deadline = Math.max(sinceMs, this.#promisedAtMs) + this.#timeoutSeconds * 1000;
      if (this.#closed || performance.now() >= deadline) {
        const message =
          `the host has not given this container's device an address within ${this.#timeoutSeconds} s; ` +
          'run `verbway doctor` on the host';
        throw new Refusal('ETIMEDOUT', 'attachment_pending', message);
      }
      await this.#nextLook();
    }
  }

  /** Starts every waiter's time again. */
  extend(): void {
    this.#promisedAtMs = performance.now();
  }

  /** The attachment has been bound. */
  wake(): void {
    this.#waitForBinding?.finish();
  }

  close(): void {
    this.#closed = true;
    this.wake();
  }

  /** All waiters share one timer, so connections that come and go leave nothing behind for long. */
  #nextLook(): Promise<void> {
    if (this.#waitForBinding) return this.#waitForBinding.promise;
    let finish = (): void => {};
    const promise = new Promise<void>((resolve) => {
      finish = () => {
        clearTimeout(timer);
        this.#waitForBinding = undefined;
        resolve();
      };
      const timer = setTimeout(finish, 250);
    });
    this.#waitForBinding = { promise, finish };
    return promise;
  }
}
