/** Keeps the addresses of endpoints in step with their network namespaces. */
import { isDeepStrictEqual } from 'node:util';
import { canonicalIp, isLoopback, unicastIp } from '../../src/common/addresses.js';
import { messageOf, VerbwayError } from '../../src/common/errors.js';
import { FOLLOWS_LABEL, INTERFACES_LABEL, interfacesLabelOf } from '../../src/common/interfaces.js';
import type { InterfaceAddress } from '../../src/common/schemas.js';
import { allowsAddress } from '../../src/common/tenant.js';
import type { AddressClaims } from './address-claims.js';
import type { EndpointTable } from './endpoints.js';
import type { Endpoint, RegistryContext } from './model.js';
import type { TenantTable } from './tenants.js';

/** The address in each place of the GID table, the primary first. Null is a place that has been vacated. */
export type Slots = (string | null)[];

/**
 * Programs remember GID indexes, so an address keeps its place and the table never shrinks. `addresses` has the best
 * first, which becomes the primary if that has gone.
 */
export function slotsFor(before: readonly (string | null)[], addresses: readonly string[]): Slots {
  const slots = before.map((ip) => (ip !== null && addresses.includes(ip) ? ip : null));
  slots[0] ??= addresses[0] ?? null;
  for (const ip of addresses) {
    if (!slots.includes(ip)) slots[slots.includes(null) ? slots.indexOf(null) : slots.length] = ip;
  }
  return slots;
}

/** The registry runs one change at a time. */
export class Following {
  /** Those whose namespace has an address that they could not be given. */
  readonly #waiting = new Set<Endpoint>();
  readonly #context: RegistryContext;
  readonly #endpoints: EndpointTable;
  readonly #tenants: TenantTable;
  readonly #claims: AddressClaims;

  constructor(context: RegistryContext, endpoints: EndpointTable, tenants: TenantTable, claims: AddressClaims) {
    this.#context = context;
    this.#endpoints = endpoints;
    this.#tenants = tenants;
    this.#claims = claims;
  }

  get isWaiting(): boolean {
    return this.#waiting.size > 0;
  }

  /** Call when an endpoint comes into service: it may have been waiting before a restart. */
  note(endpoint: Endpoint): void {
    this.#waiting[this.#missing(endpoint).length > 0 ? 'add' : 'delete'](endpoint);
  }

  /** An address that the endpoint may not have now is left out, until it may. */
  async update(endpoint: Endpoint, reported: InterfaceAddress[]): Promise<void> {
    if (!endpoint.labels[FOLLOWS_LABEL]) {
      throw new VerbwayError('conflict', `the addresses of endpoint ${endpoint.id} were given, so they do not change`);
    }
    const seen = new Map(reported.map((address) => [canonicalIp(address.ip, 'addresses'), address.interfaceName]));
    const granted: string[] = [];
    for (const ip of seen.keys()) {
      if (endpoint.addresses.includes(ip) || (await this.#claim(endpoint, ip))) granted.push(ip);
    }
    const before = endpoint.addresses;
    try {
      await this.#apply(endpoint, seen, granted);
    } finally {
      // It may have been deleted while we claimed.
      const held = this.#endpoints.findKept(endpoint.id)?.addresses ?? [];
      const dropped = [...new Set([...before, ...granted])].filter((ip) => !held.includes(ip));
      if (dropped.length > 0) await this.#claims.withdraw({ ...endpoint, addresses: dropped });
    }
  }

  /** Calls the store only for addresses that look free. */
  async retry(): Promise<void> {
    for (const endpoint of [...this.#waiting]) {
      if (!this.#endpoints.get(endpoint.id)) this.#waiting.delete(endpoint);
      else if (this.#missing(endpoint).some((ip) => !this.#obstacle(endpoint, ip) && this.#looksFree(endpoint, ip))) {
        await this.update(endpoint, this.#seenOf(endpoint));
      }
    }
  }

  #seenOf(endpoint: Endpoint): InterfaceAddress[] {
    return this.#endpoints.recordOf(endpoint).following?.seen ?? [];
  }

  #missing(endpoint: Endpoint): string[] {
    return this.#seenOf(endpoint).flatMap(({ ip }) => (endpoint.addresses.includes(ip) ? [] : [ip]));
  }

  #looksFree({ id, tenant }: Endpoint, ip: string): boolean {
    return (this.#context.store.address(tenant, ip)?.endpointId ?? id) === id;
  }

  #obstacle({ tenant }: Endpoint, ip: string): string | undefined {
    const { store } = this.#context;
    const settings = this.#tenants.get(tenant)?.settings;
    try {
      unicastIp(ip, 'address');
    } catch (error) {
      return messageOf(error);
    }
    if (!settings || !allowsAddress(settings, ip)) return `it is outside the cidrs of ${tenant}`;
    return store.health().reachable ? undefined : `the ${store.kind} store does not answer`;
  }

  async #claim(endpoint: Endpoint, ip: string): Promise<boolean> {
    const reason =
      this.#obstacle(endpoint, ip) ??
      (await this.#claims.claim({ ...endpoint, addresses: [ip] }).then(() => undefined, messageOf));
    if (reason !== undefined && !this.#missing(endpoint).includes(ip)) {
      this.#context.log.warn({ endpoint: endpoint.id, ip, reason }, "endpoint cannot have its namespace's new address");
    }
    return reason === undefined;
  }

  async #apply(endpoint: Endpoint, seen: Map<string, string>, granted: string[]): Promise<void> {
    const record = this.#endpoints.recordOf(endpoint);
    const slots = slotsFor(record.following?.slots ?? endpoint.addresses, granted);
    const addresses = [...new Set(slots.filter((ip) => ip !== null))];
    const interfaces = interfacesLabelOf(addresses.map((ip) => seen.get(ip) ?? ''));
    const lost = endpoint.addresses.filter((ip) => !granted.includes(ip) && !isLoopback(ip));
    const shown = ({ addresses, labels }: Endpoint): unknown[] => [addresses, labels];
    const before = shown(endpoint);
    const revised = {
      ...record,
      spec: { ...record.spec, addresses, labels: { ...endpoint.labels, [INTERFACES_LABEL]: interfaces } },
      following: { slots, seen: [...seen].map(([ip, interfaceName]) => ({ ip, interfaceName })) },
    };
    await this.#endpoints.revise(endpoint, revised, () => {
      this.note(endpoint);
      if (isDeepStrictEqual(shown(endpoint), before) || !this.#endpoints.get(endpoint.id)) return;
      this.#context.log.info({ endpoint: endpoint.id, addresses }, "endpoint has its namespace's new addresses");
      this.#context.events.emit('endpoint-readdressed', endpoint, lost);
    });
  }
}
