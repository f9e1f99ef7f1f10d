import type { Logger } from 'pino';
import { messageOf } from '../../src/common/errors.js';

/** Repeats a job, never two at once: after the pause that it asks for, or sooner on `wake`. */
export class Loop {
  #timer: NodeJS.Timeout | undefined;
  #running: Promise<void> | undefined;
  #woken = false;
  #stopped = false;
  #complaint = '';

  /** `job` resolves to its pause in milliseconds. A failure is logged once, as `failure`, for as long as it repeats. */
  constructor(
    private readonly failure: string,
    private readonly log: Pick<Logger, 'warn'>,
    private readonly retryMs: number,
    private readonly job: () => Promise<number>,
  ) {}

  wake(): void {
    this.#woken = true;
    if (!this.#stopped) this.#running ??= this.#run();
  }

  /** Resolves after a run that began after this call. */
  async runOnce(): Promise<void> {
    await this.#running;
    this.wake();
    await this.#running;
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    await this.#running;
    clearTimeout(this.#timer);
  }

  async #run(): Promise<void> {
    clearTimeout(this.#timer);
    this.#woken = false;
    const pauseMs = await this.job().then(
      (asked) => {
        this.#complaint = '';
        return asked;
      },
      (error: unknown) => {
        // gRPC's messages end in the time.
        const complaint = messageOf(error).replace(/ \(\d{4}-[^)]*Z\)/, '');
        if (complaint !== this.#complaint) this.log.warn(`${this.failure}: ${complaint}`);
        this.#complaint = complaint;
        return this.retryMs;
      },
    );
    this.#running = undefined;
    this.#timer = setTimeout(() => this.wake(), this.#woken ? 0 : pauseMs);
  }
}
