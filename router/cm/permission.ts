/** An rdma_cm connection, as policy sees it. */
import { Refusal } from '../protocol/refusal.js';
import { cuts, type Objection, partyOf } from '../registry/policy.js';
import type { Connections } from './connections.js';
import type { Id, Peer } from './model.js';
import { isOutside, objectionOutside } from './outside.js';
import type { CmParts } from './parts.js';

/** Its port is the listener's: a UDP port for a datagram lookup, else a TCP port. */
export function objectionTo({ registry }: CmParts, id: Id, peer: Peer): Objection | undefined {
  const own = partyOf(id.session.endpoint, id.local.ip);
  const protocol = id.datagram ? 'UDP' : 'TCP';
  return id.side === 'active'
    ? registry.policy.objection(own, peer, { protocol, port: peer.port })
    : registry.policy.objection(peer, own, { protocol, port: id.local.port });
}

function refusalOf(parts: CmParts, id: Id, peer: Peer): Refusal | undefined {
  if (isOutside(peer)) return objectionOutside(parts.registry.tenant(id.session.endpoint.tenant)?.settings, id, peer);
  const objection = objectionTo(parts, id, peer);
  return cuts(objection) ? new Refusal('EHOSTUNREACH', objection.reason, objection.message) : undefined;
}

/** Tells the operator, if so. The listener's router has the last word, so policies that are unread here forbid nothing. */
export function isForbidden(parts: CmParts, id: Id, call: string): boolean {
  const refusal = id.peer && refusalOf(parts, id, id.peer);
  if (refusal) parts.noteFailure(id.session.endpoint, call, refusal);
  return refusal !== undefined;
}

/** The QP goes too: its program may ignore the event, and another port may still be admitted between the two. */
export function severForbidden(parts: CmParts, connections: Connections): void {
  connections.sever((id, peer) => {
    if (!isForbidden(parts, id, 'cmConnection')) return false;
    if (id.qpNum && !id.datagram) parts.cutQp(id.session.endpoint.id, id.qpNum, peer.endpointId);
    return true;
  });
}
