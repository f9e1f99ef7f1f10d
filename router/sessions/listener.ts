import { chmodSync, rmSync } from 'node:fs';
import { errnoOf } from '../../src/common/errors.js';
import type { Watcher } from '../engine/addon.js';
import type { Parts } from '../parts.js';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../registry/registry.js';
import { Client } from './client.js';
import { Connection, type Entrance, NO_TENANT } from './connection.js';

/** Connections that no tenant is charged for yet. Further ones wait in the kernel's backlog. */
export const MAX_UNADMITTED_CONNECTIONS = 32;
const ACCEPT_RETRY_MS = 200;

/** Where a listener reports its clients. */
export interface Roster {
  readonly draining: boolean;
  joined(client: Client): void;
  left(client: Client, freed: Promise<void>): void;
}

/** The socket of one attachment, and the connections that arrived on it. */
export class Listener implements Entrance {
  private readonly socket: number;
  private readonly watcher: Watcher;
  private readonly connections = new Set<Connection>();
  private readonly unadmitted = new Set<Connection>();
  private waitForBinding: { promise: Promise<void>; finish(): void } | undefined;
  private retryTimer: NodeJS.Timeout | undefined;
  private accepting = true;
  private closed = false;

  constructor(
    private readonly parts: Parts,
    private readonly roster: Roster,
    private readonly attachmentId: string,
    private readonly path: string,
  ) {
    rmSync(path, { force: true });
    this.socket = parts.addon.listen(path);
    try {
      // Any user in the container may connect: its mount is the only way past the private directory above.
      chmodSync(path, 0o666);
      this.watcher = parts.addon.watch(this.socket, () => this.accept());
    } catch (error) {
      parts.addon.closeClientSocket(this.socket);
      throw error;
    }
  }

  identity(): Endpoint | undefined {
    return this.parts.registry.attachment(this.attachmentId)?.endpoint;
  }

  async bound(abandoned: () => boolean): Promise<void> {
    const { pendingTimeout } = this.parts.config;
    const deadline = performance.now() + pendingTimeout * 1000;
    while (!this.identity() && !abandoned()) {
      if (this.closed || performance.now() >= deadline) {
        const message =
          `the host has not given this container's device an address within ${pendingTimeout} s; ` +
          'run `verbway doctor` on the host';
        throw new Refusal('ETIMEDOUT', 'attachment_pending', message);
      }
      await this.nextLook();
    }
  }

  /** The attachment has been bound. */
  wake(): void {
    this.waitForBinding?.finish();
  }

  admit(connection: Connection): Client {
    const endpoint = this.identity();
    if (!endpoint) throw new Refusal('ENODEV', 'endpoint_removed', "this container's device has been removed");
    if (this.roster.draining) {
      throw new Refusal('EAGAIN', 'draining', 'the router is draining for an upgrade; try again once it is back');
    }
    const client = new Client(this.parts, endpoint, (why) => connection.close(why));
    this.roster.joined(client);
    this.unadmitted.delete(connection);
    this.updateInterest();
    return client;
  }

  left(connection: Connection, freed: Promise<void>): void {
    this.connections.delete(connection);
    this.unadmitted.delete(connection);
    this.updateInterest();
    if (connection.client) this.roster.left(connection.client, freed);
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.retryTimer);
    this.watcher.close();
    this.parts.addon.closeClientSocket(this.socket);
    rmSync(this.path, { force: true });
    for (const connection of this.connections) connection.close();
    this.wake();
  }

  /** All waiters share one timer, so connections that come and go leave nothing behind for long. */
  private nextLook(): Promise<void> {
    if (this.waitForBinding) return this.waitForBinding.promise;
    let finish = (): void => {};
    const promise = new Promise<void>((resolve) => {
      finish = () => {
        clearTimeout(timer);
        this.waitForBinding = undefined;
        resolve();
      };
      const timer = setTimeout(finish, 250);
    });
    this.waitForBinding = { promise, finish };
    return promise;
  }

  private accept(): void {
    let socket = -1;
    try {
      socket = this.parts.addon.accept(this.socket);
      if (socket < 0) return;
      const connection = new Connection(this.parts, socket, this);
      this.connections.add(connection);
      this.unadmitted.add(connection);
    } catch (error) {
      if (socket >= 0) this.parts.addon.closeClientSocket(socket);
      this.backOff(error);
    }
    this.updateInterest();
  }

  /** Without a free descriptor the listener stays readable, and would spin. */
  private backOff(error: unknown): void {
    const endpoint = this.identity();
    const message = `the router cannot accept a connection (${errnoOf(error)}); raise its limit on open files`;
    this.parts.refusals.record(
      { tenant: endpoint?.tenant ?? NO_TENANT, endpoint: endpoint?.id, command: 'connection' },
      new Refusal('EMFILE', 'router_full', message),
    );
    this.retryTimer = setTimeout(() => {
      this.retryTimer = undefined;
      this.updateInterest();
    }, ACCEPT_RETRY_MS);
  }

  private updateInterest(): void {
    const accepting = !this.retryTimer && this.unadmitted.size < MAX_UNADMITTED_CONNECTIONS;
    if (this.closed || accepting === this.accepting) return;
    this.accepting = accepting;
    this.watcher.want(accepting, false);
  }
}
