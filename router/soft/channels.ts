/** Decides which processes get a direct channel, and which of their QPs use it. */
import type { Logger } from 'pino';
import type { Addon, DirectEnd, Engine } from '../engine/addon.js';
import { dropChannel, takeChannel } from '../protocol/commands/session.js';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../registry/registry.js';
import type { Client } from '../sessions/client.js';
import type { CommandTable } from '../sessions/table.js';
import { Channel } from './channel.js';

/** For one UD QP. Its other peers stay on the switch. */
const MOST_FLOWS = 256;
/** No quota counts flows, and UD QPs can make many each. */
export const MOST_TENANT_FLOWS = 32768;
const MOST_ROUTER_FLOWS = 2 ** 18;
/** A connection that is over sooner would pay for a channel and never use it. */
const WORTH_A_CHANNEL_MS = 2;

interface Qp {
  readonly client: Client;
  readonly qpNum: number;
}

/** Busy traffic between two QPs: both ways if they are connected, else one way through an address handle. */
interface Flow {
  readonly from: Qp;
  readonly to: Qp;
  addressHandle: number;
  readonly bond: Bond;
}

/** Two processes that have exchanged traffic. With a channel it outlasts their QPs, since they tend to make more. */
interface Bond {
  readonly clients: readonly [Client, Client];
  readonly flows: Set<Flow>;
  /** One that is not withdrawn. */
  channel: Channel | undefined;
  /** One of the two gave up a channel by itself. Another would fare no better. */
  isBarred: boolean;
}

interface Process {
  readonly bonds: Map<Client, Bond>;
  readonly channels: Map<number, { channel: Channel; bond: Bond }>;
}

export class Channels {
  readonly #processes = new Map<Client, Process>();
  readonly #flows = new Map<Qp, Set<Flow>>();
  readonly #tenantFlows = new Map<string, number>();
  /** By tenant: the bonds that found no room in its quota. */
  readonly #waiting = new Map<string, Set<Bond>>();
  #routerFlows = 0;
  readonly #addon: Addon;
  readonly #engine: Pick<Engine, 'goDirect' | 'wake'>;
  readonly #mayBypass: (endpoint: Endpoint, other: Endpoint) => boolean;
  readonly #log: Pick<Logger, 'warn'>;

  constructor(
    addon: Addon,
    engine: Pick<Engine, 'goDirect' | 'wake'>,
    mayBypass: (endpoint: Endpoint, other: Endpoint) => boolean,
    log: Pick<Logger, 'warn'>,
  ) {
    this.#addon = addon;
    this.#engine = engine;
    this.#mayBypass = mayBypass;
    this.#log = log;
  }

