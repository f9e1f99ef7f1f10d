import type { Logger } from 'pino';
import { rateLimitsOf } from '../../src/common/tenant.js';
import type { Endpoint, Tenant } from '../registry/registry.js';
import type { EndpointFaults } from '../sessions/resources.js';
import { type Engine, endpointKey } from './addon.js';

const NO_FAULTS: EndpointFaults = { portDown: false, delayMicroseconds: 0, datagramLoss: 0 };

/** The engine's copy of the tenants and endpoints: their numbers, QoS and injected faults. */
export class EngineTenants {
  private readonly numbers = new Map<string, number>();
  private readonly faults = new Map<string, EndpointFaults>();
  private lastNumber = 0;

  constructor(
    private readonly engine: Engine,
    private readonly log: Logger,
  ) {}

  /** Numbers are never reused, so a tenant that is deleted and made again shares nothing with its namesake. */
  numberOf(tenant: string): number {
    const number = this.numbers.get(tenant) ?? ++this.lastNumber;
    this.numbers.set(tenant, number);
    return number;
  }

  nameOf(number: number): string | undefined {
    for (const [name, candidate] of this.numbers) if (candidate === number) return name;
    return undefined;
  }

  setTenant({ name, settings: { qos } }: Tenant): void {
    const { bytesPerSecond, messagesPerSecond, weight } = qos;
    const settings = { bytesPerSecond, messagesPerSecond, weight, latencyPriority: qos.priority === 'latency' };
    this.report(this.engine.setTenant(this.numberOf(name), settings));
  }

  /** `clientsGone` resolves once the engine serves none of its clients. */
  removeTenant(name: string, clientsGone: Promise<void>): void {
    const number = this.numberOf(name);
    // Listeners of the same event still need the number.
    queueMicrotask(() => this.numbers.delete(name));
    this.report(clientsGone.then(() => this.engine.removeTenant(number)));
  }

  setEndpoint(endpoint: Endpoint): void {
    const settings = { ...rateLimitsOf(endpoint.qos), ...this.faultsOf(endpoint.id) };
    this.report(this.engine.setEndpoint(this.numberOf(endpoint.tenant), endpointKey(endpoint.id), settings));
  }

  removeEndpoint(endpoint: Endpoint, clientsGone: Promise<void>): void {
    const number = this.numberOf(endpoint.tenant);
    this.faults.delete(endpoint.id);
    this.report(clientsGone.then(() => this.engine.removeEndpoint(number, endpointKey(endpoint.id))));
  }

  faultsOf(endpointId: string): EndpointFaults {
    return { ...(this.faults.get(endpointId) ?? NO_FAULTS) };
  }

  setFaults(endpoint: Endpoint, faults: EndpointFaults): void {
    this.faults.set(endpoint.id, { ...faults });
    this.setEndpoint(endpoint);
  }

  /** For a change to the engine that nobody waits for. */
  report(change: Promise<unknown>): void {
    change.catch((err: NodeJS.ErrnoException) => {
      if (err.code !== 'ESHUTDOWN') this.log.error({ err }, 'the engine refused a change');
    });
  }
}
