import type { Logger } from 'pino';
import { rateLimitsOf } from '../../src/common/tenant.js';
import type { Endpoint, Tenant } from '../registry/registry.js';
import { type Engine, endpointKey, type MulticastGroup } from './addon.js';
import type { Counters } from './counters.js';

/** Injected faults of one endpoint. They last until it is removed or the router restarts. */
export interface EndpointFaults {
  portDown: boolean;
  delayMicroseconds: number;
  /** The share of UD datagrams lost, from 0 to 1. */
  datagramLoss: number;
}

const NO_FAULTS: EndpointFaults = { portDown: false, delayMicroseconds: 0, datagramLoss: 0 };

/** The engine's copy of the tenants and endpoints: their numbers, QoS and injected faults. */
export class EngineTenants {
  /** It has been removed and its clients have gone, so these are its last counters. */
  onEndpointEnded: (endpoint: Endpoint, counters: Promise<Counters>) => void = () => {};
  readonly #leaving = new Set<string>();
  readonly #numbers = new Map<string, number>();
  readonly #faults = new Map<string, EndpointFaults>();
  readonly #existing = new Set<string>();
  #lastNumber = 0;
  readonly #engine: Engine;
  readonly #log: Logger;

  constructor(engine: Engine, log: Logger) {
    this.#engine = engine;
    this.#log = log;
  }

  /** Numbers are never reused, so a tenant that is deleted and made again shares nothing with its namesake. */
  numberOf(tenant: string): number {
    const number = this.#numbers.get(tenant) ?? ++this.#lastNumber;
    this.#numbers.set(tenant, number);
    return number;
  }

  setTenant({ name, settings: { qos } }: Tenant): void {
    this.#existing.add(name);
    const settings = { ...qos, latencyPriority: qos.priority === 'latency' };
    this.report(this.#engine.setTenant(this.numberOf(name), settings));
  }

  /** `clientsGone` resolves once the engine serves none of its clients. */
  removeTenant(name: string, clientsGone: Promise<void>): void {
    const number = this.numberOf(name);
    this.#existing.delete(name);
    // Listeners of the same event still need the number.
    queueMicrotask(() => this.#numbers.delete(name));
    this.report(clientsGone.then(() => this.#engine.removeTenant(number)));
  }

  /** `describe` is not called for a tenant that this router does not have. */
  async setMulticastGroup(tenant: string, describe: () => MulticastGroup): Promise<void> {
    if (this.#existing.has(tenant)) await this.#engine.setMulticastGroup(this.numberOf(tenant), describe());
  }

  setEndpoint(endpoint: Endpoint): void {
    this.#leaving.delete(endpoint.id);
    const settings = { ...rateLimitsOf(endpoint.qos), ...this.faultsOf(endpoint.id) };
    this.report(this.#engine.setEndpoint(this.numberOf(endpoint.tenant), endpointKey(endpoint.id), settings));
  }

  removeEndpoint(endpoint: Endpoint, clientsGone: Promise<void>): void {
    const number = this.numberOf(endpoint.tenant);
    this.#faults.delete(endpoint.id);
    this.#leaving.add(endpoint.id);
    const remove = async (): Promise<void> => {
      // One that was only suspended may be back by now.
      if (!this.#leaving.delete(endpoint.id)) return;
      const counters = this.#engine.removeEndpoint(number, endpointKey(endpoint.id));
      this.onEndpointEnded(endpoint, counters);
      await counters;
    };
    this.report(clientsGone.then(remove));
  }

  faultsOf(endpointId: string): EndpointFaults {
    return { ...(this.#faults.get(endpointId) ?? NO_FAULTS) };
  }

  setFaults(endpoint: Endpoint, faults: EndpointFaults): void {
    this.#faults.set(endpoint.id, { ...faults });
    this.setEndpoint(endpoint);
  }

  /** For a change to the engine that nobody waits for. */
  report(change: Promise<unknown>): void {
    change.catch((err: NodeJS.ErrnoException) => {
      if (err.code !== 'ESHUTDOWN') this.#log.error({ err }, 'the engine refused a change');
    });
  }
}
