import type { X509Certificate } from 'node:crypto';
import type { Logger } from 'pino';
import { quote } from '../../src/common/errors.js';
import { routerNamedIn } from '../../src/common/router-names.js';
import type { HostRecord, Store } from '../store/store.js';
import type { Identity } from './identity.js';
import { Outbox } from './outbox.js';
import type { Gate, Inbox } from './peer-server.js';
import { type Envelope, PeerError, type Peers } from './peers.js';
import type { Opening } from './protocol.js';

/** Of one run of a router, which renews its certificate now and then. */
const MAX_CERTIFICATES = 1024;
/** After another router has restarted, the time that it has to restore its endpoints and take links again. */
const SETTLING_MS = 30_000;

export interface MeshParts {
  self: HostRecord;
  peers: Peers;
  store: Pick<Store, 'hosts' | 'watch' | 'refresh'>;
  identity: Identity;
  isRefused(host: string): boolean;
  log: Logger;
}

/** Which routers there are, when one counts as lost, and the sessions with them. Connections are made on demand. */
export class Mesh implements Gate {
  readonly #parts: MeshParts;
  /** The store's hosts, and those without a lease that still answer: a store outage must not end connections. */
  readonly #members = new Map<string, HostRecord>();
  readonly #outboxes = new Map<string, Outbox>();
  readonly #inboxes = new Map<string, Inbox & Pick<Opening, 'session' | 'startedAt'>>();
  /** What each member has been believed on. If one is withdrawn, so is all that was agreed with that member. */
  readonly #shown = new Map<string, Map<string, X509Certificate>>();
  readonly #restartedAtMs = new Map<string, number>();
  readonly #stopWatching: () => void;

  constructor(parts: MeshParts) {
    this.#parts = parts;
    for (const id of parts.store.hosts().keys()) this.#review(id);
    this.#stopWatching = parts.store.watch((event) => event.kind === 'host' && this.#review(event.id));
    parts.identity.onChange(() => this.reviewTrust());
    parts.peers.useTransport({
      send: (host, envelope) => this.#outbox(host).send(envelope),
      failure: (host) => this.#outboxes.get(host)?.failure,
    });
  }

  member(id: string): HostRecord | undefined {
    return this.#members.get(id);
  }

  /** Whether its silence is to count as a pause. That ends with its lease. */
  isRestarting(id: string): boolean {
    const member = this.#members.get(id);
    const isSettling = performance.now() - (this.#restartedAtMs.get(id) ?? -SETTLING_MS) < SETTLING_MS;
    return member !== undefined && (member.restarting || this.#outboxes.get(id)?.wasRefused || isSettling);
  }

  /** The router that holds the certificate. */
  identify(certificate: X509Certificate): string {
    const host = routerNamedIn(certificate);
    if (host === undefined) throw new Error('its certificate names no router: see "verbway cluster issue"');
    if (this.#parts.isRefused(host)) throw new Error(`router ${quote(host)} is one of the refused hosts`);
    const objection = this.#parts.identity.objection(certificate, this.#members.get(host));
    if (objection) throw new Error(`the certificate of router ${quote(host)} ${objection}`);
    return host;
  }

  /** After a change in which certificates or hosts are to be believed. */
  reviewTrust(): void {
    for (const id of new Set([...this.#members.keys(), ...this.#parts.store.hosts().keys()])) this.#review(id);
  }

  async admit(certificate: X509Certificate, opening: Opening, firstSequence: number): Promise<Inbox> {
    const { host, startedAt, receiverStartedAt, session } = opening;
    const { self, store, peers } = this.#parts;
    if (receiverStartedAt !== self.startedAt) throw new Error(`router ${self.id} has restarted`);
    if (this.#members.get(host)?.startedAt !== startedAt) await store.refresh();
    this.#believe(host, certificate);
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

  #believe(id: string, certificate: X509Certificate): void {
    const holder = this.identify(certificate);
    if (holder !== id) throw new Error(`the certificate is that of router ${quote(holder)}, not of ${quote(id)}`);
    if (!this.#members.has(id)) return;
    const shown = this.#shown.get(id) ?? new Map<string, X509Certificate>();
    if (shown.size >= MAX_CERTIFICATES) shown.delete(shown.keys().next().value as string);
    this.#shown.set(id, shown.set(certificate.fingerprint256, certificate));
  }

  #outbox(id: string): Outbox {
    let outbox = this.#outboxes.get(id);
    if (outbox) return outbox;
    const target = this.#members.get(id);
    if (this.#parts.isRefused(id)) throw new PeerError('unreachable', `router ${id} is one of the refused hosts`);
    if (!target) throw new PeerError('unreachable', `router ${id} is not in the cluster`);
    if (!target.address || !target.peerPort) throw new PeerError('unreachable', `router ${id} has no --advertise`);
    outbox = new Outbox(target, {
      ...this.#parts,
      verify: (certificate) => this.#believe(id, certificate),
      onDisconnected: () => this.#review(id),
    });
    this.#outboxes.set(id, outbox);
    return outbox;
  }

  #distrustOf(id: string): string | undefined {
    if (this.#parts.isRefused(id)) return 'is one of the refused hosts';
    for (const certificate of this.#shown.get(id)?.values() ?? []) {
      const objection = this.#parts.identity.objection(certificate, this.#members.get(id));
      if (objection) return `has used a certificate that ${objection}`;
    }
    return undefined;
  }

  #review(id: string): void {
    const { self, store, peers, log, isRefused } = this.#parts;
    if (id === self.id) return;
    const known = this.#members.get(id);
    const stored = store.hosts().get(id);
    if (stored) this.#members.set(id, stored);
    const outbox = this.#outboxes.get(id);
    const hasLeft = !stored && (outbox === undefined || outbox.failure !== undefined);
    const hasRestarted = stored && known && stored.startedAt !== known.startedAt;
    const end = hasRestarted ? 'has restarted' : this.#distrustOf(id);
    if (end) for (const table of [this.#inboxes, this.#shown]) table.delete(id);
    if (hasLeft || (end && !stored) || isRefused(id)) this.#members.delete(id);
    if (!known || !(end || hasLeft)) return;
    outbox?.close();
    this.#outboxes.delete(id);
    log.info({ host: id }, `the router ${end ?? 'has left the cluster'}`);
    if (hasRestarted) this.#restartedAtMs.set(id, performance.now());
    else this.#restartedAtMs.delete(id);
    peers.hostLost(id, hasRestarted && !isRefused(id));
  }
}