  addCommands(table: CommandTable): void {
    table.add(takeChannel, ({ channel: id }, call) => {
      const held = this.#processes.get(call.client)?.channels.get(id);
      const taken = held?.channel.take(call.client);
      if (!held || !taken) throw new Refusal('ENOENT', 'bad_handle', `channel ${id} is not on offer`, { quiet: true });
      call.sendDescriptor(taken.memory);
      call.sendDescriptor(taken.doorbell, this.#addon.closeElsewhere);
      for (const flow of held.bond.flows) this.#attach(flow);
      this.#admitWaiting(call.client);
      return { side: taken.side };
    });
    table.add(dropChannel, ({ channel }, { client }) => this.#drop(client, channel));
  }

  /** The switch has found these two busy. */
  offer(from: Qp, to: Qp, addressHandle: number): void {
    const { client } = from;
    if (client === to.client || client.tenant !== to.client.tenant || client.closed || to.client.closed) return;
    const known = [...(this.#flows.get(from) ?? [])];
    let flow = known.find((other) => other.to === to || (addressHandle === 0 && other.from === to));
    if (!flow) {
      if (known.length >= MOST_FLOWS || (this.#flows.get(to)?.size ?? 0) >= MOST_FLOWS) return;
      if ((this.#tenantFlows.get(client.tenant) ?? 0) >= MOST_TENANT_FLOWS || this.#routerFlows >= MOST_ROUTER_FLOWS)
        return;
      this.#countFlows(client.tenant, 1);
      flow = { from, to, addressHandle, bond: this.#bondOf(client, to.client) };
      flow.bond.flows.add(flow);
      for (const qp of [from, to]) this.#flows.set(qp, (this.#flows.get(qp) ?? new Set()).add(flow));
    }
    flow.addressHandle = addressHandle;
    const { bond } = flow;
    if (bond.channel) this.#attach(flow);
    else setTimeout(() => bond.flows.size > 0 && this.#reviewBond(bond), WORTH_A_CHANNEL_MS).unref();
  }

  /** For a QP whose library will use no grant again. */
  forget(qp: Qp): void {
    for (const flow of this.#flows.get(qp) ?? []) {
      flow.bond.flows.delete(flow);
      this.#countFlows(qp.client.tenant, -1);
      this.#forgetIfEmpty(flow.bond);
      const other = flow.from === qp ? flow.to : flow.from;
      if (this.#flows.get(other)?.delete(flow) && this.#flows.get(other)?.size === 0) this.#flows.delete(other);
    }
    this.#flows.delete(qp);
  }

  /** For one whose grants no longer hold. The other QPs on its channels get new ones. */
  revoke(qp: Qp): void {
    const bonds = [...(this.#flows.get(qp) ?? [])].map(({ bond }) => bond);
    this.forget(qp);
    for (const bond of new Set(bonds)) {
      this.#withdraw(bond);
      this.#reviewBond(bond);
    }
  }

  /** After a change to a tenant or to one of its endpoints; with no tenant, to policy. */
  review(tenant?: string): void {
    for (const [client, { bonds }] of this.#processes) {
      if (client.tenant === (tenant ?? client.tenant)) for (const bond of bonds.values()) this.#reviewBond(bond);
    }
  }

  #reviewBond(bond: Bond): void {
    const { clients } = bond;
    const mayBypass = (one: Client, other: Client): boolean =>
      !one.closed && this.#mayBypass(one.endpoint, other.endpoint);
    if (bond.isBarred || !mayBypass(clients[0], clients[1]) || !mayBypass(clients[1], clients[0])) {
      this.#withdraw(bond);
      return;
    }
    if (bond.channel || bond.flows.size === 0) return;
    const crowded = clients.filter(({ board }) => !board.hasChannelSlot);
    for (const client of crowded) this.#withdrawIdle(client);
    if (crowded.length > 0) return;
    const { tenant, account } = clients[0];
    if (!Channel.fits(this.#addon, account)) {
      this.#waiting.set(tenant, (this.#waiting.get(tenant) ?? new Set()).add(bond));
      return;
    }
    try {
      const channel = new Channel(this.#addon, clients, (client) => this.#wake(client));
      for (const client of clients) this.#processOf(client).channels.set(channel.id, { channel, bond });
      bond.channel = channel;
    } catch (err) {
      this.#log.warn({ err, tenant }, 'could not make a direct channel; the traffic stays on the switch');
    }
  }

  /** After a channel has given back descriptors or memory. */
  #admitWaiting({ tenant, account }: Client): void {
    for (const bond of this.#waiting.get(tenant) ?? []) {
      if (!Channel.fits(this.#addon, account)) return;
      this.#stopWaiting(bond);
      this.#reviewBond(bond);
    }
  }

  #stopWaiting(bond: Bond): void {
    const { tenant } = bond.clients[0];
    const waiting = this.#waiting.get(tenant);
    if (waiting?.delete(bond) && waiting.size === 0) this.#waiting.delete(tenant);
  }

  #attach({ from, to, addressHandle, bond: { channel } }: Flow): void {
    if (!channel?.isReady || from.client.closed || to.client.closed) return;
    const endOf = ({ client, qpNum }: Qp): DirectEnd => ({ ...client.rings, qpn: qpNum, slot: channel.slotOf(client) });
    // It fails only for a client that is about to be closed.
    this.#engine.goDirect(endOf(from), endOf(to), channel.id, addressHandle).catch(() => {});
  }

  #wake(client: Client): void {
    if (!client.closed) this.#engine.wake(client.rings).catch(() => {});
  }

  #withdraw(bond: Bond): void {
    const { channel } = bond;
    if (!channel) return;
    bond.channel = undefined;
    channel.withdraw();
    for (const client of bond.clients) {
      if (!channel.isHeldBy(client)) this.#processes.get(client)?.channels.delete(channel.id);
    }
    this.#forgetIfEmpty(bond);
  }

  /** Otherwise a tenant's processes could leave one behind for every pair of them. */
  #forgetIfEmpty(bond: Bond): void {
    if (bond.channel || bond.flows.size > 0) return;
    this.#stopWaiting(bond);
    const [one, other] = bond.clients;
    this.#processes.get(one)?.bonds.delete(other);
    this.#processes.get(other)?.bonds.delete(one);
  }

  #countFlows(tenant: string, change: number): void {
    const count = (this.#tenantFlows.get(tenant) ?? 0) + change;
    if (count > 0) this.#tenantFlows.set(tenant, count);
    else this.#tenantFlows.delete(tenant);
    this.#routerFlows += change;
  }

  #withdrawIdle(client: Client): void {
    const held = [...this.#processOf(client).channels.values()];
    const idle = held.find(({ channel, bond }) => !channel.isWithdrawn && bond.flows.size === 0);
    if (idle) this.#withdraw(idle.bond);
  }

  #drop(client: Client, id: number): void {
    const process = this.#processes.get(client);
    const held = process?.channels.get(id);
    if (!process || !held) return;
    if (held.bond.channel === held.channel) {
      held.bond.isBarred = true;
      this.#withdraw(held.bond);
    }
    held.channel.drop(client);
    process.channels.delete(id);
    for (const bond of process.bonds.values()) if (!bond.channel && bond.flows.size > 0) this.#reviewBond(bond);
    this.#admitWaiting(client);
  }

  #bondOf(one: Client, other: Client): Bond {
    const bond = this.#processOf(one).bonds.get(other) ?? {
      clients: [one, other],
      flows: new Set(),
      channel: undefined,
      isBarred: false,
    };
    this.#processOf(one).bonds.set(other, bond);
    this.#processOf(other).bonds.set(one, bond);
    return bond;
  }

  #processOf(client: Client): Process {
    const known = this.#processes.get(client);
    if (known) return known;
    const process: Process = { bonds: new Map(), channels: new Map() };
    this.#processes.set(client, process);
    client.onClose(() => {
      for (const id of process.channels.keys()) this.#drop(client, id);
      for (const other of process.bonds.keys()) this.#processes.get(other)?.bonds.delete(client);
      this.#processes.delete(client);
    });
    return process;
  }
}
