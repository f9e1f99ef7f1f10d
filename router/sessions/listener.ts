import { chmodSync, renameSync, rmSync } from 'node:fs';
import { errnoOf } from '../../src/common/errors.js';
import type { Addon, Watcher } from '../engine/addon.js';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../registry/registry.js';
import type { Binding } from './binding.js';
import type { Client } from './client.js';
import type { Clients } from './clients.js';
import { Connection, type Dispatch, type Entrance, NO_TENANT } from './connection.js';
import type { Continuity } from './continuity.js';

/** Connections that no tenant is charged for yet. Further ones wait in the kernel's backlog. */
export const MAX_UNADMITTED_CONNECTIONS = 32;
const ACCEPT_RETRY_MS = 200;

/** The same for every listener. */
export interface Service {
  readonly addon: Addon;
  readonly dispatch: Dispatch;
  readonly clients: Clients;
  readonly continuity: Pick<Continuity, 'readmit'>;
}

/** The socket of one attachment, and the connections that arrived on it. */
export class Listener implements Entrance {
  readonly #socket: number;
  readonly #watcher: Watcher;
  readonly #connections = new Set<Connection>();
  readonly #unadmitted = new Set<Connection>();
  #retryTimer: NodeJS.Timeout | undefined;
  #accepting = true;
  #closed = false;
  readonly #service: Service;

  constructor(
    service: Service,
    readonly binding: Binding,
    path: string,
  ) {
    this.#service = service;
    // The last run's socket stays until this one takes its place: it tells programs that a router is worth waiting for.
    const fresh = `${path}.new`;
    rmSync(fresh, { force: true });
    this.#socket = service.addon.listen(fresh);
    try {
      // Any user in the container may connect: its mount is the only way past the private directory above.
      chmodSync(fresh, 0o666);
      renameSync(fresh, path);
      this.#watcher = service.addon.watch(this.#socket, () => this.#accept());
    } catch (error) {
      service.addon.closeClientSocket(this.#socket);
      throw error;
    }
  }

  identity(): Endpoint | undefined {
    return this.binding.endpoint();
  }

  bound(abandoned: () => boolean): Promise<void> {
    return this.binding.wait(abandoned);
  }

  admit(connection: Connection): Client {
    const endpoint = this.identity();
    if (!endpoint) throw new Refusal('ENODEV', 'endpoint_removed', "this container's device has been removed");
    const client = this.#service.clients.admit(endpoint, (why) => connection.close(why));
    return this.#admitted(connection, client);
  }

  readmit(connection: Connection, token: Buffer): Client {
    const client = this.#service.continuity.readmit(this.identity(), token, (why) => connection.close(why));
    return this.#admitted(connection, client);
  }

  left(connection: Connection, lastCommand: Promise<void> | undefined): void {
    this.#connections.delete(connection);
    this.#unadmitted.delete(connection);
    this.#updateInterest();
    if (connection.client) this.#service.clients.left(connection.client, lastCommand);
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#retryTimer);
    this.#watcher.close();
    this.#service.addon.closeClientSocket(this.#socket);
    for (const connection of this.#connections) connection.close();
    this.binding.close();
  }

  #admitted(connection: Connection, client: Client): Client {
    this.#unadmitted.delete(connection);
    this.#updateInterest();
    return client;
  }

  #accept(): void {
    let socket = -1;
    try {
      socket = this.#service.addon.accept(this.#socket);
      if (socket < 0) return;
      const connection = new Connection(this.#service.addon, socket, this.#service.dispatch, this);
      this.#connections.add(connection);
      this.#unadmitted.add(connection);
    } catch (error) {
      if (socket >= 0) this.#service.addon.closeClientSocket(socket);
      this.#backOff(error);
    }
    this.#updateInterest();
  }

  /** Without a free descriptor the listener stays readable, and would spin. */
  #backOff(error: unknown): void {
    const endpoint = this.identity();
    const message = `the router cannot accept a connection (${errnoOf(error)}); raise its limit on open files`;
    this.#service.dispatch.refusals.record(
      { tenant: endpoint?.tenant ?? NO_TENANT, endpoint: endpoint?.id, command: 'connection' },
      new Refusal('EMFILE', 'router_full', message),
    );
    this.#retryTimer = setTimeout(() => {
      this.#retryTimer = undefined;
      this.#updateInterest();
    }, ACCEPT_RETRY_MS);
  }

  #updateInterest(): void {
    const accepting = !this.#retryTimer && this.#unadmitted.size < MAX_UNADMITTED_CONNECTIONS;
    if (this.#closed || accepting === this.#accepting) return;
    this.#accepting = accepting;
    this.#watcher.want(accepting, false);
  }
}
