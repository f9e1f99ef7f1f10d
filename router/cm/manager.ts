import { randomBytes, randomInt } from 'node:crypto';
import { ipOfGid, isIpv6, isLoopback } from '../../src/common/addresses.js';
import {
  CM_INCOMING_ID_BIT,
  type WireAddress,
  type WireBinding,
  type WireParameters,
  type WireRoute,
} from '../protocol/commands/cm.js';
import { Refusal } from '../protocol/refusal.js';
import { Backlog } from './backlog.js';
import { Connections } from './connections.js';
import { routeOf } from './events.js';
import { Incoming } from './incoming.js';
import { cmNotice, type Parameters, parametersFromWire, privateDataLimit } from './messages.js';
import type { Details, Id, Session } from './model.js';
import type { CmParts } from './parts.js';
import { isForbidden, severForbidden } from './permission.js';
import { type Binding, isLinkLocal, isWildcard } from './ports.js';
import { resolveAddress } from './resolution.js';
import type { SavedId } from './saved.js';
import { type Call, RejectReason, step } from './states.js';

const PSN_COUNT = 2 ** 24;

/** The calls of rdma_cm. Each checks all that it can before it changes anything, and throws a `Refusal`. */
export class ConnectionManager {
  readonly #connections: Connections;
  readonly #incoming: Incoming;
  readonly #runName = randomBytes(9).toString('base64url');
  #lastConnection = 0;

  constructor(private readonly parts: CmParts) {
    this.#connections = new Connections(
      parts.peers,
      (notice) => this.#incoming.receive(notice, parts.peers.self),
      parts.handshakeMs,
      parts.gateway,
      parts.witness,
    );
    this.#incoming = new Incoming(parts, this.#connections);
    parts.gateway?.serve({
      feed: (id, input, details) => void this.#connections.feed(id, input, details),
      request: (...request) => this.#incoming.openFromOutside(this.#nameConnection(), ...request),
    });
    parts.peers.handle(cmNotice, (notice, from) => this.#incoming.receive(notice, from));
    parts.peers.onHostLost((host, hasRestarted) => {
      if (hasRestarted) this.#connections.catchUp((peer) => peer.host === host);
      else this.#connections.sever((_, peer) => peer.host === host);
    });
  }

  /** Brings back an id of the last run. */
  restore(session: Session, { backlogSize, listener: handle, ...saved }: SavedId, releaseQuota: () => void): void {
    const id: Id = { ...saved, session, releaseQuota };
    const listener = handle === undefined ? undefined : session.ids.get(handle);
    session.ids.set(id.handle, id);
    if (id.binding) this.#connections.ports.add(id.binding, id);
    if (backlogSize !== undefined) this.#setBacklog(id, backlogSize);
    if (listener) id.origin = { listener, parameters: undefined };
    listener?.backlog?.restore(id);
    this.#connections.enter(id, id.state);
    if (id.state === 'resolving') this.#connections.feed(id, 'notFound');
  }

  /** Once all are back. */
  catchUp(isInCluster: (host: string) => boolean): void {
    this.#connections.sever((_, { host }) => !isInCluster(host));
    this.enforcePolicy();
    this.#connections.catchUp(() => true);
  }

