/**
 * Puts links on real QPs. Every connection of a link begins on TCP. The router that dialled tries the fabric, and says in
 * one byte on that socket which carrier it is to be; the socket then stays open, so that each end sees the other leave.
 */
import { readSync, writeSync } from 'node:fs';
import { Socket } from 'node:net';
import type { Logger } from 'pino';
import Type from 'typebox';
import { type OpenConnection, whenReady } from '../cluster/link-opening.js';
import type { ChooseCarrier, Links, LinkTarget } from '../cluster/links.js';
import { type Peers, peerMethod } from '../cluster/peers.js';
import { loadAddon } from '../engine/addon.js';
import type { HostRecord } from '../store/store.js';
import { LinkWays, nameOfWay } from './link-ways.js';
import type { Guest, Meetings, Way } from './meetings.js';
import type { Rail } from './rail.js';

const [ON_TCP, ON_RDMA] = [0x54, 0x52];
/** No further way is tried after this long. */
const CHOOSING_MS = 1500;
const VERDICT_MS = 20_000;
/** A port on another NUMA node takes a connection only for every so many that a near one has. */
const FAR_WEIGHT = 2;

const portsChanged = peerMethod('nic.changed', Type.Object({}));

export interface RdmaLinkParts {
  meetings: Meetings;
  peers: Peers;
  member(host: string): HostRecord | undefined;
  dscpOf(tenant: string): number;
  log: Logger;
}

interface Link {
  readonly tenant: string;
  readonly target: LinkTarget;
  /** The port that carries it, or is about to. */
  rail?: Rail | undefined;
  /** Ends its RDMA connection. */
  end?: (() => void) | undefined;
  /** At the end that dials, what its latest connection was chosen from. */
  choice?: { ways: string[]; dscps: string; taken: Way | undefined } | undefined;
}

export class RdmaLinks {
  readonly #parts: RdmaLinkParts;
  readonly #links = new Map<number, Link>();
  readonly #ways = new Map<string, LinkWays>();
  #lastStripe = 0;
  #redial: Links['redial'] = () => {};

