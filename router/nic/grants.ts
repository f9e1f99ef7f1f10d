/**
 * Isolation on the wire. Every tenant sends from the host's one GID, and a responder does not check who is sending,
 * so the routers see to it that at most one real QP is aimed at another, and only with its router's consent.
 */
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import Type, { type Static } from 'typebox';
import { PeerError, type Peers, peerMethod } from '../cluster/peers.js';
import { Refusal } from '../protocol/refusal.js';
import { HostAddress } from './addressing.js';

const REVOKE_RETRY_MS = 250;

const Id = Type.String({ maxLength: 256 });
const QpNumber = Type.Integer({ minimum: 0, maximum: 0xffffff });

const GrantRequest = Type.Object({
  id: Id,
  qpType: Type.Integer(),
  tenant: Id,
  source: Type.Object({ endpointId: Id, qpn: QpNumber }),
  target: Type.Object({ endpointId: Id, qpn: QpNumber }),
});
const Denial = Type.Enum(['no_such_qp', 'qp_taken']);
const GrantReply = Type.Union([Type.Object({ address: HostAddress }), Type.Object({ denial: Denial })]);

const grantMethod = peerMethod('nic.grant', GrantRequest, GrantReply);
/** The grantee has stopped by itself. */
const releaseMethod = peerMethod('nic.release', Type.Object({ id: Id, qpn: QpNumber }));
/** Answered once the grantee has stopped. */
const revokeMethod = peerMethod('nic.revoke', Type.Object({ id: Id }), Type.Object({}));

/** A QP, anywhere in the cluster. */
export interface QpName {
  host: string;
  endpointId: string;
  qpn: number;
}

/** `id` is the grant, and the rest the QP at its other end. */
interface Grant extends QpName {
  id: string;
}

/** A real QP on this host. */
export interface Party {
  readonly qpn: number;
  readonly type: number;
  readonly endpointId: string;
  readonly tenant: string;
  /** Resolves once the real QP sends no more. To its owner, the peer has merely fallen silent. */
  sever(): Promise<void>;
}

interface Standing {
  readonly party: Party;
  /** What it may send to; set from the moment of asking. */
  held?: Grant | undefined;
  /** Who may send to it. */
  given?: Grant | undefined;
  /** Since its move to RTR, until it is reset. */
  connection?: { served: Grant | undefined } | undefined;
  leaving: boolean;
}

export interface GrantOptions {
  peers: Peers;
  /** Of the port that has this QP. */
  address(qpn: number): HostAddress;
  mayTalk(tenant: string, other: string): boolean;
  /** Whether that other router hosts the endpoint, in that tenant. */
  hosts(host: string, tenant: string, endpointId: string): Promise<boolean>;
  /** Resolves when no QP can still be aimed at this host on the word of an earlier run. */
  settled: Promise<void>;
  timeoutMs: number;
}

function same(a: QpName, b: QpName): boolean {
  return a.host === b.host && a.endpointId === b.endpointId && a.qpn === b.qpn;
}

function refusalFor(denial: Static<typeof Denial>, qpn: number): Refusal {
  const name = `QP 0x${qpn.toString(16)}`;
  return denial === 'qp_taken'
    ? new Refusal('EINVAL', denial, `${name} is connected to another QP; reset one of them first`)
    : new Refusal('EINVAL', denial, `the endpoint at that address has no ${name} of this type; create it first`);
}

export class Grants {
  readonly #standings = new Map<number, Standing>();
  readonly #holders = new Map<string, Standing>();
  #leaseHeld = true;
  #closed = false;
  readonly #options: GrantOptions;

