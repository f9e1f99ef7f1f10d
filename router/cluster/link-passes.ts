/** What two routers say over gRPC before a connection to the data port, and the passes that are waiting for one. */
import { type Static, Type } from 'typebox';
import { flagOf, type RouterConfig } from '../../src/common/config.js';
import { NAME_PATTERN } from '../../src/common/limits.js';
import { newPass, Pass } from './link-opening.js';
import { peerMethod } from './peers.js';

/** The last byte of the greeting in native/engine/link/frame.h. */
export const LINK_VERSION = 2 as const;

export type LinkSecurity = RouterConfig['linkSecurity'];

const TenantName = Type.String({ pattern: NAME_PATTERN });
export const Ends = Type.Object({ senderTenant: TenantName, receiverTenant: TenantName });
export type Ends = Static<typeof Ends>;

const Terms = Type.Object({
  versions: Type.Array(Type.Integer(), { maxItems: 64 }),
  security: Type.Optional(Type.Union([Type.Literal('tls'), Type.Literal('none')])),
});
export type Terms = Static<typeof Terms>;

const Issued = Type.Object({ ...Pass.properties, version: Type.Literal(LINK_VERSION) });
export type Issued = Static<typeof Issued>;

export const issueTicket = peerMethod('link.ticket', Type.Object({ ...Ends.properties, ...Terms.properties }), Issued);
export const issueProbeTicket = peerMethod('link.probe', Terms, Issued);
export const askToDial = peerMethod('link.dial', Ends);

/** Each pass opens one connection, for the holder that it was issued to. */
export class Passes<Holder> {
  readonly #self: string;
  readonly #security: LinkSecurity;
  readonly #byTicket = new Map<string, { holder: Holder; pass: Pass }>();
  readonly #issued = new Map<Holder, string[]>();

  constructor(self: string, security: LinkSecurity) {
    this.#self = self;
    this.#security = security;
  }

  get terms(): Terms {
    return { versions: [LINK_VERSION], security: this.#security };
  }

  /** Throws unless this router can have a link on the terms of `host`. */
  agree({ versions, security = 'none' }: Terms, host: string): void {
    if (!versions.includes(LINK_VERSION)) throw new Error(`router ${this.#self} needs link version ${LINK_VERSION}`);
    if (security === this.#security) return;
    const flag = flagOf('linkSecurity');
    throw new Error(
      `router ${host} has ${flag} ${security}, and router ${this.#self} has ${flag} ${this.#security}: give both the same`,
    );
  }

  /** For a pass from `host`: one without a key must not turn encryption off. */
  check(pass: Pass, host: string): Pass {
    this.agree({ ...this.terms, security: pass.key === undefined ? 'none' : 'tls' }, host);
    return pass;
  }

  /** A holder keeps its latest `most`. */
  issue(holder: Holder, most: number): Issued {
    const pass = newPass(this.#security === 'tls');
    const tickets = [...(this.#issued.get(holder) ?? []), pass.ticket];
    for (const old of tickets.splice(0, tickets.length - most)) this.#byTicket.delete(old);
    this.#issued.set(holder, tickets);
    this.#byTicket.set(pass.ticket, { holder, pass });
    return { ...pass, version: LINK_VERSION };
  }

  redeem(ticket: string): { holder: Holder; pass: Pass } | undefined {
    const found = this.#byTicket.get(ticket);
    this.#byTicket.delete(ticket);
    return found;
  }

  revoke(holder: Holder): void {
    for (const ticket of this.#issued.get(holder) ?? []) this.#byTicket.delete(ticket);
    this.#issued.delete(holder);
  }
}
