/** Messages from the other end of a connection. A request is the only one that creates an id. */
import { canonicalIp } from '../../src/common/addresses.js';
import { CM_INCOMING_ID_BIT } from '../protocol/commands/cm.js';
import { Refusal } from '../protocol/refusal.js';
import { partyOf } from '../registry/policy.js';
import type { Endpoint } from '../registry/registry.js';
import type { Connections } from './connections.js';
import { type ConnectionRequest, cmNotice, type Notice } from './messages.js';
import type { Id, Peer } from './model.js';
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
    } else if (id?.peer?.host === from && (message !== 'answer' || id.datagram)) {
      this.connections.feed(id, `peer:${message}`, { parameters, reason });
    }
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

  #open({ connection, parameters }: Notice, request: ConnectionRequest, from: string): void {
    const { source, target, datagram } = request;
    const turnAway = (answer: Pick<Notice, 'message' | 'reason'>): void =>
      this.parts.peers.notify(from, cmNotice, { connection, to: 'active', ...answer });
    const sourceIp = canonicalIp(source.ip);
    const endpoint = this.parts.registry.endpoint(target.endpointId);
    const toItself = from === this.parts.peers.self && source.endpointId === target.endpointId;
    if (
      !endpoint ||
      !(staysInEndpoint(target.ip, endpoint.addresses) ? toItself : endpoint.addresses.includes(target.ip))
    ) {
      turnAway({ message: 'unreachable' });
      return;
    }
    const listener = this.connections.ports
      .owners(endpoint.id, request.portSpace, target.ip, target.port)
      .find((owner) => owner.state === 'listening' && owner.datagram === datagram);
    const backlog = listener?.backlog;
    const releaseQuota = backlog && !backlog.overflows && this.#charge(endpoint);
    const mistake = toItself && !listener && this.parts.registry.resolver.mistakenFor(endpoint, target.ip);
    if (mistake)
      this.parts.noteFailure(endpoint, 'cmConnect', new Refusal('EHOSTUNREACH', mistake.reason, mistake.message));
    if (!listener || !backlog || !releaseQuota) {
      turnAway({ message: 'refusal', reason: listener ? RejectReason.noResources : RejectReason.noListener });
      return;
    }
    const peer: Peer = { ...source, ip: sourceIp, host: from, tenant: request.sourceTenant };
    const id: Id = {
      session: listener.session,
      side: 'passive',
      datagram,
      releaseQuota,
      handle: 0,
      state: 'held',
      local: { ip: canonicalIp(target.ip), port: target.port },
      peer,
      connection,
      psn: request.psn,
      origin: { listener, parameters },
    };
    this.connections.enter(id, 'held');
    backlog.add(id);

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
