import { createHash } from 'node:crypto';
import { join } from 'node:path';
import { type Static, Type } from 'typebox';
import { CONTAINER_LABEL } from '../../src/common/container-label.js';
import { LIMITS } from '../../src/common/limits.js';
import { EndpointQos, type EndpointSpec, Strict } from '../../src/common/schemas.js';
import { validate } from '../../src/common/validate.js';
import { RecordFolder } from '../store/record-folder.js';

const KeptCap = Strict({ usedAt: Type.String(), qos: EndpointQos });
type KeptCap = Static<typeof KeptCap>;

function keyOf({ tenant, labels }: EndpointSpec): string | undefined {
  const container = labels?.[CONTAINER_LABEL];
  return container && createHash('sha256').update(`${tenant}/${container}`).digest('hex').slice(0, 32);
}

/**
 * The caps of containers' endpoints, for the next start of each. No hook runs when a container is removed, so those
 * that were used longest ago make room.
 */
export class KeptCaps {
  readonly #folder: RecordFolder<KeptCap>;
  /** The least recently used first. */
  #caps = new Map<string, KeptCap>();

  constructor(stateDir: string) {
    this.#folder = new RecordFolder(join(stateDir, 'caps'), { parse: (record) => validate(KeptCap, record, 'record') });
  }

  async load(): Promise<void> {
    this.#caps = new Map([...(await this.#folder.load())].sort(([, a], [, b]) => a.usedAt.localeCompare(b.usedAt)));
  }

  /** The spec of a new endpoint, with the cap that its container had. */
  async restore(spec: EndpointSpec): Promise<EndpointSpec> {
    const qos = spec.qos ? undefined : this.#caps.get(keyOf(spec) ?? '')?.qos;
    if (!qos) return spec;
    await this.keep(spec, qos);
    return { ...spec, qos };
  }

  async keep(spec: EndpointSpec, qos: EndpointQos): Promise<void> {
    const key = keyOf(spec);
    if (!key) return;
    if (Object.keys(qos).length === 0) return this.#drop(key);
    const cap = { usedAt: new Date().toISOString(), qos };
    await this.#folder.write(key, cap);
    this.#caps.delete(key);
    this.#caps.set(key, cap);
    if (this.#caps.size > LIMITS.endpoints) await this.#drop(this.#caps.keys().next().value as string);
  }

  async #drop(key: string): Promise<void> {
    if (!this.#caps.has(key)) return;
    await this.#folder.delete(key);
    this.#caps.delete(key);
  }
}
