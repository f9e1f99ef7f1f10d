import { closeSync } from 'node:fs';
import { type Engine, endpointKey, type OpenedClient } from '../engine/addon.js';
import type { EngineTenants } from '../engine/tenants.js';
import { Refusal } from '../protocol/refusal.js';
import { Board } from './board.js';
import type { Client } from './client.js';

/** Gives each process its port on the switch. */
export class Rings {
  readonly #clients = new Map<number, Client>();
  readonly #engine: Engine;
  readonly #tenants: EngineTenants;

  constructor(
    engine: Engine,
    tenants: EngineTenants,
    readonly bytesPerClient: number,
  ) {
    this.#engine = engine;
    this.#tenants = tenants;
  }

  /** The caller owns the two descriptors. */
  async open(client: Client): Promise<OpenedClient> {
    if (client.port) throw new Refusal('EINVAL', 'out_of_order', 'this connection already has its rings');
    const { endpoint, account } = client;
    const charge = { descriptors: 1, mappings: 1, sharedBytes: this.bytesPerClient };
    account.take(charge);
    let opened: OpenedClient;
    try {
      const tenant = this.#tenants.numberOf(endpoint.tenant);
      opened = await this.#engine.openClient(tenant, endpointKey(endpoint.id), endpoint.memory === 'mapped');
    } catch (error) {
      account.give(charge);
      throw error;
    }
    client.onClose(() => account.give(charge));
    const rings = { tenant: opened.tenant, id: opened.id };
    if (client.closed) {
      closeSync(opened.memoryFd);
      closeSync(opened.doorbellFd);
      await this.#engine.closeClient(rings);
      throw new Refusal('EIO', 'client_closed', 'the connection has closed');
    }
    client.port = { rings, board: new Board(opened.board), close: () => this.#engine.closeClient(rings) };
    this.#clients.set(rings.id, client);
    client.onClose(() => this.#clients.get(rings.id) === client && this.#clients.delete(rings.id));
    return opened;
  }

  /** Raises an asynchronous event of the port. */
  announce(client: Client, event: number, device?: number): void {
    client.invalidateQueries();
    if (client.hasRings)
      this.#tenants.report(this.#engine.postEvent(client.rings, event, { srq: device === undefined ? 0 : device + 1 }));
  }

  /** The engine has stopped serving a client. */
  failed(id: number, reason: string): void {
    this.#clients.get(id)?.disconnect(new Refusal('EIO', 'rings_failed', `the client was cut off: ${reason}`));
  }
}
