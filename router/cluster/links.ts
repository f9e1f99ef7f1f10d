import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { messageOf } from '../../src/common/errors.js';
import type { TenantSpec } from '../../src/common/schemas.js';
import { enforceableSpec } from '../../src/common/stored-tenant.js';
import { endpointKey } from '../engine/addon.js';
import type { LinkCalls, LinkRef, StreamMaker } from '../engine/links.js';
import { mayTalk, type PeersOf } from '../registry/policy.js';
import type { HostRecord, Store } from '../store/store.js';
import { acceptConnection, type OpenConnection, openConnection, type Pass } from './link-opening.js';
import { askToDial, type Ends, issueProbeTicket, issueTicket, type LinkSecurity, Passes } from './link-passes.js';
import type { Peers } from './peers.js';
import { Stripes, type Trunk } from './stripes.js';

const FIRST_CONNECTION_WAIT_MS = 3000;
const RETRY_MS = 100;
const MAX_RETRY_MS = 400;
/** One may be on its way here while the dialler asks for a spare. */
const PASSES_PER_LINK = 2;
const PROBES_PER_HOST = 64;

/** The far end of a link. */
export interface LinkTarget {
  host: string;
  tenant: string;
}

export type LinkCarrier = 'tcp' | 'rdma';

export interface LinkStatus {
  tenant: string;
  target: LinkTarget;
  /** `connecting` until the first connection, or the first error. */
  state: 'connecting' | 'up' | 'down';
  /** Of the latest connection. */
  carrier: LinkCarrier;
  /** As last measured, while it is up. */
  roundTripSeconds: number | undefined;
  reconnections: number;
  lastError: string | undefined;
}

/** Both ends call it for each new connection, and must come to the same answer. With none, TCP carries the link. */
export type ChooseCarrier = (
  connection: OpenConnection,
  link: LinkRef,
  target: LinkTarget,
  isStripe?: boolean,
) => Promise<{ carrier: LinkCarrier; stream: StreamMaker } | undefined>;

export type LinkListener = (link: { id: number; tenant: string; target: LinkTarget }, exists: boolean) => void;

export interface LinkParts {
  peers: Peers;
  store: Pick<Store, 'tenants' | 'watch' | 'refresh'>;
  engine: LinkCalls;
  security: LinkSecurity;
  chooseCarrier?: ChooseCarrier | undefined;
  /** How many RDMA ports work now. */
  portCount?: (() => number) | undefined;
  /** The engine's number for a tenant that exists. */
  tenantNumber(name: string): number;
  member(host: string): HostRecord | undefined;
  log: Logger;
}

interface Link {
  readonly id: number;
  readonly tenant: string;
  readonly target: LinkTarget;
  readonly health: Pick<LinkStatus, 'state' | 'carrier' | 'lastError'> & { connections: number };
  /** While the engine has the link. */
  ref?: LinkRef | undefined;
  /** Something on this host has a route over it. */
  wanted: boolean;
  /** From `#start` until its host is lost or policy forbids it. */
  run?: LinkRun | undefined;
}

interface LinkRun {
  /** Resolves at the first connection, or when that has taken too long. */
  readonly ready: Promise<void>;
  onConnected(): void;
  onDown?: () => void;
}

/**
 * The engine's links: one for each pair of tenants and other host. Of two routers, the one whose id sorts
 * first dials, and dials again when the connection breaks.
 */
export class Links {
  readonly stripes: Stripes;
  readonly #parts: LinkParts;
  readonly #byEnds = new Map<string, Link>();
  readonly #byId = new Map<number, Link>();
  /** A probe's is held by the name of the host that asked. */
  readonly #passes: Passes<Link | string>;
  readonly #subscriptions: (() => void)[];
  readonly #listeners: LinkListener[] = [];
  #lastId = 0;

