/** rdma_resolve_addr: from an address to the endpoint that the id will be tied to. */
import { constants } from 'node:os';
import { isIpv6, isLoopback, LOOPBACK_ADDRESS } from '../../src/common/addresses.js';
import { messageOf } from '../../src/common/errors.js';
import { PortSpace } from '../protocol/commands/cm.js';
import { Refusal } from '../protocol/refusal.js';
import { sourceAddressFor, type Target, Unreachable } from '../registry/resolver.js';
import type { Connections } from './connections.js';
import type { Address, Id } from './model.js';
import { externalRules, OUTSIDE, objectionOutside } from './outside.js';
import type { CmParts } from './parts.js';
import { isLinkLocal, isWildcard } from './ports.js';

/** An unknown address is asked for again, as with ARP, because a pod's is published after the pod has started. */
const RETRY_MS = 200;
/** Linux gives up on a neighbour after three seconds, whatever the caller's timeout. */
const LONGEST_WAIT_MS = 3000;

function isMulticast(ip: string): boolean {
  return isIpv6(ip) ? /^ff[0-9a-f]{2}:/.test(ip) : Number.parseInt(ip, 10) >> 4 === 0b1110;
}

export interface Destination extends Address {
  /** What the caller's routing table would send from. */
  routedSource?: string | undefined;
}

/** From what this router knows now. */
function findTarget({ registry }: CmParts, id: Id, ip: string, routedSource = ''): Target | Refusal {
  const { endpoint } = id.session;
  const isOwn = isLoopback(ip) || endpoint.addresses.includes(ip) || (isLinkLocal(ip) && routedSource === ip);
  const isRouted = endpoint.addresses.includes(routedSource) && !isLoopback(routedSource);
  const outward = isRouted ? routedSource : sourceAddressFor(endpoint, ip);
  const chosen = isOwn ? ip : outward;
  const sourceIp = isWildcard(id.local.ip) ? chosen : id.local.ip;
  if (isIpv6(sourceIp) !== isIpv6(ip)) {
    return new Refusal('ENETUNREACH', 'no_source_address', `this endpoint has no address of the same family as ${ip}`);
  }
  if (isOwn || isMulticast(ip)) {
    return { tenant: endpoint.tenant, endpointId: endpoint.id, host: endpoint.host, ip, sourceIp, local: endpoint };
  }
  try {
    return registry.resolver.resolve(endpoint, ip, sourceIp);
  } catch (error) {
    return refusalFor(error);
  }
}

/** For an address that no endpoint has, even after a look at the store. An overlay address always wins. */
function findOutside({ registry }: CmParts, id: Id, remote: Address, unknown: Refusal): Target | Refusal {
  const { endpoint } = id.session;
  const settings = registry.tenant(endpoint.tenant)?.settings;
  const objection = objectionOutside(settings, id, remote);
  if (externalRules(settings, remote.ip).length === 0) {
    if (endpoint.dataPath !== 'nic') return unknown;
    return new Refusal('ETIMEDOUT', unknown.reason, `${unknown.message}; and ${objection?.message}`);
  }
  if (objection) return objection;
  if (endpoint.dataPath !== 'nic' || id.binding?.portSpace !== PortSpace.tcp) {
    const message = `${remote.ip} is outside Verbway, which takes dataPath nic and RDMA_PS_TCP`;
    return new Refusal('EHOSTUNREACH', 'outside_unsupported', message);
  }
  const sourceIp = isWildcard(id.local.ip) ? sourceAddressFor(endpoint, remote.ip) : id.local.ip;
  return { tenant: OUTSIDE, endpointId: OUTSIDE, host: OUTSIDE, ip: remote.ip, sourceIp, local: undefined };
}

function refusalFor(error: unknown): Refusal {
  if (!(error instanceof Unreachable)) return new Refusal('EIO', 'store_failed', messageOf(error));
  return new Refusal(error.reason === 'unknown_address' ? 'ETIMEDOUT' : 'EHOSTUNREACH', error.reason, error.message);
}

/** Ends, within `timeoutMs`, in `known`, `found` or `notFound` for an id that is `resolving`. */
export function resolveAddress(
  parts: CmParts,
  connections: Connections,
  id: Id,
  remote: Destination,
  timeoutMs: number,
): void {
  const loopback = isIpv6(remote.ip) ? '::1' : LOOPBACK_ADDRESS;
  const ip = isWildcard(remote.ip) ? loopback : remote.ip;
  const tie = ({ sourceIp, host, tenant, endpointId }: Target, input: 'known' | 'found'): void => {
    if (id.binding) id.binding.ip = sourceIp;
    id.local = { ip: sourceIp, port: id.local.port };
    id.peer = { host, tenant, endpointId, ip, port: remote.port };
    connections.feed(id, input);
  };
  const known = findTarget(parts, id, ip, remote.routedSource);
  if (!(known instanceof Refusal)) {
    tie(known, 'known');
    return;
  }

  let failure = new Refusal('ETIMEDOUT', 'store_slow', `the store did not say in time who has ${ip}`);
  const giveUp = (): void => {
    parts.noteFailure(id.session.endpoint, 'cmResolve', failure);
    connections.feed(id, 'notFound', { error: failure.errnoValue });
  };
  // Leaving the state clears the timer, which also tells a late answer that it is stale.
  const deadline = setTimeout(giveUp, Math.min(Math.max(timeoutMs, RETRY_MS), LONGEST_WAIT_MS)).unref();
  id.timer = deadline;

  const attempt = async (): Promise<void> => {
    // A store that only waits for its watch need not: this looks again by itself.
    const inside = await parts
      .refresh({ isOver: () => true })
      .then(() => findTarget(parts, id, ip, remote.routedSource), refusalFor);
    if (id.timer !== deadline) return;
    const isUnknown = inside instanceof Refusal && inside.reason === 'unknown_address';
    const outcome = isUnknown ? findOutside(parts, id, { ip, port: remote.port }, inside) : inside;
    if (outcome instanceof Refusal) {
      failure = outcome;
      if (outcome.errnoValue !== constants.errno.ETIMEDOUT) giveUp();
      else setTimeout(() => id.timer === deadline && void attempt(), RETRY_MS).unref();
      return;
    }
    tie(outcome, 'found');
  };
  void attempt();
}
