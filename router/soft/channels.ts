/** Decides which processes get a direct channel, and which of their QPs use it. */
import { rateLimitsOf } from '../../src/common/tenant.js';
import type { DirectEnd } from '../engine/addon.js';
import type { Parts } from '../parts.js';
import { dropChannel, takeChannel } from '../protocol/commands/session.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from '../sessions/client.js';
import { Channel } from './channel.js';

/** For one UD QP. Its other peers stay on the switch. */
const MOST_FLOWS = 256;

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

/** Two processes that have exchanged traffic. It outlasts their QPs, since they tend to make more. */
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
  private readonly processes = new Map<Client, Process>();
  private readonly flows = new Map<Qp, Set<Flow>>();

  constructor(private readonly parts: Parts) {
    parts.table.add(takeChannel, ({ channel: id }, call) => {
      const held = this.processes.get(call.client)?.channels.get(id);
      const taken = held?.channel.take(call.client);
      if (!held || !taken) throw new Refusal('ENOENT', 'bad_handle', `channel ${id} is not on offer`, { quiet: true });
      call.sendDescriptor(taken.memory);
      call.sendDescriptor(taken.doorbell, parts.addon.closeElsewhere);
      for (const flow of held.bond.flows) this.attach(flow);
      return { side: taken.side };
    });
    parts.table.add(dropChannel, ({ channel }, { client }) => this.drop(client, channel));
  }

  /** The switch has found these two busy. */
  offer(from: Qp, to: Qp, addressHandle: number): void {
    const { client } = from;
    if (client === to.client || client.tenant !== to.client.tenant || client.closed || to.client.closed) return;
    const known = [...(this.flows.get(from) ?? [])];
    let flow = known.find((other) => other.to === to || (addressHandle === 0 && other.from === to));
    if (!flow) {
      if (known.length >= MOST_FLOWS || (this.flows.get(to)?.size ?? 0) >= MOST_FLOWS) return;
      flow = { from, to, addressHandle, bond: this.bondOf(client, to.client) };
      flow.bond.flows.add(flow);
      for (const qp of [from, to]) this.flows.set(qp, (this.flows.get(qp) ?? new Set()).add(flow));
    }
    flow.addressHandle = addressHandle;
    this.reviewBond(flow.bond);
    this.attach(flow);
  }

  /** For a QP whose library will use no grant again. */
  forget(qp: Qp): void {
    for (const flow of this.flows.get(qp) ?? []) {
      flow.bond.flows.delete(flow);
      const other = flow.from === qp ? flow.to : flow.from;
      if (this.flows.get(other)?.delete(flow) && this.flows.get(other)?.size === 0) this.flows.delete(other);
    }
    this.flows.delete(qp);
  }

  /** For one whose grants no longer hold. The other QPs on its channels get new ones. */
  revoke(qp: Qp): void {
    const bonds = [...(this.flows.get(qp) ?? [])].map(({ bond }) => bond);
    this.forget(qp);
    for (const bond of new Set(bonds)) {
      this.withdraw(bond);
      this.reviewBond(bond);
    }
  }

  /** After a change to a tenant or to one of its endpoints. */
  review(tenant: string): void {
    for (const [client, { bonds }] of this.processes) {
      if (client.tenant === tenant) for (const bond of bonds.values()) this.reviewBond(bond);
    }
  }

  /** Whether the switch has nothing to enforce for this process. */
  private mayBypass({ closed, tenant, endpoint }: Client): boolean {
    const settings = this.parts.registry.tenant(tenant)?.settings;
    if (closed || !settings?.direct) return false;
    const isCapped = [settings.qos, rateLimitsOf(endpoint.qos)].some(
      (cap) => cap.bytesPerSecond > 0 || cap.messagesPerSecond > 0,
    );
    return !isCapped && !Object.values(this.parts.tenants.faultsOf(endpoint.id)).some(Boolean);
  }

  private reviewBond(bond: Bond): void {
    const { addon, quotas, log } = this.parts;
    const { clients } = bond;
    if (bond.isBarred || !clients.every((client) => this.mayBypass(client))) {
      this.withdraw(bond);
      return;
    }
    if (bond.channel || bond.flows.size === 0) return;
    const crowded = clients.filter(({ board }) => !board.hasChannelSlot);
    for (const client of crowded) this.withdrawIdle(client);
    if (crowded.length > 0 || !Channel.fits(addon, quotas, clients[0].tenant)) return;
    try {
      const channel = new Channel(addon, quotas, clients, (client) => this.wake(client));
      for (const client of clients) this.processOf(client).channels.set(channel.id, { channel, bond });
      bond.channel = channel;
    } catch (err) {
      log.warn({ err, tenant: clients[0].tenant }, 'could not make a direct channel; the traffic stays on the switch');
    }
  }

  private attach({ from, to, addressHandle, bond: { channel } }: Flow): void {
    if (!channel?.isReady || from.client.closed || to.client.closed) return;
    const endOf = ({ client, qpNum }: Qp): DirectEnd => ({ ...client.rings, qpn: qpNum, slot: channel.slotOf(client) });
    // It fails only for a client that is about to be closed.
    this.parts.engine.goDirect(endOf(from), endOf(to), channel.id, addressHandle).catch(() => {});
  }

  private wake(client: Client): void {
    if (!client.closed) this.parts.engine.wake(client.rings).catch(() => {});
  }

  private withdraw(bond: Bond): void {
    const { channel } = bond;
    if (!channel) return;
    bond.channel = undefined;
    channel.withdraw();
    for (const client of bond.clients) {
      if (!channel.isHeldBy(client)) this.processes.get(client)?.channels.delete(channel.id);
    }
  }

  private withdrawIdle(client: Client): void {
    const idle = [...this.processOf(client).bonds.values()].find(({ channel, flows }) => channel && flows.size === 0);
    if (idle) this.withdraw(idle);
  }

  private drop(client: Client, id: number): void {
    const process = this.processes.get(client);
    const held = process?.channels.get(id);
    if (!process || !held) return;
    if (held.bond.channel === held.channel) {
      held.bond.isBarred = true;
      this.withdraw(held.bond);
    }
    held.channel.drop(client);
    process.channels.delete(id);
    for (const bond of process.bonds.values()) if (!bond.channel && bond.flows.size > 0) this.reviewBond(bond);
  }

  private bondOf(one: Client, other: Client): Bond {
    const bond = this.processOf(one).bonds.get(other) ?? {
      clients: [one, other],
      flows: new Set(),
      channel: undefined,
      isBarred: false,
    };
    this.processOf(one).bonds.set(other, bond);
    this.processOf(other).bonds.set(one, bond);
    return bond;
  }

  private processOf(client: Client): Process {
    const known = this.processes.get(client);
    if (known) return known;
    const process: Process = { bonds: new Map(), channels: new Map() };
    this.processes.set(client, process);
    client.onClose(() => {
      for (const id of process.channels.keys()) this.drop(client, id);
      for (const other of process.bonds.keys()) this.processes.get(other)?.bonds.delete(client);
      this.processes.delete(client);
    });
    return process;
  }
}
