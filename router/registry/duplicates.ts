import { addressKey } from '../store/cache.js';
import type { PublishedAddress } from '../store/store.js';

/** What a container's user can do about an address that several have. It names no host. */
export const RENUMBERING_CURE =
  'give them addresses of their own, on a network whose subnet differs from host to host ' +
  '("podman network create --subnet" or "docker network create --subnet", then --network)';

/**
 * Containers' addresses that are not published, because another endpoint of the tenant had them first. Runtimes give
 * every host the same subnet, and every rootless container the same address.
 */
export class Duplicates {
  readonly #byHost = new Map<string, readonly PublishedAddress[]>();
  readonly #byAddress = new Map<string, Set<PublishedAddress>>();
  readonly #listeners: ((host: string) => void)[] = [];
  readonly #self: string;

  constructor(self: string) {
    this.#self = self;
  }

  /** Those of this host. */
  get own(): readonly PublishedAddress[] {
    return this.#on(this.#self);
  }

  of(tenant: string, ip: string): PublishedAddress[] {
    return [...(this.#byAddress.get(addressKey(tenant, ip)) ?? [])];
  }

  setOwn(address: PublishedAddress, isDuplicate: boolean): void {
    const others = this.own.filter(({ endpointId, ip }) => endpointId !== address.endpointId || ip !== address.ip);
    if (isDuplicate !== others.length < this.own.length)
      this.set(this.#self, isDuplicate ? [...others, address] : others);
  }

  /** Replaces those of one host. */
  set(host: string, addresses: readonly PublishedAddress[]): void {
    if (addresses.length + this.#on(host).length === 0) return;
    for (const address of this.#on(host)) {
      const key = addressKey(address.tenant, address.ip);
      if (this.#byAddress.get(key)?.delete(address) && this.#byAddress.get(key)?.size === 0)
        this.#byAddress.delete(key);
    }
    for (const address of addresses) {
      const key = addressKey(address.tenant, address.ip);
      this.#byAddress.set(key, (this.#byAddress.get(key) ?? new Set()).add(address));
    }
    if (addresses.length > 0) this.#byHost.set(host, addresses);
    else this.#byHost.delete(host);
    for (const listener of this.#listeners) listener(host);
  }

  onChange(listener: (host: string) => void): void {
    this.#listeners.push(listener);
  }

  #on(host: string): readonly PublishedAddress[] {
    return this.#byHost.get(host) ?? [];
  }
}
