import { randomInt } from 'node:crypto';
import { isIpv6 } from '../../src/common/addresses.js';
import { Refusal } from '../protocol/refusal.js';

/** Linux's default range. */
const FIRST_EPHEMERAL_PORT = 32768;
const EPHEMERAL_PORT_COUNT = 28232;
/** Binding and accepting look at every id on a port. */
const MAX_IDS_PER_PORT = 1024;

export interface Binding {
  readonly endpointId: string;
  readonly portSpace: number;
  readonly ip: string;
  port: number;
  familyOnly: boolean;
  /** Ids that all allow it may share a port, as long as none of them listens. */
  reuseAddress: boolean;
}

export function isWildcard(ip: string): boolean {
  return ip === '0.0.0.0' || ip === '::';
}

export function covers(binding: Binding, ip: string): boolean {
  if (binding.ip === '::') return isIpv6(ip) || !binding.familyOnly;
  return binding.ip === '0.0.0.0' ? !isIpv6(ip) : binding.ip === ip;
}

function keyOf(endpointId: string, portSpace: number, port: number): string {
  return `${endpointId}/${portSpace}/${port}`;
}

/** Every endpoint's port spaces. */
export class Ports<Owner> {
  readonly #bindings = new Map<string, Map<Binding, Owner>>();
  /** Ephemeral ports in use, by endpoint and port space, so that a full space is refused without a search. */
  readonly #ephemeralCounts = new Map<string, number>();

  /** Chooses `binding.port` if that is zero. */
  bind(binding: Binding, owner: Owner): void {
    if (binding.port === 0) binding.port = this.#unusedPort(binding);
    else this.#refuseConflicts(binding, binding.reuseAddress);
    const key = keyOf(binding.endpointId, binding.portSpace, binding.port);
    const sharers = this.#bindings.get(key) ?? new Map<Binding, Owner>();
    if (sharers.size >= MAX_IDS_PER_PORT) {
      throw new Refusal('EADDRINUSE', 'port_in_use', `port ${binding.port} already has ${MAX_IDS_PER_PORT} ids`);
    }
    if (sharers.size === 0) this.#countPort(binding, 1);
    this.#bindings.set(key, sharers.set(binding, owner));
  }

  /** Claims the port for `binding` alone, as a listener must. `familyOnly` may have changed since the bind. */
  makeExclusive(binding: Binding, familyOnly: boolean): void {
    this.#refuseConflicts({ ...binding, familyOnly }, false, binding);
    binding.familyOnly = familyOnly;
    binding.reuseAddress = false;
  }

  release(binding: Binding): void {
    const key = keyOf(binding.endpointId, binding.portSpace, binding.port);
    const sharers = this.#bindings.get(key);
    if (!sharers?.delete(binding) || sharers.size > 0) return;
    this.#bindings.delete(key);
    this.#countPort(binding, -1);
  }

  /** Who is bound so as to receive what is sent to `ip` and `port`. */
  owners(endpointId: string, portSpace: number, ip: string, port: number): Owner[] {
    const sharers = this.#bindings.get(keyOf(endpointId, portSpace, port)) ?? [];
    return [...sharers].filter(([binding]) => covers(binding, ip)).map(([, owner]) => owner);
  }

  #refuseConflicts(wanted: Binding, mayShare: boolean, own?: Binding): void {
    for (const other of this.#bindings.get(keyOf(wanted.endpointId, wanted.portSpace, wanted.port))?.keys() ?? []) {
      if (other === own || (mayShare && other.reuseAddress)) continue;
      if (!covers(other, wanted.ip) && !covers(wanted, other.ip)) continue;
      // Where a wildcard is involved the kernel's rdma_cm, unlike TCP, says EADDRNOTAVAIL.
      const errno = isWildcard(other.ip) || isWildcard(wanted.ip) ? 'EADDRNOTAVAIL' : 'EADDRINUSE';
      const message = `another id of this endpoint has port ${wanted.port} on ${other.ip}; choose another port`;
      throw new Refusal(errno, 'port_in_use', message);
    }
  }

  #countPort({ endpointId, portSpace, port }: Binding, change: number): void {
    if (port < FIRST_EPHEMERAL_PORT || port >= FIRST_EPHEMERAL_PORT + EPHEMERAL_PORT_COUNT) return;
    const key = keyOf(endpointId, portSpace, 0);
    const count = (this.#ephemeralCounts.get(key) ?? 0) + change;
    if (count === 0) this.#ephemeralCounts.delete(key);
    else this.#ephemeralCounts.set(key, count);
  }

  #unusedPort({ endpointId, portSpace }: Binding): number {
    if (this.#ephemeralCounts.get(keyOf(endpointId, portSpace, 0)) === EPHEMERAL_PORT_COUNT) {
      const message = `all ${EPHEMERAL_PORT_COUNT} ephemeral ports of this endpoint are in use; destroy some ids`;
      throw new Refusal('EADDRNOTAVAIL', 'out_of_ports', message);
    }
    for (let offset = randomInt(EPHEMERAL_PORT_COUNT); ; offset++) {
      const port = FIRST_EPHEMERAL_PORT + (offset % EPHEMERAL_PORT_COUNT);
      if (!this.#bindings.has(keyOf(endpointId, portSpace, port))) return port;
    }
  }
}
