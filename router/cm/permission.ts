/** An rdma_cm connection, as policy sees it. */
import { Refusal } from '../protocol/refusal.js';
import { cuts, type Objection, partyOf } from '../registry/policy.js';
import type { Connections } from './connections.js';
import type { Id, Peer } from './model.js';
import type { CmParts } from './parts.js';

/** Its port is the listener's: a UDP port for a datagram lookup, else a TCP port. */
export function objectionTo({ registry }: CmParts, id: Id, peer: Peer): Objection | undefined {
  const own = partyOf(id.session.endpoint, id.local.ip);
  const protocol = id.datagram ? 'UDP' : 'TCP';
  return id.side === 'active'
    ? registry.policy.objection(own, peer, { protocol, port: peer.port })
    : registry.policy.objection(peer, own, { protocol, port: id.local.port });
}

/** Tells the operator, if so. The listener's router has the last word, so policies that are unread here forbid nothing. */
export function isForbidden(parts: CmParts, id: Id, call: string): boolean {
  const objection = id.peer && objectionTo(parts, id, id.peer);
  if (!cuts(objection)) return false;
  parts.noteFailure(id.session.endpoint, call, new Refusal('EHOSTUNREACH', objection.reason, objection.message));
  return true;
}

/** The QP goes too: its program may ignore the event, and another port may still be admitted between the two. */
export function severForbidden(parts: CmParts, connections: Connections): void {
  connections.sever((id, peer) => {
    if (!isForbidden(parts, id, 'cmConnection')) return false;
    if (id.qpNum && !id.datagram) parts.cutQp(id.session.endpoint.id, id.qpNum, peer.endpointId);
    return true;
  });
}
