/** Runs asynchronous jobs one at a time, in the order they were added. */
export class SerialQueue {
  #tail: Promise<unknown> = Promise.resolve();

  run<Result>(job: () => Promise<Result>): Promise<Result> {
    const result = this.#tail.then(job);
    this.#tail = result.catch(() => undefined);
    return result;
  }

  async settled(): Promise<void> {
    await this.#tail;
  }
}
