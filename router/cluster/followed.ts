import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../src/common/errors.js';

const RELOAD_INTERVAL_MS = 1000;

export interface Source<Raw, Value> {
  read(): Promise<Raw>;
  /** Only for contents that have changed. Throws if they cannot be used. */
  parse(raw: Raw): Value | Promise<Value>;
  onChange(value: Value): void;
  /** Once for each new reason why the last good value stays in use. */
  onFault(message: string): void;
}

/** What some files say, kept current. Polling also sees a swapped symlink, which is how Kubernetes updates a volume. */
export class Followed<Raw, Value> {
  readonly #source: Source<Raw, Value>;
  readonly #timer: NodeJS.Timeout;
  #raw: Raw;
  #value: Value;
  #complaint = '';

  /** Rejects if they cannot be used now. */
  static async start<Raw, Value>(source: Source<Raw, Value>): Promise<Followed<Raw, Value>> {
    const raw = await source.read();
    return new Followed(source, raw, await source.parse(raw));
  }

  private constructor(source: Source<Raw, Value>, raw: Raw, value: Value) {
    this.#source = source;
    this.#raw = raw;
    this.#value = value;
    this.#timer = setInterval(() => void this.#reload(), RELOAD_INTERVAL_MS).unref();
  }

  get value(): Value {
    return this.#value;
  }

  close(): void {
    clearInterval(this.#timer);
  }

  async #reload(): Promise<void> {
    try {
      const raw = await this.#source.read();
      if (!isDeepStrictEqual(raw, this.#raw)) {
        this.#value = await this.#source.parse(raw);
        this.#raw = raw;
        this.#source.onChange(this.#value);
      }
      this.#complaint = '';
    } catch (error) {
      if (messageOf(error) !== this.#complaint) this.#source.onFault(messageOf(error));
      this.#complaint = messageOf(error);
    }
  }
}