  constructor(parts: LinkParts) {
    this.#parts = parts;
    const { peers, store } = parts;
    this.#passes = new Passes(peers.self, parts.security);
    this.stripes = new Stripes({ ...parts, dial: (host, takePass, use) => this.#dial(host, takePass, use) });
    peers.handle(issueTicket, async (request, from) => {
      const link = await this.#admit(request, from);
      try {
        this.#passes.agree(request, from);
      } catch (error) {
        this.#cannotOpen(link, error);
        throw error;
      }
      return this.#passes.issue(link, PASSES_PER_LINK);
    });
    peers.handle(issueProbeTicket, (terms, from) => {
      this.#passes.agree(terms, from);
      return this.#passes.issue(from, PROBES_PER_HOST);
    });
    peers.handle(askToDial, async (ends, from) => void (await this.#admit(ends, from)));
    this.#subscriptions = [
      peers.onHostLost((host) => {
        this.#passes.revoke(host);
        const links = [...this.#byId.values()].filter(({ target }) => target.host === host);
        for (const link of links) this.#stop(link);
        for (const link of links) if (link.wanted) this.#start(link);
      }),
      store.watch((event) => {
        if (event.kind === 'tenant') this.#tenantChanged(event.name);
        if (event.kind !== 'host') return;
        for (const link of this.#byId.values()) if (link.wanted && link.target.host === event.id) this.#start(link);
      }),
    ];
  }

  /** The number for `Address.link`. It stays valid through outages and the other router's restarts. */
  idOf(tenant: string, target: LinkTarget): number {
    return this.#want(tenant, target).id;
  }

  /** Like `idOf`, but first waits a little for the connection, since datagrams sent without one are lost. */
  async open(tenant: string, target: LinkTarget): Promise<number> {
    const link = this.#want(tenant, target);
    await link.run?.ready;
    return link.id;
  }

  /** For the engine's `linkDown` event. */
  down(id: number, reason: string): void {
    const link = this.#byId.get(id);
    if (!link?.run) return;
    this.#parts.log.warn({ tenant: link.tenant, host: link.target.host }, `a link is down: ${reason}`);
    Object.assign(link.health, { state: 'down', lastError: reason });
    link.run.onDown?.();
  }

  /** Calls the listener when a link gets its number, and when it is forgotten. */
  onLink(listener: LinkListener): void {
    this.#listeners.push(listener);
  }

  /** The links that are in use, or that something here is waiting for. */
  status(): Promise<LinkStatus[]> {
    const describe = async ({ tenant, target, ref, health }: Link): Promise<LinkStatus> => {
      const { connections, ...rest } = health;
      const seconds = ref && health.state === 'up' ? await this.#parts.engine.linkRoundTrip(ref) : 0;
      const reconnections = Math.max(connections - 1, 0);
      return { tenant, target, ...rest, roundTripSeconds: seconds || undefined, reconnections };
    };
    return Promise.all([...this.#byId.values()].filter((link) => link.run || link.wanted).map(describe));
  }

  /** Opens a connection to the host's data port as a link would, TLS included, and closes it. Rejects with the cause. */
  async probe(host: string): Promise<{ roundTripSeconds: number }> {
    const pass = this.#passes.check(await this.#parts.peers.request(host, issueProbeTicket, this.#passes.terms), host);
    const startedAt = performance.now();
    let roundTripSeconds = 0;
    const takePass = (): Pass => {
      roundTripSeconds = (performance.now() - startedAt) / 1000;
      return pass;
    };
    return this.#dial(host, takePass, async () => ({ roundTripSeconds }));
  }

  /** Has the chosen links make a new connection, if this router is the one that dials them. */
  redial(chosen: (target: LinkTarget, carrier: LinkCarrier) => boolean): void {
    for (const link of this.#byId.values()) if (chosen(link.target, link.health.carrier)) link.run?.onDown?.();
  }

  /** For the listener: a connection has shown this ticket. */
  accept(ticket: string, socket: Socket): void {
    if (this.stripes.accept(ticket, socket)) return;
    const { holder, pass } = this.#passes.redeem(ticket) ?? {};
    if (holder === undefined || !pass) {
      this.#parts.log.debug({ from: socket.remoteAddress }, 'refused a link without a valid ticket');
    } else if (typeof holder === 'string') {
      // The router that probes is the one to report.
      acceptConnection(socket, pass, async () => {}).catch(() => {});
    } else {
      const { run } = holder;
      acceptConnection(socket, pass, (connection) => this.#handOver(holder, run, connection)).catch((error) =>
        this.#cannotOpen(holder, error),
      );
    }
  }

  close(): void {
    for (const unsubscribe of this.#subscriptions) unsubscribe();
    for (const link of this.#byId.values()) this.#stop(link);
  }

  #find(tenant: string, { host, tenant: peerTenant }: LinkTarget): Link {
    const ends = `${tenant}/${peerTenant}/${host}`;
    let link = this.#byEnds.get(ends);
    if (!link) {
      const health: Link['health'] = { state: 'connecting', carrier: 'tcp', lastError: undefined, connections: 0 };
      link = { id: ++this.#lastId, tenant, target: { host, tenant: peerTenant }, health, wanted: false };
      this.#byEnds.set(ends, link);
      this.#byId.set(link.id, link);
      for (const listener of this.#listeners) listener(link, true);
    }
    return link;
  }

  #want(tenant: string, target: LinkTarget): Link {
    const link = this.#find(tenant, target);
    link.wanted = true;
    this.#start(link);
    return link;
  }

  async #admit({ senderTenant, receiverTenant }: Ends, host: string): Promise<Link> {
    if (!this.#mayTalk(receiverTenant, senderTenant)) await this.#parts.store.refresh();
    if (!this.#mayTalk(receiverTenant, senderTenant)) {
      throw new Error(`tenants ${senderTenant} and ${receiverTenant} may not talk`);
    }
    const link = this.#find(receiverTenant, { host, tenant: senderTenant });
    this.#start(link, true);
    return link;
  }

  #specOf(tenant: string): TenantSpec | undefined {
    const stored = this.#parts.store.tenants().get(tenant);
    return stored && enforceableSpec(stored.spec).spec;
  }

  /** From the store, since another router may ask before the registry has started. */
  #mayTalk(one: string, other: string): boolean {
    const peersOf: PeersOf = (tenant) => {
      const spec = this.#specOf(tenant);
      return spec && new Set(spec.peers);
    };
    return mayTalk(peersOf, one, other);
  }

  #dscp(link: Link): number {
    return this.#specOf(link.tenant)?.qos?.dscp ?? 0;
  }

  #start(link: Link, peerKnows = false): void {
    const { peers, member } = this.#parts;
    if (link.run || !member(link.target.host) || !this.#mayTalk(link.tenant, link.target.tenant)) return;
    let onConnected = (): void => {};
    const ready = new Promise<void>((resolve) => {
      onConnected = resolve;
      setTimeout(resolve, FIRST_CONNECTION_WAIT_MS).unref();
    });
    link.run = { ready, onConnected };
    if (peers.self < link.target.host) void this.#keepDialling(link, link.run);
    else if (!peerKnows) peers.notify(link.target.host, askToDial, this.#ends(link));
  }

  #stop(link: Link): void {
    const { run, ref } = link;
    link.run = link.ref = undefined;
    Object.assign(link.health, { state: 'down', lastError: `router ${link.target.host} has gone` });
    run?.onConnected();
    run?.onDown?.();
    this.#passes.revoke(link);
    this.stripes.follow(link.id, undefined);
    // It can only fail because the engine has stopped.
    if (ref) this.#parts.engine.closeLink(ref).catch(() => {});
  }

  #tenantChanged(name: string): void {
    for (const [ends, link] of this.#byEnds) {
      if (link.tenant !== name && link.target.tenant !== name) continue;
      if (!this.#mayTalk(link.tenant, link.target.tenant)) {
        this.#stop(link);
        this.#byEnds.delete(ends);
        this.#byId.delete(link.id);
        for (const listener of this.#listeners) listener(link, false);
      } else if (link.ref) {
        this.#parts.engine.markLink(link.ref, this.#dscp(link)).catch(() => {});
      }
    }
  }

  #ends({ tenant, target }: Link): Ends {
    return { senderTenant: tenant, receiverTenant: target.tenant };
  }

  async #newPass(link: Link): Promise<Pass> {
    const { host } = link.target;
    const request = { ...this.#ends(link), ...this.#passes.terms };
    return this.#passes.check(await this.#parts.peers.request(host, issueTicket, request), host);
  }

  #dial<T>(host: string, takePass: () => Pass, use: (connection: OpenConnection) => Promise<T>): Promise<T> {
    const { address, linkPort } = this.#parts.member(host) ?? {};
    if (!address || !linkPort) throw new Error(`router ${host} publishes no link port`);
    return openConnection(address, linkPort, takePass, use);
  }

  /** Logs each cause once in a row. An earlier connection may still be up. */
  #cannotOpen({ tenant, target, health, run }: Link, error: unknown): void {
    const cause = messageOf(error);
    if (!run) return;
    if (cause !== health.lastError) this.#parts.log.warn({ tenant, host: target.host }, `cannot open a link: ${cause}`);
    health.lastError = cause;
    if (health.state === 'connecting') health.state = 'down';
  }

  async #keepDialling(link: Link, run: LinkRun): Promise<void> {
    // A spare is fetched while all is well, so that after a break the link need not wait for gRPC to recover.
    let spare: Pass | undefined;
    let failures = 0;
    while (link.run === run) {
      const startedAt = performance.now();
      try {
        spare ??= await this.#newPass(link);
        const pass = spare;
        const takePass = (): Pass => {
          spare = undefined;
          return pass;
        };
        const { down } = await this.#dial(link.target.host, takePass, (made) => this.#handOver(link, run, made));
        failures = 0;
        spare = await Promise.race([this.#newPass(link).catch(() => undefined), down.then(() => undefined)]);
        await down;
      } catch (error) {
        failures++;
        if (link.run === run) this.#cannotOpen(link, error);
      }
      const pauseMs = Math.min(RETRY_MS * (1 + (failures >> 3)), MAX_RETRY_MS) - (performance.now() - startedAt);
      if (pauseMs > 0) await sleep(pauseMs, undefined, { ref: false });
    }
  }

  /** `down` resolves when this connection has ended. */
  async #handOver(link: Link, run: LinkRun | undefined, made: OpenConnection): Promise<{ down: Promise<void> }> {
    const { engine, tenantNumber, chooseCarrier, portCount, security, log } = this.#parts;
    const { tenant, target, health, id } = link;
    const ref = link.ref ?? { tenant: tenantNumber(tenant), id };
    const { carrier = 'tcp', stream } = (await chooseCarrier?.(made, ref, target)) ?? {};
    if (!run || link.run !== run) throw new Error('the link was closed meanwhile');
    link.ref = ref;
    const { fd, tls, ticket } = made;
    const dscp = (): number => this.#dscp(link);
    const onPorts: Trunk['onPorts'] = {
      count: () => portCount?.() ?? 1,
      carry: async (stripe) => (await chooseCarrier?.(stripe, ref, target, true))?.stream,
    };
    this.stripes.follow(id, { ref, ticket, host: target.host, dscp, ...(carrier === 'rdma' && { onPorts }) });
    await engine.connectLink(ref, { fd, tls, stream, dscp: dscp() }, endpointKey(target.host));
    if (link.run !== run) throw new Error('the link was closed meanwhile');
    Object.assign(health, { state: 'up', carrier, connections: health.connections + 1 });
    log.info({ tenant, host: target.host, carrier, security }, 'a link is up');
    run.onConnected();
    return { down: new Promise((resolve) => Object.assign(run, { onDown: resolve })) };
  }
}
