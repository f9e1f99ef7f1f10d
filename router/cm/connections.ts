import type { Peers } from '../cluster/peers.js';
import { eventOf } from './events.js';
import { type ConnectionRequest, cmNotice, type Notice, otherSide, type Side, type Witnessed } from './messages.js';
import type { Details, Id, Peer } from './model.js';
import { type Gateway, isOutside } from './outside.js';
import { Ports } from './ports.js';
import { hasPeer, type Input, type State, step, TIMERS } from './states.js';

/** Long enough for a program to drain its QP's completions first, as the kernel's is. */
const TIMEWAIT_MS = 2000;
/** With this many handshakes under way, messages wait a moment and share a write, which costs more than they do. */
const BUSY_HANDSHAKES = 32;
const GATHER_MS = 4;

/** Runs the state machine: every change to an id's state goes through `feed`. */
export class Connections {
  readonly ports = new Ports<Id>();
  /** The ids that have a peer, by side and connection. */
  readonly #live = new Map<string, Id>();
  readonly #handshakes = new Set<Id>();
  readonly #gathered: [host: string, notice: Notice][] = [];

  constructor(
    private readonly peers: Pick<Peers, 'self' | 'notify'>,
    private readonly receiveOwn: (notice: Notice) => void,
    private readonly handshakeMs: number,
    private readonly gateway: Gateway | undefined,
    private readonly witness: ((message: Witnessed) => void) | undefined,
  ) {}

  find(side: Side, connection: string): Id | undefined {
    return this.#live.get(`${side}/${connection}`);
  }

  /** Returns false, and does nothing, if the input has no meaning in the id's state. */
  feed(id: Id, input: Input, details: Details = {}): boolean {
    const taken = step(id.state, input);
    if (!taken) return false;
    if (taken.next !== id.state) this.enter(id, taken.next);
    if (taken.send && id.peer && id.connection) {
      const reason = details.reason ?? taken.reason;
      id.sent = {
        connection: id.connection,
        to: otherSide(id.side),
        message: taken.send,
        ...(reason !== undefined && { reason }),
        ...(details.parameters && { parameters: details.parameters }),
        ...(taken.send === 'request' && { request: requestOf(id, id.peer) }),
      };
      this.#send(id, id.peer, id.sent);
    }
    if (taken.event) id.session.report(eventOf(id, taken.event, details));
    return true;
  }

  /** Also starts an incoming id off. */
  enter(id: Id, state: State): void {
    id.state = state;
    id.session.changed?.(id);
    clearTimeout(id.timer);
    const timer = TIMERS[state];
    const delayMs = timer === 'timewait' ? TIMEWAIT_MS : this.handshakeMs;
    id.timer = timer && setTimeout(() => this.feed(id, 'timeout'), delayMs).unref();
    const key = `${id.side}/${id.connection}`;
    if (hasPeer(state)) this.#live.set(key, id);
    else this.#live.delete(key);
    if (hasPeer(state) && state !== 'established' && state !== 'hungUp') this.#handshakes.add(id);
    else this.#handshakes.delete(id);
    if (state === 'destroyed') this.#free(id);
  }

  /** Ends every connection and attempt that `cut` picks. */
  sever(cut: (id: Id, peer: Peer) => boolean): void {
    for (const id of [...this.#live.values()]) {
      if (id.peer && cut(id, id.peer)) this.feed(id, 'sever');
    }
  }

  /** After a restart of either router: repeats what may have been lost, and finds the peers that have gone meanwhile. */
  catchUp(isConcerned: (peer: Peer) => boolean): void {
    for (const id of this.#live.values()) {
      const { peer, sent, connection, side } = id;
      if (!peer || !connection || !isConcerned(peer)) continue;
      if (sent) this.#send(id, peer, sent);
      this.#send(id, peer, { connection, to: otherSide(side), message: 'check' });
    }
  }

  leaveBacklog(id: Id): void {
    const backlog = id.origin?.listener.backlog;
    id.origin = undefined;
    id.session.changed?.(id);
    backlog?.remove(id);
  }

  #send(id: Id, peer: Peer, notice: Notice): void {
    const { host } = peer;
    this.witness?.({ notice, endpointId: id.session.endpoint.id, fromIp: id.local.ip, toIp: peer.ip, psn: id.psn });
    if (isOutside(peer)) {
      queueMicrotask(() => this.gateway?.take(id, notice));
    } else if (host === this.peers.self) {
      queueMicrotask(() => this.receiveOwn(notice));
    } else if (this.#gathered.length === 0 && this.#handshakes.size < BUSY_HANDSHAKES) {
      this.peers.notify(host, cmNotice, notice);
    } else if (this.#gathered.push([host, notice]) === 1) {
      setTimeout(() => {
        for (const [to, gathered] of this.#gathered.splice(0)) this.peers.notify(to, cmNotice, gathered);
      }, GATHER_MS).unref();
    }
  }

  #free(id: Id): void {
    id.session.ids.delete(id.handle);
    id.releaseQuota();
    if (id.binding) this.ports.release(id.binding);
    this.leaveBacklog(id);
    for (const unseen of id.backlog?.drain() ?? []) this.feed(unseen, 'destroy');
  }
}

function requestOf({ session: { endpoint }, local, binding, datagram, psn }: Id, peer: Peer): ConnectionRequest {
  return {
    source: { endpointId: endpoint.id, ip: local.ip, port: local.port },
    sourceTenant: endpoint.tenant,
    target: { endpointId: peer.endpointId, ip: peer.ip, port: peer.port },
    portSpace: binding?.portSpace ?? 0,
    datagram,
    psn,
  };
}
