/** The host ports on which tenants' listeners are published. */
import type { Logger } from 'pino';
import { gidOf } from '../../src/common/addresses.js';
import { messageOf } from '../../src/common/errors.js';
import type { KernelCm } from '../engine/kernel-cm.js';
import type { Tenant } from '../registry/registry.js';
import { type HostPort, ipsOf } from './addressing.js';

const RETRY_MS = 5000;

export interface Publication {
  tenant: string;
  hostPort: number;
}

export interface PublishedParts {
  cm(): Pick<KernelCm<unknown>, 'listen' | 'destroy'>;
  tenants(): Pick<Tenant, 'name' | 'settings'>[];
  /** None while it is down. */
  port(): HostPort | undefined;
  log: Logger;
}

export class PublishedPorts {
  readonly #parts: PublishedParts;
  /** The kernel's listening ids, by address and port. */
  readonly #listeners = new Map<string, Publication & { id: number }>();
  #complaints = new Set<string>();
  #timer: NodeJS.Timeout | undefined;

  constructor(parts: PublishedParts) {
    this.#parts = parts;
  }

  find(listener: number): Publication | undefined {
    return [...this.#listeners.values()].find(({ id }) => id === listener);
  }

  /** Brings the listeners in line with the tenants and the port. */
  review(): void {
    const { cm, tenants, port, log } = this.#parts;
    const complaints = new Set<string>();
    const owners = new Map<number, string>();
    for (const { name, settings } of tenants().sort((a, b) => (a.name < b.name ? -1 : 1))) {
      for (const { hostPort } of settings.published) {
        const owner = owners.get(hostPort) ?? name;
        owners.set(hostPort, owner);
        if (owner !== name) complaints.add(`tenant ${name} cannot publish on port ${hostPort}, which ${owner} has`);
      }
    }
    const host = port();
    // InfiniBand's GIDs are no IP addresses.
    const ips = !host ? [] : host.address.ethernet ? ipsOf(host.address) : ['0.0.0.0', '::'];
    const wanted = new Map(
      [...owners].flatMap(([hostPort, tenant]) =>
        ips.map((ip) => [`${ip} port ${hostPort}`, { ip, hostPort, tenant }]),
      ),
    );
    for (const [place, { id }] of this.#listeners) {
      if (wanted.has(place)) continue;
      this.#listeners.delete(place);
      void cm().destroy(id);
    }
    let failed = false;
    for (const [place, { ip, hostPort, tenant }] of wanted) {
      try {
        const known = this.#listeners.get(place);
        this.#listeners.set(place, {
          tenant,
          hostPort,
          id: known?.id ?? cm().listen({ ip: gidOf(ip), port: hostPort }, 0),
        });
        if (!known) log.info({ tenant }, `published on ${place}`);
      } catch (error) {
        complaints.add(`tenant ${tenant} cannot publish on ${place}: ${messageOf(error)}`);
        failed = true;
      }
    }
    for (const complaint of complaints) if (!this.#complaints.has(complaint)) log.warn(complaint);
    this.#complaints = complaints;
    clearTimeout(this.#timer);
    if (failed) this.#timer = setTimeout(() => this.review(), RETRY_MS).unref();
  }

  close(): void {
    clearTimeout(this.#timer);
    for (const { id } of this.#listeners.values()) void this.#parts.cm().destroy(id);
    this.#listeners.clear();
  }
}
