import { closeSync } from 'node:fs';
import { type ClientRef, endpointKey, type OpenedClient } from '../engine/addon.js';
import type { NicPath } from '../nic/nic-path.js';
import type { Parts } from '../parts.js';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../registry/registry.js';
import { Board } from './board.js';
import { Context } from './context.js';
import type { Amounts } from './resources.js';

/** Its socket, and those of one reply: the kernel counts descriptors in flight against the sender. */
export const CONNECTION_DESCRIPTORS = 3;
const CONNECTION_CHARGE = { clients: 1, descriptors: CONNECTION_DESCRIPTORS };
const LAST_HANDLE = 2 ** 32 - 1;

let lastClientId = 0;

function refuseBeforeRings(): never {
  throw new Refusal('EINVAL', 'out_of_order', 'openRings must come before this command');
}

/** One process of a tenant, and all that it owns. Its identity is the endpoint of the socket that it reached. */
export class Client {
  readonly id = ++lastClientId;
  readonly endpointId: string;
  readonly tenant: string;
  closed = false;
  private lastEndpoint: Endpoint;
  private readonly contexts = new Map<number, Context>();
  private readonly cleanUps = new Set<() => unknown>();
  private openedRings: ClientRef | undefined;
  private openedBoard: Board | undefined;
  private lastHandle = 0;

  /** `disconnect` ends its connection, and with that the client. */
  constructor(
    readonly parts: Parts,
    endpoint: Endpoint,
    readonly disconnect: (why?: Refusal) => void,
  ) {
    this.endpointId = endpoint.id;
    this.tenant = endpoint.tenant;
    this.lastEndpoint = endpoint;
    parts.quotas.take(this.tenant, CONNECTION_CHARGE);
  }

  /** As it is now, or as it last was if it has been removed. */
  get endpoint(): Endpoint {
    this.lastEndpoint = this.parts.registry.endpoint(this.endpointId) ?? this.lastEndpoint;
    return this.lastEndpoint;
  }

  /** Set if its endpoint's data path is the NIC. */
  get nic(): NicPath | undefined {
    return this.endpoint.dataPath === 'nic' ? this.parts.nic : undefined;
  }

  get hasRings(): boolean {
    return this.openedRings !== undefined && !this.closed;
  }

  /** The engine's name for this client. */
  get rings(): ClientRef {
    return this.openedRings ?? refuseBeforeRings();
  }

  get board(): Board {
    return this.openedBoard ?? refuseBeforeRings();
  }

  /** Makes its library ask again for the answers that it has kept. */
  invalidateQueries(): void {
    this.openedBoard?.invalidateQueries();
  }

  newHandle(): number {
    if (this.lastHandle === LAST_HANDLE) {
      throw new Refusal('ENOMEM', 'out_of_handles', 'this process has used all its handles; restart it');
    }
    return ++this.lastHandle;
  }

  /**
   * Runs when the process has gone: after its last command and its verbs objects, latest first.
   * Returns the function that cancels it.
   */
  onClose(cleanUp: () => unknown): () => void {
    this.cleanUps.add(cleanUp);
    return () => void this.cleanUps.delete(cleanUp);
  }

  /** Lets long work give way to other tenants. */
  nextTurn(): Promise<void> {
    return new Promise((resolve) => this.parts.scheduler.submit(this.tenant, resolve));
  }

  /** The caller owns the two descriptors. */
  async openRings(): Promise<OpenedClient> {
    if (this.openedRings) throw new Refusal('EINVAL', 'out_of_order', 'this connection already has its rings');
    const { addon, engine, quotas, tenants } = this.parts;
    const charge: Partial<Amounts> = { descriptors: 1, mappings: 1, sharedBytes: addon.sharedBytesPerClient };
    quotas.take(this.tenant, charge);
    let opened: OpenedClient;
    try {
      opened = await engine.openClient(
        tenants.numberOf(this.tenant),
        endpointKey(this.endpointId),
        this.endpoint.memory === 'mapped',
      );
    } catch (error) {
      quotas.give(this.tenant, charge);
      throw error;
    }
    this.onClose(() => quotas.give(this.tenant, charge));
    if (this.closed) {
      closeSync(opened.memoryFd);
      closeSync(opened.doorbellFd);
      await engine.closeClient(opened);
      throw new Refusal('EIO', 'client_closed', 'the connection has closed');
    }
    this.openedRings = { tenant: opened.tenant, id: opened.id };
    this.openedBoard = new Board(opened.board);
    return opened;
  }

  openContext(): Context {
    void this.rings;
    const context = new Context(this);
    this.parts.quotas.take(this.tenant, { contexts: 1 });
    this.contexts.set(context.handle, context);
    return context;
  }

  context(handle: number): Context {
    const context = this.contexts.get(handle);
    if (context) return context;
    throw new Refusal('EINVAL', 'bad_handle', `context ${handle} is closed or belongs to another process`);
  }

  async closeContext(context: Context): Promise<void> {
    await context.clear();
    this.contexts.delete(context.handle);
    this.parts.quotas.give(this.tenant, { contexts: 1 });
  }

  /** Frees everything. `lastCommand` is the one in progress, which closing the rings lets finish. */
  async close(lastCommand: Promise<void> | undefined): Promise<void> {
    this.closed = true;
    const { engine, quotas } = this.parts;
    const rings = this.openedRings;
    if (rings) await this.attempt(() => engine.closeClient(rings));
    await lastCommand;
    for (const context of this.contexts.values()) await this.attempt(() => this.closeContext(context));
    for (const cleanUp of [...this.cleanUps].reverse()) await this.attempt(cleanUp);
    quotas.give(this.tenant, CONNECTION_CHARGE);
  }

  private async attempt(step: () => unknown): Promise<void> {
    try {
      await step();
    } catch (err) {
      this.parts.log.error({ err, tenant: this.tenant, endpoint: this.endpointId }, 'could not free part of a client');
    }
  }
}
