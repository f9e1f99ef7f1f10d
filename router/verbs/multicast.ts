import { Type } from 'typebox';
import { ipOfGid } from '../../src/common/addresses.js';
import { type Peers, peerMethod } from '../cluster/peers.js';
import type { EngineTenants } from '../engine/tenants.js';
import { Refusal } from '../protocol/refusal.js';
import type { Hosting } from '../registry/hosting.js';
import type { Store } from '../store/store.js';
import type { GroupSenders } from './group-senders.js';
import { isMulticastGid, type Links } from './paths.js';
import type { QueuePair } from './queue-pair.js';

/** A join waits this long for the other hosts, so that what is sent after it returns arrives. */
const ANNOUNCE_TIMEOUT_MS = 2000;
/** As many as a router's own clients can join. */
const MAX_GROUPS_PER_HOST = 65536;

const Membership = Type.Object({
  tenant: Type.String({ maxLength: 63 }),
  gid: Type.String({ pattern: '^[0-9a-f]{32}$' }),
  member: Type.Boolean(),
});
const announce = peerMethod('multicast.membership', Membership, Type.Null());
/** Asks for an announcement of every group that the host is in. */
const askForGroups = peerMethod('multicast.groups', Type.Null());

interface Group {
  readonly key: string;
  readonly tenant: string;
  readonly gid: string;
  readonly qps: Set<QueuePair>;
  /** The other hosts that have members. */
  readonly hosts: Set<string>;
}

/** UD multicast groups, each within one tenant. Every router knows which hosts have members. */
export class Multicast {
  readonly #groups = new Map<string, Group>();
  readonly #byQp = new Map<QueuePair, Set<Group>>();
  readonly #byHost = new Map<string, Set<Group>>();
  readonly #peers: Peers;
  readonly #store: Pick<Store, 'hosts' | 'watch'>;
  readonly #tenants: EngineTenants;
  readonly #senders: Pick<GroupSenders, 'add'>;
  readonly #hosting: Pick<Hosting, 'hasTenant'>;
  readonly #links: () => Links | undefined;

