import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { messageOf } from '../../src/common/errors.js';
import { TenantSpec } from '../../src/common/schemas.js';
import { SerialQueue } from '../../src/common/serial-queue.js';
import { validate } from '../../src/common/validate.js';
import { RecordFolder } from '../store/record-folder.js';

/**
 * This router's own copy of each tenant that it has applied and not seen deleted. It never serves a tenant: it shows
 * what an empty or wrong store lacks. Files are written in the background, and a lost one is made again from the store.
 */
export class SeenTenants {
  readonly #folder: RecordFolder<TenantSpec>;
  readonly #log: Logger;
  readonly #writes = new SerialQueue();
  #specs = new Map<string, TenantSpec>();

  constructor(stateDir: string, log: Logger) {
    this.#log = log;
    this.#folder = new RecordFolder(join(stateDir, 'seen-tenants'), {
      parse: (record) => validate(TenantSpec, record, 'record'),
      onVolatileDamage: (error) => log.warn({ reason: messageOf(error.cause) }, 'dropped a damaged copy of a tenant'),
    });
  }

  get specs(): ReadonlyMap<string, TenantSpec> {
    return this.#specs;
  }

  async load(): Promise<void> {
    this.#specs = await this.#folder.load();
  }

  remember(name: string, spec: TenantSpec): void {
    if (isDeepStrictEqual(this.#specs.get(name), spec)) return;
    this.#specs.set(name, spec);
    this.#write(name, () => this.#folder.write(name, spec));
  }

  forget(name: string): void {
    if (this.#specs.delete(name)) this.#write(name, () => this.#folder.delete(name));
  }

  settled(): Promise<void> {
    return this.#writes.settled();
  }

  #write(tenant: string, write: () => Promise<void>): void {
    this.#writes.run(write).catch((error: unknown) => {
      this.#log.warn({ tenant, reason: messageOf(error) }, "cannot update this router's copy of a tenant");
    });
  }
}