  constructor(parts: RdmaLinkParts) {
    this.#parts = parts;
    const { peers, meetings } = parts;
    peers.handle(portsChanged, (_, from) => this.#ways.get(from)?.review());
    peers.onHostLost((host) => this.#forget(host));
    for (const rail of meetings.rails) rail.on('changed', () => this.#railChanged(rail));
  }

  /** Call it before there is any link. */
  follow(links: Pick<Links, 'onLink' | 'redial'>): void {
    this.#redial = (chosen) => links.redial(chosen);
    links.onLink(({ id, tenant, target }, exists) => {
      this.#links.get(id)?.end?.();
      if (exists) this.#links.set(id, { tenant, target });
      else this.#links.delete(id);
    });
  }

  readonly portCount = (): number => this.#parts.meetings.rails.filter((rail) => rail.working).length;

  /** A stripe counts as a link of its own, under a negative number, for as long as its one connection lasts. */
  readonly choose: ChooseCarrier = async (connection, { id }, { host }, isStripe) => {
    const trunk = this.#links.get(id);
    if (!trunk || this.#parts.member(host)?.backend !== 'verbs') return undefined;
    const link: Link = isStripe ? { tenant: trunk.tenant, target: trunk.target } : trunk;
    const number = isStripe ? --this.#lastStripe : id;
    const forget = (): void => void (isStripe && this.#links.delete(number));
    this.#links.set(number, link);
    try {
      const chosen = await (connection.dialled ? this.#decide(link, connection) : this.#hear(host, connection));
      link.rail = chosen?.rail;
      if (chosen) return { carrier: 'rdma', stream: this.#carry(link, chosen, connection.fd, forget) };
    } catch (error) {
      forget();
      throw error;
    }
    forget();
    return undefined;
  };

  /** A QP keeps its traffic class, so a link whose tenant has a new one needs a new connection. */
  tenantChanged(): void {
    for (const link of this.#links.values()) {
      if (link.choice?.taken && link.choice.dscps !== this.#dscpsOf(link).join()) this.#move(link.target.host);
    }
  }

  close(): void {
    for (const host of this.#hosts()) this.#forget(host);
  }

  #hosts(): Set<string> {
    return new Set([...[...this.#links.values()].map(({ target }) => target.host), ...this.#ways.keys()]);
  }

  #linksTo(host: string): Link[] {
    return [...this.#links.values()].filter(({ target }) => target.host === host);
  }

  #dscpsOf({ tenant, target }: Link): number[] {
    return [tenant, target.tenant].map(this.#parts.dscpOf);
  }

  #waysTo(host: string): LinkWays {
    const { meetings, log } = this.#parts;
    const useNewWays = (ways: Way[]): void => {
      const misses = ({ choice }: Link): boolean => ways.some((way) => choice?.ways.includes(nameOfWay(way)) === false);
      if (this.#linksTo(host).some(misses)) this.#move(host);
    };
    const ways = this.#ways.get(host) ?? new LinkWays(host, meetings, log, useNewWays);
    this.#ways.set(host, ways);
    return ways;
  }

  /** Has the links to a host choose again. */
  #move(host: string): void {
    for (const link of this.#linksTo(host)) link.choice = undefined;
    this.#redial((target) => target.host === host);
  }

  #leastUsed(ways: Way[], link: Link): Way | undefined {
    const others = [...this.#links.values()].filter((other) => other !== link);
    const load = (among: Link[], { rail }: Way): number =>
      (1 + among.filter((other) => other.rail === rail).length) * (rail.isNear ? 1 : FAR_WEIGHT);
    // First its own tenant's connections to that host, so that every tenant gets every port.
    const siblings = others.filter(({ tenant, target }) => tenant === link.tenant && target.host === link.target.host);
    return [...ways].sort((a, b) => load(siblings, a) - load(siblings, b) || load(others, a) - load(others, b))[0];
  }

  async #decide(link: Link, { ticket, fd }: OpenConnection): Promise<Guest | undefined> {
    const { host } = link.target;
    const known = this.#waysTo(host);
    // Nobody asked for this connection, so the last one broke. Trying its way first would cost the tenants a second.
    if (link.choice?.taken) known.fail(link.choice.taken, 'a connection broke');
    link.choice = undefined;
    const deadline = performance.now() + CHOOSING_MS;
    const dscps = this.#dscpsOf(link);
    let ways = await known.find();
    let chosen: Guest | undefined;
    let taken: Way | undefined;
    do {
      taken = this.#leastUsed(ways, link);
      link.rail = taken?.rail;
      const qp = taken && (await known.open(taken, ticket, dscps));
      if (taken && qp) chosen = { qp, rail: taken.rail };
      else ways = ways.filter((way) => way !== taken);
    } while (!chosen && ways.length > 0 && performance.now() < deadline);
    try {
      writeSync(fd, Buffer.of(chosen ? ON_RDMA : ON_TCP));
    } catch (error) {
      if (chosen) this.#parts.meetings.part(host, ticket, chosen.qp);
      throw error;
    }
    link.choice = { ways: chosen ? ways.map(nameOfWay) : [], dscps: dscps.join(), taken: chosen && taken };
    return chosen;
  }

  async #hear(host: string, { ticket, fd }: OpenConnection): Promise<Guest | undefined> {
    const { meetings } = this.#parts;
    try {
      await whenReady(fd, 'read', performance.now() + VERDICT_MS, 'the peer did not choose a carrier');
      const verdict = Buffer.alloc(1);
      readSync(fd, verdict);
      if (verdict[0] === ON_RDMA) return await meetings.claim(host, ticket);
      if (verdict[0] !== ON_TCP) throw new Error('the peer did not choose a carrier');
      return undefined;
    } finally {
      meetings.dismiss(host, ticket);
    }
  }

  /** The engine shuts the socket down when it has done with the QP, at either end. */
  #carry(link: Link, { qp }: Guest, fd: number, onEnd: () => void): ReturnType<Guest['qp']['stream']> {
    try {
      const lifeline = new Socket({ fd: loadAddon().duplicate(fd) }).on('error', () => {});
      const end = (): void => {
        if (link.end === end) link.end = undefined;
        onEnd();
        lifeline.destroySoon();
        void qp.close(true);
      };
      lifeline.on('close', end).resume().unref();
      link.end = end;
      return qp.stream();
    } catch (error) {
      void qp.close(true);
      throw error;
    }
  }

  #railChanged(rail: Rail): void {
    for (const link of this.#links.values()) if (link.rail === rail && !rail.working) link.end?.();
    for (const host of this.#hosts()) {
      if (this.#parts.member(host)?.backend === 'verbs') this.#parts.peers.notify(host, portsChanged, {});
      this.#ways.get(host)?.review();
    }
  }

  #forget(host: string): void {
    this.#ways.get(host)?.close();
    this.#ways.delete(host);
    for (const link of this.#linksTo(host)) {
      link.end?.();
      link.choice = link.rail = undefined;
    }
  }
}
