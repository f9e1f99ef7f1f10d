import type { Registry } from '../registry/registry.js';
import type { Store } from '../store/store.js';

/** An address handle, as the book sees it. */
export interface Follower {
  readonly tenant: string;
  readonly ip: string;
  /** The tenant that its datagrams reach now. */
  readonly reaches: string | undefined;
  /** Sends them nowhere, at once. */
  cut(): void;
  /** NetworkPolicy may have changed. */
  review(): void;
  /** Its address may mean something else now. */
  follow(): void;
}

/** Tells address handles when their address changes hands. A stranger's use of the same one costs them nothing. */
export class AddressBook {
  /** By tenant, then by address. */
  readonly #followers = new Map<string, Map<string, Set<Follower>>>();
  readonly #registry: Pick<Registry, 'on' | 'mayTalk'>;

  constructor(registry: Pick<Registry, 'on' | 'mayTalk'>, store: Pick<Store, 'watch'>) {
    this.#registry = registry;
    store.watch((event) => event.kind === 'address' && this.#addressChanged(event.tenant, event.ip));
    registry.on('endpoint-added', ({ tenant, addresses }) => {
      for (const ip of addresses) this.#addressChanged(tenant, ip);
    });
    // Their source address may be another now.
    registry.on('endpoint-readdressed', ({ tenant }) => {
      for (const same of this.#followers.get(tenant)?.values() ?? []) for (const follower of same) follower.follow();
    });
    registry.on('tenant-changed', ({ name }) => this.#tenantChanged(name));
    registry.on('tenant-removed', (name) => this.#tenantChanged(name));
    registry.on('policy-changed', () => {
      for (const byIp of this.#followers.values()) {
        for (const same of byIp.values()) for (const follower of same) follower.review();
      }
    });
  }

  add(follower: Follower): void {
    const byIp = this.#followers.get(follower.tenant) ?? new Map<string, Set<Follower>>();
    this.#followers.set(follower.tenant, byIp.set(follower.ip, (byIp.get(follower.ip) ?? new Set()).add(follower)));
  }

  delete(follower: Follower): void {
    const byIp = this.#followers.get(follower.tenant);
    const same = byIp?.get(follower.ip);
    if (same?.delete(follower) && same.size === 0) byIp?.delete(follower.ip);
    if (byIp?.size === 0) this.#followers.delete(follower.tenant);
  }

  #addressChanged(owner: string, ip: string): void {
    for (const [tenant, byIp] of this.#followers) {
      if (this.#registry.mayTalk(tenant, owner)) for (const follower of byIp.get(ip) ?? []) follower.follow();
    }
  }

  /** A cut takes effect at once; a new way may take a moment. */
  #tenantChanged(changed: string): void {
    for (const [tenant, byIp] of this.#followers) {
      const isConcerned = this.#registry.mayTalk(tenant, changed);
      for (const follower of [...byIp.values()].flatMap((same) => [...same])) {
        const { reaches } = follower;
        if (reaches === tenant) continue;
        const isForbidden = reaches !== undefined && !this.#registry.mayTalk(tenant, reaches);
        if (isForbidden) follower.cut();
        // One that leads nowhere may have been ambiguous between a peer and a former one.
        if (isForbidden || isConcerned || reaches === undefined) follower.follow();
      }
    }
  }
}