  constructor(options: GrantOptions) {
    this.#options = options;
    const { peers } = options;
    peers.handle(grantMethod, (request, from) => this.#decide(request, from));
    peers.handle(releaseMethod, ({ id, qpn }, from) => {
      const standing = this.#standings.get(qpn);
      if (standing?.given?.id === id && standing.given.host === from) standing.given = undefined;
    });
    peers.handle(revokeMethod, async ({ id }, from) => {
      const holder = this.#holders.get(id);
      if (holder?.held?.host === from) await holder.party.sever();
      return {};
    });
    peers.onHostLost((host) => {
      for (const standing of this.#standings.values()) {
        if (standing.given?.host === host) standing.given = undefined;
      }
      this.#severWhere((held) => held.host === host);
    });
  }

  /** Whether a QP on another host may still be aimed at one here. */
  get hasRemoteGrantees(): boolean {
    const { self } = this.#options.peers;
    return [...this.#standings.values()].some(({ given }) => given !== undefined && given.host !== self);
  }

  add(party: Party): void {
    this.#standings.set(party.qpn, { party, leaving: false });
  }

  /** Gets the grant that a move to RTR needs, and the address to use. If the move is not made, call `stopped`. */
  async acquire(party: Party, target: QpName): Promise<HostAddress> {
    const { peers, settled, timeoutMs } = this.#options;
    const standing = this.#standingOf(party);
    await settled;
    if (!this.#leaseHeld && target.host !== peers.self) {
      throw new Refusal('EHOSTUNREACH', 'no_lease', 'this host has lost touch with the cluster; try again later');
    }
    const grant = { ...target, id: randomUUID() };
    standing.held = grant;
    this.#holders.set(grant.id, standing);
    if (standing.given && !same(standing.given, target)) await this.#revokeInTime(standing);
    const request = {
      id: grant.id,
      qpType: party.type,
      tenant: party.tenant,
      source: { endpointId: party.endpointId, qpn: party.qpn },
      target: { endpointId: target.endpointId, qpn: target.qpn },
    };
    const reply = await peers.request(target.host, grantMethod, request, timeoutMs).catch((error: unknown) => {
      if (!(error instanceof PeerError)) throw error;
      throw new Refusal('EHOSTUNREACH', 'peer_unreachable', "the router at that address's host did not answer");
    });
    if ('denial' in reply) throw refusalFor(reply.denial, target.qpn);
    standing.connection = { served: standing.given };
    return reply.address;
  }

  /** The real QP sends no more. */
  stopped(party: Party): void {
    const standing = this.#standingOf(party);
    if (!standing.held) return;
    const { id, host, qpn } = standing.held;
    standing.held = undefined;
    this.#holders.delete(id);
    this.#options.peers.notify(host, releaseMethod, { id, qpn });
  }

  /** The QP will answer no more. Its peer hears so now, rather than when its retries run out, if they ever do. */
  hangUp(party: Party): void {
    const standing = this.#standingOf(party);
    if (standing.given === standing.connection?.served) void this.#revoke(standing, Date.now());
  }

  /** Stops the QP of the connection that is ending. One that has already begun the next keeps its grant. */
  async beforeReset(party: Party): Promise<void> {
    const standing = this.#standingOf(party);
    if (standing.given && standing.given === standing.connection?.served) await this.#revokeInTime(standing);
    standing.connection = undefined;
  }

  /** Resolves, however late, once nothing is aimed at the QP, so that its number may be used again. */
  async remove(party: Party): Promise<void> {
    const standing = this.#standingOf(party);
    standing.leaving = true;
    if (await this.#revoke(standing, Number.POSITIVE_INFINITY)) this.#standings.delete(party.qpn);
  }

  /** Without a lease, other routers will take this one for dead and reuse the numbers that its QPs are aimed at. */
  setLease(held: boolean): void {
    this.#leaseHeld = held;
    if (!held) this.#severWhere(({ host }) => host !== this.#options.peers.self);
  }

  /** Gives up on routers that do not answer. */
  close(): void {
    this.#closed = true;
  }

  #standingOf(party: Party): Standing {
    const standing = this.#standings.get(party.qpn);
    if (standing?.party !== party) throw new Error(`QP ${party.qpn} is unknown to the grants`);
    return standing;
  }

  #severWhere(matches: (held: Grant) => boolean): void {
    for (const { held, party } of [...this.#holders.values()]) {
      if (held && matches(held)) void party.sever();
    }
  }

  async #decide(request: Static<typeof GrantRequest>, from: string): Promise<Static<typeof GrantReply>> {
    const { peers, hosts } = this.#options;
    const isGenuine = from === peers.self || (await hosts(from, request.tenant, request.source.endpointId));
    await this.#options.settled;
    const standing = this.#standings.get(request.target.qpn);
    if (
      !isGenuine ||
      standing?.party.endpointId !== request.target.endpointId ||
      standing.leaving ||
      standing.party.type !== request.qpType ||
      !this.#options.mayTalk(request.tenant, standing.party.tenant)
    ) {
      return { denial: 'no_such_qp' };
    }
    const grant = { id: request.id, host: from, endpointId: request.source.endpointId, qpn: request.source.qpn };
    if ([standing.held, standing.given].some((other) => other && !same(other, grant))) return { denial: 'qp_taken' };
    const address = this.#options.address(standing.party.qpn);
    standing.given = grant;
    if (standing.connection) standing.connection.served ??= grant;
    return { address };
  }

  async #revokeInTime(standing: Standing): Promise<void> {
    if (await this.#revoke(standing, Date.now() + this.#options.timeoutMs)) return;
    const message = "the router of this QP's former peer has not confirmed that it stopped; try again, or use a new QP";
    throw new Refusal('ETIMEDOUT', 'peer_unreachable', message);
  }

  async #revoke(standing: Standing, deadline: number): Promise<boolean> {
    const grant = standing.given;
    while (grant && standing.given === grant) {
      try {
        await this.#options.peers.request(grant.host, revokeMethod, { id: grant.id });
        if (standing.given === grant) standing.given = undefined;
      } catch {
        if (this.#closed || Date.now() > deadline) return standing.given !== grant;
        await sleep(REVOKE_RETRY_MS, undefined, { ref: false });
      }
    }
    return true;
  }
}