  /** Ends the connections that are no longer allowed. */
  enforcePolicy(): void {
    severForbidden(this.parts, this.#connections);
  }

  bind(session: Session, handle: number, wanted: WireBinding): WireRoute {
    return routeOf(this.#bind(session, handle, wanted));
  }

  /** Binds the id first, if `binding` is given. Gives the route if it is known at once; otherwise an event follows. */
  resolve(
    session: Session,
    handle: number,
    remote: WireAddress,
    timeoutMs: number,
    binding?: WireBinding,
    routedSource?: WireAddress,
  ): WireRoute | undefined {
    const ip = ipOfGid(remote.ip);
    const localIp = binding ? ipOfGid(binding.local.ip) : this.#idOf(session, handle).local.ip;
    if (isIpv6(localIp) !== isIpv6(ip) && localIp !== '::') {
      throw new Refusal('EINVAL', 'mixed_families', `an id bound to ${localIp} cannot reach ${ip}; use one IP version`);
    }
    if (binding) this.#bind(session, handle, binding);
    const id = this.#ready(session, handle, 'resolve');
    this.#connections.feed(id, 'resolve');
    const destination = { ip, port: remote.port, routedSource: routedSource && ipOfGid(routedSource.ip) };
    resolveAddress(this.parts, this.#connections, id, destination, timeoutMs);
    return id.state === 'resolved' ? routeOf(id) : undefined;
  }

  setOptions(session: Session, handle: number, options: Pick<Binding, 'reuseAddress' | 'familyOnly'>): void {
    const id = this.#idOf(session, handle);
    const { binding, state } = id;
    if (state === 'listening')
      throw new Refusal('EINVAL', 'bad_cm_state', 'set the options of an id before it listens');
    if (binding) Object.assign(binding, options);
    session.changed?.(id);
  }

  listen(session: Session, handle: number, backlog: number): void {
    const id = this.#ready(session, handle, 'listen');
    if (id.binding) this.#connections.ports.makeExclusive(id.binding);
    this.#connections.feed(id, 'listen');
    this.#setBacklog(id, backlog);
  }

  take(session: Session, listener: number, last: number): void {
    for (const id of this.#idOf(session, listener).backlog?.announced ?? []) {
      // Incoming handles rise, and wrap.
      if (((last - id.handle) & (CM_INCOMING_ID_BIT - 1)) >= CM_INCOMING_ID_BIT / 2) return;
      this.#connections.leaveBacklog(id);
    }
  }

  connect(session: Session, handle: number, offered: WireParameters): void {
    const id = this.#ready(session, handle, 'connect');
    const parameters = checked(id, 'request', offered);
    id.connection = this.#nameConnection();
    id.psn = randomInt(PSN_COUNT);
    id.qpNum = parameters.qpNum;
    this.#connections.feed(id, isForbidden(this.parts, id, 'cmConnect') ? 'forbid' : 'connect', { parameters });
  }

  accept(session: Session, handle: number, offered: WireParameters): void {
    const id = this.#idOf(session, handle);
    const parameters = checked(id, 'response', offered);
    id.qpNum = parameters.qpNum;
    this.#call(session, handle, id.datagram ? 'acceptLookup' : 'accept', { parameters });
    this.#connections.leaveBacklog(id);
  }

  reject(session: Session, handle: number, offered: WireParameters, unsupportedOption: boolean): void {
    const parameters = checked(this.#idOf(session, handle), 'refusal', offered);
    const reason = unsupportedOption ? RejectReason.unsupportedOption : RejectReason.consumer;
    this.#call(session, handle, 'reject', { parameters, reason });
  }

  establish(session: Session, handle: number): void {
    this.#call(session, handle, 'establish');
  }

  /** Returns whether the id has had its DISCONNECTED event, or is sure to get it. */
  disconnect(session: Session, handle: number): boolean {
    const { state } = this.#call(session, handle, 'disconnect');
    return state === 'disconnecting' || state === 'timewait' || state === 'disconnected';
  }

  destroy(session: Session, handle: number): void {
    this.#connections.feed(this.#idOf(session, handle), 'destroy');
  }

  /** The process is going. Its ids last until its final commands are served, but a successor can have its ports. */
  releasePorts(session: Session): void {
    for (const { binding } of session.ids.values()) if (binding) this.#connections.ports.release(binding);
  }

  /** The process has gone. Listeners come first in the map, so their held requests are not announced meanwhile. */
  closeSession(session: Session): void {
    for (const id of session.ids.values()) this.#connections.feed(id, 'destroy');
  }

  #nameConnection(): string {
    return `${this.#runName}.${++this.#lastConnection}`;
  }

  #bind(session: Session, handle: number, wanted: WireBinding): Id {
    const { endpoint } = session;
    const ip = ipOfGid(wanted.local.ip);
    if (session.ids.has(handle)) throw new Refusal('EINVAL', 'bad_cm_state', `rdma_cm id ${handle} is already bound`);
    const isLocalOnly = isLoopback(ip) || (wanted.inNamespace && isLinkLocal(ip));
    if (!isWildcard(ip) && !isLocalOnly && !endpoint.addresses.includes(ip)) {
      const message = `${ip} is not an address of this endpoint, which has ${endpoint.addresses.join(', ')}`;
      throw new Refusal('EADDRNOTAVAIL', 'foreign_address', message);
    }
    const { portSpace, familyOnly, reuseAddress, datagram } = wanted;
    const binding = { endpointId: endpoint.id, portSpace, ip, port: wanted.local.port, familyOnly, reuseAddress };
    const releaseQuota = this.parts.chargeId(endpoint.tenant);
    const id: Id = {
      session,
      side: 'active',
      datagram,
      releaseQuota,
      handle,
      state: 'bound',
      local: binding,
      binding,
      psn: 0,
    };
    try {
      this.#connections.ports.bind(binding, id, wanted);
    } catch (error) {
      releaseQuota();
      throw error;
    }
    session.ids.set(handle, id);
    session.changed?.(id);
    return id;
  }

  #setBacklog(id: Id, size: number): void {
    id.backlog = new Backlog<Id>((request) => this.#incoming.announce(request));
    id.backlog.resize(size);
  }

  #idOf(session: Session, handle: number): Id {
    const id = session.ids.get(handle);
    if (id) return id;
    throw new Refusal('EINVAL', 'bad_handle', `rdma_cm id ${handle} is unbound, destroyed or another process's`);
  }

  #ready(session: Session, handle: number, call: Call): Id {
    const id = this.#idOf(session, handle);
    if (step(id.state, call)) return id;
    // A finished id has an event on its way that says why.
    const quiet = id.state === 'finished';
    throw new Refusal('EINVAL', 'bad_cm_state', `an rdma_cm id that is ${id.state} cannot ${call}`, { quiet });
  }

  #call(session: Session, handle: number, call: Call, details?: Details): Id {
    const id = this.#ready(session, handle, call);
    this.#connections.feed(id, call, details);
    return id;
  }
}

function checked(id: Id, message: 'request' | 'response' | 'refusal', offered: WireParameters): Parameters {
  const limit = privateDataLimit(message, id.datagram);
  if (offered.privateDataBytes <= limit) return parametersFromWire(offered);
  const text = `${offered.privateDataBytes} bytes of private data do not fit: a ${message} carries ${limit}`;
  throw new Refusal('EINVAL', 'private_data_too_long', text);
}
