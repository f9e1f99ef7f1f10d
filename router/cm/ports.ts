import { randomInt } from 'node:crypto';
import { isIpv6, isLoopback } from '../../src/common/addresses.js';
import { Refusal } from '../protocol/refusal.js';

/** Binding and accepting look at every id on a port. */
const MAX_IDS_PER_PORT = 1024;

export interface Binding {
  readonly endpointId: string;
  readonly portSpace: number;
  /** Resolving narrows a wildcard to the source address. */
  ip: string;
  port: number;
  familyOnly: boolean;
  /** Ids that all allow it may share a port, as long as none of them listens. */
  reuseAddress: boolean;
}

export interface EphemeralRange {
  readonly firstEphemeral: number;
  readonly lastEphemeral: number;
}

export function isWildcard(ip: string): boolean {
  return ip === '0.0.0.0' || ip === '::';
}

export function isLinkLocal(ip: string): boolean {
  return /^fe[89ab][0-9a-f]:/.test(ip);
}

/** Whether `ip` can only mean the endpoint that uses it. A link-local address is unique in no tenant, unless given. */
export function staysInEndpoint(ip: string, addresses: readonly string[]): boolean {
  return isLoopback(ip) || (isLinkLocal(ip) && !addresses.includes(ip));
}

function covers({ ip: bound, familyOnly }: Binding, ip: string): boolean {
  return isWildcard(bound) ? !familyOnly || isIpv6(bound) === isIpv6(ip) : bound === ip;
}

/** The kernel's rule, which unlike TCP's counts loopback as a wildcard, and has another errno for those. */
function clash(one: Binding, other: Binding): 'EADDRNOTAVAIL' | 'EADDRINUSE' | undefined {
  if (one.familyOnly && other.familyOnly && isIpv6(one.ip) !== isIpv6(other.ip)) return undefined;
  if ([one.ip, other.ip].some((ip) => isWildcard(ip) || isLoopback(ip))) return 'EADDRNOTAVAIL';
  return one.ip === other.ip ? 'EADDRINUSE' : undefined;
}

function keyOf({ endpointId, portSpace }: Pick<Binding, 'endpointId' | 'portSpace'>): string {
  return `${endpointId}/${portSpace}`;
}

function unusedPort(used: ReadonlyMap<number, unknown>, { firstEphemeral, lastEphemeral }: EphemeralRange): number {
  const count = firstEphemeral > 0 ? lastEphemeral - firstEphemeral + 1 : 0;
  const start = count > 0 ? randomInt(count) : 0;
  for (let tried = 0; tried < count; tried++) {
    const port = firstEphemeral + ((start + tried) % count);
    if (!used.has(port)) return port;
  }
  const message = `no port from ${firstEphemeral} to ${lastEphemeral} is free; destroy some ids, or widen net.ipv4.ip_local_port_range`;
  throw new Refusal('EADDRNOTAVAIL', 'out_of_ports', message);
}

/** Every endpoint's port spaces. */
export class Ports<Owner> {
  readonly #spaces = new Map<string, Map<number, Map<Binding, Owner>>>();

  /** Chooses `binding.port` if that is zero. */
  bind(binding: Binding, owner: Owner, range: EphemeralRange): void {
    if (binding.port === 0) binding.port = unusedPort(this.#spaces.get(keyOf(binding)) ?? new Map(), range);
    else this.#refuseConflicts(binding, binding.reuseAddress);
    this.add(binding, owner);
  }

  /** For a binding that has been checked, by this router or the last. */
  add(binding: Binding, owner: Owner): void {
    const space = this.#spaces.get(keyOf(binding)) ?? new Map<number, Map<Binding, Owner>>();
    const sharers = space.get(binding.port) ?? new Map<Binding, Owner>();
    if (sharers.size >= MAX_IDS_PER_PORT) {
      throw new Refusal('EADDRINUSE', 'port_in_use', `port ${binding.port} already has ${MAX_IDS_PER_PORT} ids`);
    }
    this.#spaces.set(keyOf(binding), space.set(binding.port, sharers.set(binding, owner)));
  }

  /** Claims the port for `binding` alone, as a listener must. */
  makeExclusive(binding: Binding): void {
    if (binding.reuseAddress) this.#refuseConflicts(binding, false);
    binding.reuseAddress = false;
  }

  release(binding: Binding): void {
    const space = this.#spaces.get(keyOf(binding));
    const sharers = space?.get(binding.port);
    if (!space || !sharers?.delete(binding) || sharers.size > 0) return;
    space.delete(binding.port);
    if (space.size === 0) this.#spaces.delete(keyOf(binding));
  }

  /** Who is bound so as to receive what is sent to `ip` and `port`. */
  owners(endpointId: string, portSpace: number, ip: string, port: number): Owner[] {
    const sharers = this.#spaces.get(keyOf({ endpointId, portSpace }))?.get(port) ?? [];
    return [...sharers].filter(([binding]) => covers(binding, ip)).map(([, owner]) => owner);
  }

  #refuseConflicts(wanted: Binding, mayShare: boolean): void {
    // Newest first, since the first clash decides the errno.
    for (const other of [...(this.#spaces.get(keyOf(wanted))?.get(wanted.port)?.keys() ?? [])].reverse()) {
      const errno = other === wanted || (mayShare && other.reuseAddress) ? undefined : clash(wanted, other);
      if (!errno) continue;
      const message = `another id of this endpoint has port ${wanted.port} on ${other.ip}; choose another port`;
      throw new Refusal(errno, 'port_in_use', message);
    }
  }
}
