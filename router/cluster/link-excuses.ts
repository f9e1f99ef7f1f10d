import type { Engine } from '../engine/addon.js';

const LOOK_EVERY_MS = 250;
/** Outlasts a few looks that come late. */
const EXCUSE_MS = 1500;
/** A process that has just returned does not wait for its links. */
const FIRST_CONNECTION_MS = 3000;

interface ExcuseParts {
  engine: Pick<Engine, 'excuseLink'>;
  tenantNumber(name: string): number;
  isRestarting(host: string): boolean;
}

/** While a link's other router is restarting, has the engine tell RC requesters to wait instead of to count retries. */
export class LinkExcuses {
  readonly #parts: ExcuseParts;
  readonly #links = new Map<number, { tenant: string; host: string }>();
  readonly #timer = setInterval(() => this.#look(), LOOK_EVERY_MS).unref();

  constructor(parts: ExcuseParts) {
    this.#parts = parts;
  }

  add(id: number, tenant: string, host: string): void {
    this.#links.set(id, { tenant, host });
    this.#excuse(id, tenant, FIRST_CONNECTION_MS);
  }

  delete(id: number): void {
    this.#links.delete(id);
  }

  close(): void {
    clearInterval(this.#timer);
  }

  #look(): void {
    for (const [id, { tenant, host }] of this.#links) {
      if (this.#parts.isRestarting(host)) this.#excuse(id, tenant, EXCUSE_MS);
    }
  }

  #excuse(id: number, tenant: string, durationMs: number): void {
    // It can only fail because the engine has stopped.
    this.#parts.engine.excuseLink(this.#parts.tenantNumber(tenant), id, durationMs).catch(() => {});
  }
}
