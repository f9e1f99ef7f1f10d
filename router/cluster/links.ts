import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { type Static, Type } from 'typebox';
import { messageOf } from '../../src/common/errors.js';
import { NAME_PATTERN } from '../../src/common/limits.js';
import type { TenantSpec } from '../../src/common/schemas.js';
import { enforceableSpec } from '../../src/common/stored-tenant.js';
import type { Engine } from '../engine/addon.js';
import { mayTalk, type PeersOf } from '../registry/policy.js';
import type { HostRecord, Store } from '../store/store.js';
import { descriptorOf, dial, showTicket, TICKET_BYTES, Tickets } from './link-sockets.js';
import { type Peers, peerMethod } from './peers.js';

/** The last byte of the greeting in native/engine/link/frame.h. */
export const LINK_VERSION = 2 as const;
const FIRST_CONNECTION_WAIT_MS = 3000;
const RETRY_MS = 100;
const MAX_RETRY_MS = 400;

const TenantName = Type.String({ pattern: NAME_PATTERN });
const Ends = Type.Object({ senderTenant: TenantName, receiverTenant: TenantName });
export const issueTicket = peerMethod(
  'link.ticket',
  Type.Object({ ...Ends.properties, versions: Type.Array(Type.Integer(), { maxItems: 64 }) }),
  Type.Object({
    ticket: Type.String({ pattern: `^[0-9a-f]{${2 * TICKET_BYTES}}$` }),
    version: Type.Literal(LINK_VERSION),
  }),
);
const askToDial = peerMethod('link.dial', Ends);

/** The far end of a link. */
export interface LinkTarget {
  host: string;
  tenant: string;
}

export interface LinkParts {
  peers: Peers;
  store: Pick<Store, 'tenants' | 'watch' | 'refresh'>;
  engine: Pick<Engine, 'connectLink' | 'markLink' | 'closeLink'>;
  /** The engine's number for a tenant that exists. */
  tenantNumber(name: string): number;
  member(host: string): HostRecord | undefined;
  log: Logger;
}

interface Link {
  readonly id: number;
  readonly tenant: string;
  readonly target: LinkTarget;
  /** The tenant's number, while the engine has the link. */
  engineTenant?: number | undefined;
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
 * The engine's TCP links: one for each pair of tenants and other host. Of two routers, the one whose id sorts
 * first dials, and dials again when the connection breaks.
 */
export class Links {
  readonly #parts: LinkParts;
  readonly #byEnds = new Map<string, Link>();
  readonly #byId = new Map<number, Link>();
  readonly #tickets = new Tickets<Link>();
  readonly #subscriptions: (() => void)[];
  #lastId = 0;

  constructor(parts: LinkParts) {
    this.#parts = parts;
    const { peers, store } = parts;
    peers.handle(issueTicket, async ({ versions, ...ends }, from) => {
      if (!versions.includes(LINK_VERSION)) throw new Error(`router ${peers.self} needs link version ${LINK_VERSION}`);
      return { ticket: this.#tickets.issue(await this.#admit(ends, from)), version: LINK_VERSION };
    });
    peers.handle(askToDial, async (ends, from) => void (await this.#admit(ends, from)));
    this.#subscriptions = [
      peers.onHostLost((host) => {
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
    link.run.onDown?.();
  }

  /** For the listener: a connection has shown this ticket. */
  accept(ticket: string, socket: Socket): void {
    const link = this.#tickets.redeem(ticket);
    if (!link) {
      this.#parts.log.debug({ from: socket.remoteAddress }, 'refused a link without a valid ticket');
      return;
    }
    this.#handOver(link, socket, false).catch((error) => this.down(link.id, messageOf(error)));
  }

  close(): void {
    for (const unsubscribe of this.#subscriptions) unsubscribe();
    for (const link of this.#byId.values()) this.#stop(link);
  }

  #find(tenant: string, { host, tenant: peerTenant }: LinkTarget): Link {
    const ends = `${tenant}/${peerTenant}/${host}`;
    let link = this.#byEnds.get(ends);
    if (!link) {
      link = { id: ++this.#lastId, tenant, target: { host, tenant: peerTenant }, wanted: false };
      this.#byEnds.set(ends, link);
      this.#byId.set(link.id, link);
    }
    return link;
  }

  #want(tenant: string, target: LinkTarget): Link {
    const link = this.#find(tenant, target);
    link.wanted = true;
    this.#start(link);
    return link;
  }

  async #admit({ senderTenant, receiverTenant }: Static<typeof Ends>, host: string): Promise<Link> {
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
    const { run, engineTenant } = link;
    link.run = link.engineTenant = undefined;
    run?.onConnected();
    run?.onDown?.();
    this.#tickets.revoke(link);
    // It can only fail because the engine has stopped.
    if (engineTenant !== undefined) this.#parts.engine.closeLink(engineTenant, link.id).catch(() => {});
  }

  #tenantChanged(name: string): void {
    for (const [ends, link] of this.#byEnds) {
      if (link.tenant !== name && link.target.tenant !== name) continue;
      if (!this.#mayTalk(link.tenant, link.target.tenant)) {
        this.#stop(link);
        this.#byEnds.delete(ends);
        this.#byId.delete(link.id);
      } else if (link.engineTenant !== undefined) {
        this.#parts.engine.markLink(link.engineTenant, link.id, this.#dscp(link)).catch(() => {});
      }
    }
  }

  #ends(link: Link): Static<typeof Ends> {
    return { senderTenant: link.tenant, receiverTenant: link.target.tenant };
  }

  async #newTicket(link: Link): Promise<string> {
    const request = { ...this.#ends(link), versions: [LINK_VERSION] };
    return (await this.#parts.peers.request(link.target.host, issueTicket, request)).ticket;
  }

  async #keepDialling(link: Link, run: LinkRun): Promise<void> {
    const { host } = link.target;
    // A spare is fetched while all is well, so that after a break the link need not wait for gRPC to recover.
    let spare: string | undefined;
    let failures = 0;
    while (link.run === run) {
      const startedAt = performance.now();
      try {
        spare ??= await this.#newTicket(link);
        const { address, linkPort } = this.#parts.member(host) ?? {};
        if (!address || !linkPort) throw new Error('the router publishes no link port');
        const socket = await dial(address, linkPort);
        const down = new Promise<void>((resolve) => {
          run.onDown = resolve;
        });
        const ticket = spare;
        spare = undefined;
        try {
          await showTicket(socket, ticket);
          if (link.run !== run) return;
          await this.#handOver(link, socket, true);
        } finally {
          socket.destroy();
        }
        failures = 0;
        spare = await Promise.race([this.#newTicket(link).catch(() => undefined), down.then(() => undefined)]);
        await down;
      } catch (error) {
        if (failures++ === 0 && link.run === run) {
          this.#parts.log.warn({ tenant: link.tenant, host }, `cannot open a link: ${messageOf(error)}`);
        }
      }
      const pauseMs = Math.min(RETRY_MS * (1 + (failures >> 3)), MAX_RETRY_MS) - (performance.now() - startedAt);
      if (pauseMs > 0) await sleep(pauseMs, undefined, { ref: false });
    }
  }

  async #handOver(link: Link, socket: Socket, dialled: boolean): Promise<void> {
    const { engine, tenantNumber, log } = this.#parts;
    link.engineTenant ??= tenantNumber(link.tenant);
    await engine.connectLink(link.engineTenant, link.id, descriptorOf(socket), dialled, this.#dscp(link));
    log.info({ tenant: link.tenant, host: link.target.host }, 'a link is up');
    link.run?.onConnected();
  }
}
