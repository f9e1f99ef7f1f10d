import type { EngineTenants } from '../engine/tenants.js';
import type { Endpoint } from '../registry/registry.js';
import type { PlanesOf } from './data-plane.js';

type Announce = (endpoint: Endpoint, device: number, down: boolean) => void;

/** The port of an endpoint's device is down while a fault or its data plane says so. */
export class PortStates {
  /** By endpoint, then device. */
  readonly #announcedDown = new Map<string, boolean[]>();
  readonly #tenants: Pick<EngineTenants, 'faultsOf'>;
  readonly #planesOf: PlanesOf;
  readonly #announce: Announce;

  constructor(tenants: Pick<EngineTenants, 'faultsOf'>, planesOf: PlanesOf, announce: Announce) {
    this.#tenants = tenants;
    this.#planesOf = planesOf;
    this.#announce = announce;
  }

  isDown(endpoint: Endpoint, device: number): boolean {
    return this.#tenants.faultsOf(endpoint.id).portDown || this.#planesOf(endpoint)[device]?.portDown !== false;
  }

  /** Announces each state that has changed. */
  review(endpoint: Endpoint): void {
    const before = this.#announcedDown.get(endpoint.id);
    const now = this.#planesOf(endpoint).map((_, device) => this.isDown(endpoint, device));
    this.#announcedDown.set(endpoint.id, now);
    for (const [device, down] of now.entries()) {
      if (down !== (before?.[device] ?? false)) this.#announce(endpoint, device, down);
    }
  }

  forget(endpoint: Endpoint): void {
    this.#announcedDown.delete(endpoint.id);
  }
}
