/** How two routers connect a QP of each one's own, for a link or for a trial. */
import Type, { type Static } from 'typebox';
import { type Peers, peerMethod } from '../cluster/peers.js';
import type { NicCalls } from '../engine/nic.js';
import { HostAddress, pair } from './addressing.js';
import { Card, OwnQp } from './own-qp.js';
import { marksOf, type Rail, type RailConfig } from './rail.js';
import { trialShape } from './trial.js';

const MOST_UNCLAIMED_PER_HOST = 256;
const UNCLAIMED_MS = 120_000;

export const MeetingId = Type.String({ maxLength: 128 });
const RailName = Type.String({ maxLength: 128 });
const Purpose = Type.Enum(['link', 'RC', 'UC']);
type Purpose = Static<typeof Purpose>;

const Port = Type.Object({ rail: RailName, address: HostAddress, hasAtomics: Type.Boolean(), hasUc: Type.Boolean() });
export type Port = Static<typeof Port>;

const Invitation = Type.Object({
  id: MeetingId,
  purpose: Purpose,
  rail: RailName,
  card: Card,
  address: HostAddress,
  dscp: Type.Integer({ minimum: 0, maximum: 63 }),
});

const portsMethod = peerMethod('nic.ports', Type.Object({}), Type.Array(Port, { maxItems: 64 }));
const meetMethod = peerMethod('nic.meet', Invitation, Card);
const partMethod = peerMethod('nic.part', Type.Object({ id: MeetingId }));

/** One of this host's ports, and the one of another host that it is to reach. */
export interface Way {
  readonly host: string;
  readonly rail: Rail;
  readonly theirs: Port;
}

export interface Guest {
  readonly qp: OwnQp;
  readonly rail: Rail;
}

export class Meetings {
  readonly rails: readonly Rail[];
  readonly #calls: NicCalls;
  readonly #peers: Peers;
  readonly #config: RailConfig;
  /** By host, then by id: QPs made for another router, until it parts or a link claims them. */
  readonly #guests = new Map<string, Map<string, Promise<Guest>>>();

  constructor(rails: readonly Rail[], calls: NicCalls, peers: Peers, config: RailConfig) {
    this.rails = rails;
    this.#calls = calls;
    this.#peers = peers;
    this.#config = config;
    peers.handle(portsMethod, () =>
      rails.flatMap(({ name, working }) => {
        if (!working) return [];
        const { hasAtomics } = working.limits;
        return { rail: name, address: working.port.address, hasAtomics, hasUc: working.hasUc };
      }),
    );
    peers.handle(meetMethod, async (invitation, from) => (await this.#receive(invitation, from)).qp.card);
    peers.handle(partMethod, ({ id }, from) => this.dismiss(from, id));
    peers.onHostLost((host) => {
      for (const id of this.#guests.get(host)?.keys() ?? []) this.dismiss(host, id);
    });
  }

  /** A way from each working port that has one. Among equals, the nth port here takes the nth there. */
  async waysTo(host: string, timeoutMs?: number): Promise<Way[]> {
    const ports = await this.#peers.request(host, portsMethod, {}, timeoutMs);
    const working = this.rails.filter((rail) => rail.working);
    return working.flatMap((rail, place) => {
      const costs = ports.map(
        ({ address }) => (rail.working && pair(rail.working.port.address, address)?.cost) ?? Infinity,
      );
      const best = ports.filter((_, index) => costs[index] === Math.min(...costs) && costs[index] !== Infinity);
      const theirs =
        host === this.#peers.self ? ports.find((port) => port.rail === rail.name) : best[place % best.length];
      return theirs ? { host, rail, theirs } : [];
    });
  }

  /** Gives this end, connected. `dscps` are the tenants' at the two ends. */
  async meet(
    { host, rail, theirs }: Way,
    id: string,
    purpose: Purpose,
    dscps = [0, 0],
    timeoutMs?: number,
  ): Promise<OwnQp> {
    const qp = await this.#create(rail, purpose);
    try {
      const invitation = {
        id,
        purpose,
        rail: theirs.rail,
        card: qp.card,
        address: qp.device.port.address,
        dscp: dscps[1] ?? 0,
      };
      const card = await this.#peers.request(host, meetMethod, invitation, timeoutMs);
      await qp.connect(card, theirs.address, marksOf(this.#config, dscps[0]));
    } catch (error) {
      this.part(host, id, qp);
      throw error;
    }
    return qp;
  }

  /** Ends a meeting that no link has claimed. */
  part(host: string, id: string, qp: OwnQp): void {
    this.#peers.notify(host, partMethod, { id });
    void qp.close(true);
  }

  guest(host: string, id: string): Promise<Guest> {
    return this.#guests.get(host)?.get(id) ?? Promise.reject(new Error(`router ${host} has no such QP here`));
  }

  /** The caller closes it. */
  claim(host: string, id: string): Promise<Guest> {
    const guest = this.guest(host, id);
    const guests = this.#guests.get(host);
    guests?.delete(id);
    if (guests?.size === 0) this.#guests.delete(host);
    return guest;
  }

  dismiss(host: string, id: string): void {
    this.claim(host, id).then(
      ({ qp }) => qp.close(true),
      () => {},
    );
  }

  async #create(rail: Rail | undefined, purpose: Purpose): Promise<OwnQp> {
    if (!rail?.working)
      throw new Error(`router ${this.#peers.self} cannot use that port: ${rail?.trouble ?? 'it has none'}`);
    if (purpose !== 'link') return OwnQp.create(this.#calls, rail.working, trialShape(purpose));
    const shape = this.#calls.linkShape;
    const qp = await OwnQp.create(this.#calls, rail.working, { ...shape, type: 'RC' });
    try {
      qp.postReceives(0, shape.receives);
    } catch (error) {
      await qp.close();
      throw error;
    }
    return qp;
  }

  #receive({ id, purpose, rail: name, card, address, dscp }: Static<typeof Invitation>, from: string): Promise<Guest> {
    const guests = this.#guests.get(from) ?? new Map<string, Promise<Guest>>();
    if (guests.has(id) || guests.size >= MOST_UNCLAIMED_PER_HOST) throw new Error('too many QPs are being set up');
    const rail = this.rails.find((each) => each.name === name);
    const guest = this.#create(rail, purpose).then(async (qp) => {
      await qp.connect(card, address, marksOf(this.#config, dscp)).catch(async (error: unknown) => {
        await qp.close();
        throw error;
      });
      return { qp, rail: rail as Rail };
    });
    this.#guests.set(from, guests.set(id, guest));
    setTimeout(() => guests.get(id) === guest && this.dismiss(from, id), UNCLAIMED_MS).unref();
    return guest;
  }
}
