import type { Logger } from 'pino';
import { VerbwayError } from '../../src/common/errors.js';
import type { Witnessed } from '../cm/messages.js';
import { type Engine, endpointKey } from '../engine/addon.js';
import type { EngineTenants } from '../engine/tenants.js';
import type { Endpoint } from '../registry/registry.js';
import { Capture, type CaptureOptions } from './capture.js';

const MOST_CAPTURES = 4;

/** The captures that are running, at most one for an endpoint. */
export class Captures {
  readonly #running = new Map<string, { endpoint: Endpoint; capture: Capture }>();
  readonly #engine: Pick<Engine, 'startTap' | 'collectTap'>;
  readonly #tenants: Pick<EngineTenants, 'numberOf'>;
  readonly #changed: (endpoint: Endpoint) => void;
  readonly #log: Logger;

  /** `changed` is called when `isCaptured` has. */
  constructor(
    engine: Pick<Engine, 'startTap' | 'collectTap'>,
    tenants: Pick<EngineTenants, 'numberOf'>,
    changed: (endpoint: Endpoint) => void,
    log: Logger,
  ) {
    this.#engine = engine;
    this.#tenants = tenants;
    this.#changed = changed;
    this.#log = log;
  }

  isCaptured(endpointId: string): boolean {
    return this.#running.has(endpointId);
  }

  witness(message: Witnessed): void {
    this.#running.get(message.endpointId)?.capture.witness(message);
  }

  async start(endpoint: Endpoint, options: CaptureOptions): Promise<Capture> {
    const { id, tenant, dataPath } = endpoint;
    if (dataPath === 'nic') {
      throw new VerbwayError('conflict', `endpoint ${id} is on the NIC path, whose packets only the device sees`);
    }
    if (this.isCaptured(id)) throw new VerbwayError('conflict', `endpoint ${id} is already being captured`);
    if (this.#running.size === MOST_CAPTURES) {
      throw new VerbwayError('limit-reached', `this router is already running ${MOST_CAPTURES} captures`);
    }
    const tapped = [this.#tenants.numberOf(tenant), endpointKey(id)] as const;
    const capture = new Capture((ends) => this.#engine.collectTap(...tapped, ends), options);
    const started = this.#engine.startTap(...tapped, options.snapLength !== undefined);
    this.#running.set(id, { endpoint, capture });
    this.#changed(endpoint);
    await started.catch((error: unknown) => {
      this.stop(id, capture);
      throw error;
    });
    return capture;
  }

  /** With `only`, a later capture of the endpoint is left alone. False if none was stopped. */
  stop(endpointId: string, only?: Capture): boolean {
    const running = this.#running.get(endpointId);
    if (!running || running.capture !== (only ?? running.capture)) return false;
    this.#running.delete(endpointId);
    running.capture.stop();
    this.#changed(running.endpoint);
    this.#log.info({ endpoint: endpointId, tenant: running.endpoint.tenant }, 'a capture has ended');
    return true;
  }
}
