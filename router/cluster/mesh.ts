import type { Logger } from 'pino';
import { quote } from '../../src/common/errors.js';
import type { HostRecord, Store } from '../store/store.js';
import type { Certificates } from './certificates.js';
import { Outbox } from './outbox.js';
import type { Inbox } from './peer-server.js';
import { type Envelope, PeerError, type Peers } from './peers.js';
import type { Opening } from './protocol.js';

export interface MeshParts {
  self: HostRecord;
  peers: Peers;
  store: Pick<Store, 'hosts' | 'watch' | 'refresh'>;
  certificates: Certificates;
  log: Logger;
}

/** Which routers there are, when one counts as lost, and the sessions with them. Connections are made on demand. */
export class Mesh {
  readonly #parts: MeshParts;
  /** The store's hosts, and those without a lease that still answer: a store outage must not end connections. */
  readonly #members = new Map<string, HostRecord>();
  readonly #outboxes = new Map<string, Outbox>();
  readonly #inboxes = new Map<string, Inbox & Pick<Opening, 'session' | 'startedAt'>>();
  readonly #stopWatching: () => void;

  constructor(parts: MeshParts) {
    this.#parts = parts;
    for (const id of parts.store.hosts().keys()) this.#review(id);
    this.#stopWatching = parts.store.watch((event) => event.kind === 'host' && this.#review(event.id));
    parts.peers.useTransport({
      send: (host, envelope) => this.#outbox(host).send(envelope),
      failure: (host) => this.#outboxes.get(host)?.failure,
    });
  }

  member(id: string): HostRecord | undefined {
    return this.#members.get(id);
  }

  async admit({ host, startedAt, receiverStartedAt, session }: Opening, firstSequence: number): Promise<Inbox> {
    const { self, store, peers } = this.#parts;
    if (receiverStartedAt !== self.startedAt) throw new Error(`router ${self.id} has restarted`);
    if (this.#members.get(host)?.startedAt !== startedAt) await store.refresh();
    if (this.#members.get(host)?.startedAt !== startedAt) {
      throw new Error(`router ${quote(host)} is not in the store of router ${self.id}`);
    }
    // Connecting back is what tells us later whether it is still there.
    this.#outbox(host);
    const known = this.#inboxes.get(host);
    if (known?.session === session) return known;
    // It has given us up and dropped what it shared with us, so we must do the same.
    if (known?.startedAt === startedAt) peers.hostLost(host);
    const deliver = (envelope: Envelope): boolean => {
      const current = this.#inboxes.get(host) === inbox && this.#members.get(host)?.startedAt === startedAt;
      if (current) peers.receive(host, envelope);
      return current;
    };
    const inbox = { session, startedAt, nextSequence: firstSequence, deliver };
    this.#inboxes.set(host, inbox);
    return inbox;
  }

  close(): void {
    this.#stopWatching();
    this.#parts.peers.useTransport(undefined);
    this.#members.clear();
    for (const outbox of this.#outboxes.values()) outbox.close();
  }

  #outbox(id: string): Outbox {
    let outbox = this.#outboxes.get(id);
    if (outbox) return outbox;
    const target = this.#members.get(id);
    if (!target) throw new PeerError('unreachable', `router ${id} is not in the cluster`);
    if (!target.address || !target.peerPort) throw new PeerError('unreachable', `router ${id} has no --advertise`);
    outbox = new Outbox(target, { ...this.#parts, onDisconnected: () => this.#review(id) });
    this.#outboxes.set(id, outbox);
    return outbox;
  }

  #review(id: string): void {
    const { self, store, peers, log } = this.#parts;
    if (id === self.id) return;
    const known = this.#members.get(id);
    const stored = store.hosts().get(id);
    const outbox = this.#outboxes.get(id);
    const answers = outbox !== undefined && outbox.failure === undefined;
    const lost = known !== undefined && (stored ? stored.startedAt !== known.startedAt : !answers);
    if (lost) {
      outbox?.close();
      this.#outboxes.delete(id);
      this.#members.delete(id);
    }
    if (stored) this.#members.set(id, stored);
    if (!lost) return;
    log.info({ host: id }, stored ? 'the router has restarted' : 'the router has left the cluster');
    peers.hostLost(id);
  }
}
