/** Builds the records that a program sees as `struct rdma_cm_event`. */
import { constants } from 'node:os';
import { gidOf, gidTableOf } from '../../src/common/addresses.js';
import { CmEventType, type WireRoute } from '../protocol/commands/cm.js';
import { parametersToWire, privateDataLimit } from './messages.js';
import type { CmEvent, Details, Id } from './model.js';
import { isWildcard, staysInEndpoint } from './ports.js';
import { RejectReason } from './states.js';

/** The statuses of a refused datagram lookup (SIDR), which ends in UNREACHABLE rather than REJECTED. */
const LOOKUP_UNSUPPORTED = 1;
const LOOKUP_REJECTED = 2;

const NO_GID = Buffer.alloc(16);
const NO_ADDRESS = { ip: NO_GID, port: 0 };
export const NO_ROUTE: WireRoute = {
  local: NO_ADDRESS,
  remote: NO_ADDRESS,
  localGid: NO_GID,
  remoteGid: NO_GID,
  gidIndex: 0,
};

const MOST_KEPT_GIDS = 1024;
const gids = new Map<string, Buffer>();

/** Connections come in bursts between the same few addresses. */
function bytesOf(ip: string): Buffer {
  const kept = gids.get(ip);
  if (kept) return kept;
  if (gids.size === MOST_KEPT_GIDS) gids.clear();
  const gid = Buffer.from(gidOf(ip).buffer);
  gids.set(ip, gid);
  return gid;
}

export function routeOf({ session, local, peer }: Id): WireRoute {
  const table = gidTableOf(session.endpoint);
  const carrierOf = (ip: string): string =>
    staysInEndpoint(ip, table) && !table.includes(ip) ? (table[0] as string) : ip;
  // That gives no device: libfabric would take it for the device's address, and publish it.
  const isBoundInside = !peer && carrierOf(local.ip) !== local.ip;
  return {
    local: { ip: bytesOf(local.ip), port: local.port },
    remote: peer ? { ip: bytesOf(peer.ip), port: peer.port } : NO_ADDRESS,
    localGid: isWildcard(local.ip) || isBoundInside ? NO_GID : bytesOf(carrierOf(local.ip)),
    remoteGid: peer ? bytesOf(carrierOf(peer.ip)) : NO_GID,
    gidIndex: Math.max(0, table.indexOf(carrierOf(local.ip))),
  };
}

export function eventOf(id: Id, name: keyof typeof CmEventType, { parameters, reason, error }: Details): CmEvent {
  let type: number = CmEventType[name];
  let status = 0;
  let dataBytes = 0;
  if (name === 'connectRequest') {
    dataBytes = privateDataLimit('request', id.datagram);
  } else if (name === 'connectResponse' || (name === 'established' && id.datagram)) {
    dataBytes = privateDataLimit('response', id.datagram);
  } else if (name === 'addrError' || name === 'unreachable') {
    status = -(error ?? constants.errno.ETIMEDOUT);
  } else if (name === 'rejected') {
    dataBytes = privateDataLimit('refusal', id.datagram);
    status = reason || RejectReason.consumer;
    if (id.datagram && id.side === 'active') {
      type = CmEventType.unreachable;
      status = reason === RejectReason.noListener ? LOOKUP_UNSUPPORTED : LOOKUP_REJECTED;
    }
  }
  return {
    id: id.handle,
    listener: name === 'connectRequest' ? (id.origin?.listener.handle ?? 0) : 0,
    type,
    status,
    psn: id.psn,
    route: name === 'addrResolved' || name === 'connectRequest' ? routeOf(id) : NO_ROUTE,
    parameters: parametersToWire(parameters, dataBytes),
  };
}
