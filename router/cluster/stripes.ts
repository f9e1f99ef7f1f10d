/** Gives a busy link further connections to send on, for the other engine threads and RDMA ports: see native/engine/link/stripes.h. */
import type { Socket } from 'node:net';
import type { Logger } from 'pino';
import { Type } from 'typebox';
import { messageOf } from '../../src/common/errors.js';
import type { LinkCalls, LinkRef, StreamMaker } from '../engine/links.js';
import { acceptConnection, type OpenConnection, Pass } from './link-opening.js';
import { type LinkSecurity, Passes } from './link-passes.js';
import { type Peers, peerMethod } from './peers.js';

const MOST_STRIPES = 16;

const issueStripeTicket = peerMethod('link.stripe', Type.Object({ connection: Pass.properties.ticket }), Pass);

/** A link's own connection. */
export interface Trunk {
  readonly ref: LinkRef;
  readonly ticket: string;
  readonly host: string;
  dscp(): number;
  /** For a link on real QPs. `carry` gives the same answer at both ends. */
  readonly onPorts?: { count(): number; carry(stripe: OpenConnection): Promise<StreamMaker | undefined> };
}

export interface StripeParts {
  peers: Peers;
  engine: Pick<LinkCalls, 'addStripe' | 'threads'>;
  security: LinkSecurity;
  dial(host: string, takePass: () => Pass, use: (connection: OpenConnection) => Promise<void>): Promise<void>;
  log: Logger;
}

export class Stripes {
  readonly #parts: StripeParts;
  readonly #passes: Passes<Trunk>;
  readonly #byLink = new Map<number, Trunk>();
  readonly #byTicket = new Map<string, Trunk>();
  #turn = 0;

  constructor(parts: StripeParts) {
    this.#parts = parts;
    this.#passes = new Passes(parts.peers.self, parts.security);
    parts.peers.handle(issueStripeTicket, ({ connection }, from) => {
      const trunk = this.#byTicket.get(connection);
      if (trunk?.host !== from) throw new Error('the link no longer has that connection');
      return this.#passes.issue(trunk, MOST_STRIPES);
    });
  }

  /** Call it just before the engine hears of the change. */
  follow(link: number, trunk: Trunk | undefined): void {
    const old = this.#byLink.get(link);
    if (old) {
      this.#passes.revoke(old);
      this.#byTicket.delete(old.ticket);
      this.#byLink.delete(link);
    }
    if (!trunk) return;
    this.#byLink.set(link, trunk);
    this.#byTicket.set(trunk.ticket, trunk);
  }

  /** For the engine's `linkBusy` event. Without them the link is only slower. */
  open(link: number): void {
    const trunk = this.#byLink.get(link);
    const { engine, log } = this.#parts;
    // They take chunks in turn, so each port gets equally many.
    const ports = Math.max(trunk?.onPorts?.count() ?? 1, 1);
    const wanted = Math.ceil(Math.max(engine.threads - 1, ports - 1) / ports) * ports;
    for (let count = Math.min(wanted, MOST_STRIPES); trunk && count > 0; count--) {
      this.#dial(trunk).catch((error: unknown) => {
        log.warn({ host: trunk.host }, `cannot add a connection to a busy link: ${messageOf(error)}`);
      });
    }
  }

  /** False if the ticket is not for a stripe. */
  accept(ticket: string, socket: Socket): boolean {
    const found = this.#passes.redeem(ticket);
    // The sender is the one to report.
    if (found) acceptConnection(socket, found.pass, (made) => this.#add(found.holder, made)).catch(() => {});
    return found !== undefined;
  }

  async #dial(trunk: Trunk): Promise<void> {
    const { peers, dial } = this.#parts;
    const issued = await peers.request(trunk.host, issueStripeTicket, { connection: trunk.ticket });
    const pass = this.#passes.check(issued, trunk.host);
    await dial(
      trunk.host,
      () => pass,
      (made) => this.#add(trunk, made),
    );
  }

  async #add(trunk: Trunk, made: OpenConnection): Promise<void> {
    const { ticket, fd, tls, dialled } = made;
    const stream = await trunk.onPorts?.carry(made);
    if (this.#byLink.get(trunk.ref.id) !== trunk || (trunk.onPorts && !stream)) return;
    const { engine } = this.#parts;
    const thread = trunk.ref.tenant + 1 + (this.#turn++ % Math.max(engine.threads - 1, 1));
    const id = Number.parseInt(ticket.slice(0, 7), 16) || 1;
    await engine.addStripe(trunk.ref, { fd, tls, stream, dscp: trunk.dscp() }, { id, thread, isOutgoing: dialled });
  }
}
