import type { EngineTenants } from '../engine/tenants.js';
import type { Endpoint } from '../registry/registry.js';
import type { PlaneOf } from './data-plane.js';

/** An endpoint's port is down while a fault or its data plane says so. */
export class PortStates {
  readonly #announcedDown = new Set<string>();
  readonly #tenants: Pick<EngineTenants, 'faultsOf'>;
  readonly #planeOf: PlaneOf;
  readonly #announce: (endpoint: Endpoint, down: boolean) => void;

  constructor(
    tenants: Pick<EngineTenants, 'faultsOf'>,
    planeOf: PlaneOf,
    announce: (endpoint: Endpoint, down: boolean) => void,
  ) {
    this.#tenants = tenants;
    this.#planeOf = planeOf;
    this.#announce = announce;
  }

  isDown(endpoint: Endpoint): boolean {
    return this.#tenants.faultsOf(endpoint.id).portDown || this.#planeOf(endpoint).portDown;
  }

  /** Announces the state if it has changed. */
  review(endpoint: Endpoint): void {
    const down = this.isDown(endpoint);
    if (down === this.#announcedDown.has(endpoint.id)) return;
    this.#announcedDown[down ? 'add' : 'delete'](endpoint.id);
    this.#announce(endpoint, down);
  }

  forget(endpoint: Endpoint): void {
    this.#announcedDown.delete(endpoint.id);
  }
}