  constructor(
    peers: Peers,
    store: Pick<Store, 'hosts' | 'watch'>,
    tenants: EngineTenants,
    links: () => Links | undefined,
    senders: Pick<GroupSenders, 'add'>,
    hosting: Pick<Hosting, 'addressesOf' | 'hasTenant' | 'confirm' | 'onChange'>,
  ) {
    this.#hosting = hosting;
    this.#senders = senders;
    this.#peers = peers;
    this.#store = store;
    this.#tenants = tenants;
    this.#links = links;
    peers.handle(announce, async ({ tenant, gid, member }, host) => {
      await this.#setRemoteMember(tenant, gid, host, member);
      if (member && !hosting.hasTenant(host, tenant) && (await hosting.confirm(host, tenant))) {
        await this.#update(this.#group(tenant, gid));
      }
      return null;
    });
    hosting.onChange((host, tenant) => {
      if (hosting.addressesOf(host, tenant).length > 1) return;
      for (const group of this.#byHost.get(host) ?? [])
        if (group.tenant === tenant) tenants.report(this.#update(group));
    });
    peers.handle(askForGroups, (_, host) => {
      for (const { tenant, gid, qps } of this.#groups.values()) {
        if (qps.size > 0) peers.notify(host, announce, { tenant, gid, member: true });
      }
    });
    peers.onHostLost((host) => {
      for (const { tenant, gid } of this.#byHost.get(host) ?? []) {
        tenants.report(this.#setRemoteMember(tenant, gid, host, false));
      }
      this.#askHost(host);
    });
    store.watch((event) => event.kind === 'host' && this.#askHost(event.id));
  }

  /** Learns the groups of the hosts that were running before this one. */
  catchUp(): void {
    for (const host of this.#otherHosts()) this.#askHost(host);
  }

  isAttached(qp: QueuePair): boolean {
    return this.#byQp.has(qp);
  }

  /** Attaching twice is the same as once. */
  async attach(qp: QueuePair, gid: Buffer): Promise<void> {
    if (qp.settings.type !== 'UD') throw new Refusal('EINVAL', 'bad_multicast', 'only a UD QP can join a group');
    if (!isMulticastGid(gid)) throw new Refusal('EINVAL', 'bad_multicast', `${ipOfGid(gid)} is not a multicast GID`);
    const { tenant, account } = qp.client;
    const group = this.#group(tenant, gid.toString('hex'));
    if (group.qps.has(qp)) return;
    const most = qp.plane.limits.maxMulticastMembers;
    if (group.qps.size >= most) {
      throw new Refusal('ENOMEM', 'over_device_limit', `the group already has ${most} QPs on this host; detach one`);
    }
    account.take({ multicastAttachments: 1 });
    this.#senders.add(qp.client.endpoint);
    group.qps.add(qp);
    this.#byQp.set(qp, (this.#byQp.get(qp) ?? new Set()).add(group));
    const membership = { tenant, gid: group.gid, member: true };
    const announcements = this.#otherHosts().map((host) =>
      this.#peers.request(host, announce, membership, ANNOUNCE_TIMEOUT_MS),
    );
    const announced = Promise.allSettled(announcements);
    await Promise.all([this.#update(group), qp.client.isReturning ? undefined : announced]);
  }

  async detach(qp: QueuePair, gid: Buffer): Promise<void> {
    const group = this.#group(qp.client.tenant, gid.toString('hex'));
    if (!group.qps.has(qp)) throw new Refusal('EINVAL', 'bad_multicast', `the QP is not attached to ${ipOfGid(gid)}`);
    await this.#leave(qp, group);
  }

  detachAll(qp: QueuePair): void {
    for (const group of this.#byQp.get(qp) ?? []) this.#tenants.report(this.#leave(qp, group));
  }

  #leave(qp: QueuePair, group: Group): Promise<void> {
    const { tenant, gid } = group;
    group.qps.delete(qp);
    this.#byQp.get(qp)?.delete(group);
    if (this.#byQp.get(qp)?.size === 0) this.#byQp.delete(qp);
    qp.client.account.give({ multicastAttachments: 1 });
    if (group.qps.size === 0) {
      for (const host of this.#otherHosts()) this.#peers.notify(host, announce, { tenant, gid, member: false });
    }
    return this.#update(group);
  }

  async #setRemoteMember(tenant: string, gid: string, host: string, member: boolean): Promise<void> {
    const group = this.#group(tenant, gid);
    if (group.hosts.has(host) === member) return;
    const joined = this.#byHost.get(host) ?? new Set();
    if (member && joined.size >= MAX_GROUPS_PER_HOST) throw new Error(`more than ${MAX_GROUPS_PER_HOST} groups`);
    group.hosts[member ? 'add' : 'delete'](host);
    joined[member ? 'add' : 'delete'](group);
    if (joined.size > 0) this.#byHost.set(host, joined);
    else this.#byHost.delete(host);
    await this.#update(group);
  }

  #group(tenant: string, gid: string): Group {
    const key = `${tenant}/${gid}`;
    return this.#groups.get(key) ?? { key, tenant, gid, qps: new Set(), hosts: new Set() };
  }

  #update(group: Group): Promise<void> {
    const { key, tenant, qps, hosts } = group;
    if (qps.size + hosts.size > 0) this.#groups.set(key, group);
    else this.#groups.delete(key);
    return this.#tenants.setMulticastGroup(tenant, () => ({
      gid: Buffer.from(group.gid, 'hex'),
      qpns: [...qps].map((qp) => qp.qpNum),
      // Only a router that hosts the tenant can have a member.
      links: [...hosts]
        .filter((host) => this.#hosting.hasTenant(host, tenant))
        .flatMap((host) => this.#links()?.idOf(tenant, { host, tenant }) ?? []),
    }));
  }

  /** A tenant can reach this router's store after another host has announced one of its groups. */
  tenantChanged(tenant: string): void {
    for (const group of this.#groups.values()) {
      if (group.tenant === tenant && group.hosts.size > 0) this.#tenants.report(this.#update(group));
    }
  }

  #askHost(host: string): void {
    if (host !== this.#peers.self && this.#store.hosts().has(host)) this.#peers.notify(host, askForGroups, null);
  }

  #otherHosts(): string[] {
    return [...this.#store.hosts().keys()].filter((host) => host !== this.#peers.self);
  }
}
