/** Messages from the other end of a connection. A request is the only one that creates an id. */
import { canonicalIp, isIpv6 } from '../../src/common/addresses.js';
import { CM_INCOMING_ID_BIT, PortSpace } from '../protocol/commands/cm.js';
import { Refusal } from '../protocol/refusal.js';
import { partyOf } from '../registry/policy.js';
import type { Endpoint } from '../registry/registry.js';
import type { Connections } from './connections.js';
import {
  type ConnectionRequest,
  cmNotice,
  type Notice,
  otherSide,
  type Parameters,
  type Witnessed,
} from './messages.js';
import type { Address, Id, Peer } from './model.js';
import { outsidePeer } from './outside.js';
import type { CmParts } from './parts.js';
import { objectionTo } from './permission.js';
import { staysInEndpoint } from './ports.js';
import { RejectReason } from './states.js';

export class Incoming {
  constructor(
    private readonly parts: CmParts,
    private readonly connections: Connections,
  ) {}

  receive(notice: Notice, from: string): void {
    const { message, parameters, reason } = notice;
    const id = this.connections.find(notice.to, notice.connection);
    if (message === 'request') {
      if (!id && notice.request && notice.to === 'passive') this.#open(notice, notice.request, from);
    } else if (message === 'check') {
      const gone: Notice = { connection: notice.connection, to: otherSide(notice.to), message: 'unreachable' };
      if (id?.peer?.host !== from) this.parts.peers.notify(from, cmNotice, gone);
    } else if (id?.peer?.host === from && (message !== 'answer' || id.datagram)) {
      const { peer, local, psn, session } = id;
      this.#witness({ notice, endpointId: session.endpoint.id, fromIp: peer.ip, toIp: local.ip, psn }, peer.endpointId);
      this.connections.feed(id, `peer:${message}`, { parameters, reason });
    }
  }

  /** For a client outside Verbway that a rule admits. Of the tenant's endpoints here, the first that listens gets it. */
  openFromOutside(
    connection: string,
    tenant: string,
    port: number,
    from: Address,
    parameters: Parameters,
  ): Id | undefined {
    const { registry } = this.parts;
    // To the tenant, that address means an endpoint.
    if (registry.resolver.candidates(tenant, from.ip).length > 0) return undefined;
    for (const endpoint of registry.endpoints(tenant)) {
      if (endpoint.dataPath !== 'nic') continue;
      for (const ip of endpoint.addresses.filter((address) => isIpv6(address) === isIpv6(from.ip))) {
        const listener = this.#listenerAt(endpoint, PortSpace.tcp, { ip, port }, false);
        const id =
          listener &&
          this.#hold(listener, { local: { ip, port }, peer: outsidePeer(from), connection, psn: 0 }, parameters);
        if (!id) continue;
        listener.backlog?.approve(id);
        return id;
      }
    }
    return undefined;
  }

  /** Tells the listener's program of a request, under a handle that it can then use. */
  announce(id: Id): void {
    const { session } = id;
    do {
      session.lastIncomingHandle = (session.lastIncomingHandle + 1) % CM_INCOMING_ID_BIT;
      id.handle = CM_INCOMING_ID_BIT + session.lastIncomingHandle;
    } while (session.ids.has(id.handle));
    session.ids.set(id.handle, id);
    this.connections.feed(id, 'admit', { parameters: id.origin?.parameters });
  }

  /** What an endpoint sends to itself has been seen once already. */
  #witness(message: Witnessed, senderId: string): void {
    if (senderId !== message.endpointId) this.parts.witness?.(message);
  }

  #open(notice: Notice, request: ConnectionRequest, from: string): void {
    const { connection, parameters } = notice;
    const { source, target, datagram, psn } = request;
    const [sourceIp, targetIp, { endpointId }] = [canonicalIp(source.ip), canonicalIp(target.ip), target];
    const turnAway = (why: Pick<Notice, 'message' | 'reason'>): void => {
      const answer: Notice = { connection, to: 'active', ...why };
      this.#witness({ notice: answer, endpointId, fromIp: targetIp, toIp: sourceIp, psn }, source.endpointId);
      this.parts.peers.notify(from, cmNotice, answer);
    };
    this.#witness({ notice, endpointId, fromIp: sourceIp, toIp: targetIp, psn }, source.endpointId);
    const endpoint = this.parts.registry.endpoint(target.endpointId);
    const toItself = from === this.parts.peers.self && source.endpointId === target.endpointId;
    if (
      !endpoint ||
      !(staysInEndpoint(target.ip, endpoint.addresses) ? toItself : endpoint.addresses.includes(target.ip))
    ) {
      turnAway({ message: 'unreachable' });
      return;
    }
    const listener = this.#listenerAt(endpoint, request.portSpace, target, datagram);
    const peer: Peer = { ...source, ip: sourceIp, host: from, tenant: request.sourceTenant };
    const local = { ip: targetIp, port: target.port };
    const id = listener && this.#hold(listener, { local, peer, connection, psn }, parameters);
    const backlog = listener?.backlog;
    if (!id || !backlog) {
      // The kernel listens by port, and then turns away what is for another address.
      const isPortServed = endpoint.addresses
        .concat('0.0.0.0', '::')
        .some((ip) => this.#listenerAt(endpoint, request.portSpace, { ip, port: target.port }, datagram));
      const unheard = isPortServed ? RejectReason.consumer : RejectReason.noListener;
      turnAway({ message: 'refusal', reason: listener ? RejectReason.noResources : unheard });
      return;
    }

    // The caller's router has checked the same, but perhaps against older tenants, addresses and policies.
    const isGenuine = (): boolean =>
      toItself || this.parts.registry.resolver.resolvesTo(endpoint.tenant, sourceIp, source.endpointId, peer);
    const isAllowed = (): boolean => isGenuine() && !objectionTo(this.parts, id, peer);
    const catchUp = async (): Promise<void> => {
      if (!isGenuine()) await this.parts.refresh({ isOver: isGenuine });
      await this.parts.registry.policy.read(peer, partyOf(endpoint, id.local.ip));
    };
    const decide = (): void => {
      if (isAllowed()) backlog.approve(id);
      else this.connections.feed(id, 'sever');
    };
    if (isAllowed()) backlog.approve(id);
    else void catchUp().then(decide, decide);
  }

  #listenerAt({ id }: Endpoint, portSpace: number, { ip, port }: Address, datagram: boolean): Id | undefined {
    const owners = this.connections.ports.owners(id, portSpace, ip, port);
    return owners.find((owner) => owner.state === 'listening' && owner.datagram === datagram);
  }

  /** Undefined if the backlog or the quota has no room. */
  #hold(
    listener: Id,
    ends: Required<Pick<Id, 'local' | 'peer' | 'connection' | 'psn'>>,
    parameters: Parameters | undefined,
  ): Id | undefined {
    const { session, backlog, datagram } = listener;
    const releaseQuota = backlog && !backlog.overflows && this.#charge(session.endpoint);
    if (!releaseQuota) return undefined;
    const id: Id = {
      session,
      side: 'passive',
      datagram,
      releaseQuota,
      handle: 0,
      state: 'held',
      ...ends,
      origin: { listener, parameters },
    };
    this.connections.enter(id, 'held');
    backlog.add(id);
    return id;
  }

  #charge(endpoint: Endpoint): (() => void) | undefined {
    try {
      return this.parts.chargeId(endpoint.tenant);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.parts.noteFailure(endpoint, 'cmListen', error);
      return undefined;
    }
  }
}
