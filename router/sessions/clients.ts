import type { Logger } from 'pino';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../registry/registry.js';
import { Account } from './account.js';
import { Client } from './client.js';
import type { Quotas } from './quotas.js';
import type { Amounts } from './resources.js';
import type { FairScheduler } from './scheduler.js';

/** Every connected process. */
export class Clients {
  draining = false;
  #isClosing = false;
  /** A client stays here, marked `closed`, until all that it owned is free. */
  readonly #byEndpoint = new Map<string, Set<Client>>();
  readonly #leaving = new Map<Client, Promise<void>>();
  readonly #quotas: Quotas;
  readonly #scheduler: FairScheduler;
  readonly #log: Logger;

  constructor(quotas: Quotas, scheduler: FairScheduler, log: Logger) {
    this.#quotas = quotas;
    this.#scheduler = scheduler;
    this.#log = log;
  }

  of(endpointId: string): Client[] {
    return [...(this.#byEndpoint.get(endpointId) ?? [])];
  }

  all(): Client[] {
    return [...this.#byEndpoint.values()].flatMap((clients) => [...clients]);
  }

  admit(endpoint: Endpoint, disconnect: Client['disconnect']): Client {
    if (this.draining) {
      throw new Refusal('EAGAIN', 'draining', 'the router is draining for an upgrade; try again once it is back');
    }
    return this.#add(endpoint, new Account(this.#quotas, endpoint.tenant), disconnect);
  }

  /** For a process of the last run that has yet to return, and that was charged `usage`. */
  restore(endpoint: Endpoint, usage: Partial<Amounts>, disconnect: Client['disconnect']): Client {
    const account = new Account(this.#quotas, endpoint.tenant);
    account.reserve(usage);
    const client = this.#add(endpoint, account, disconnect);
    client.isReturning = true;
    return client;
  }

  /** Its connection has closed, perhaps during `lastCommand`. */
  left(client: Client, lastCommand: Promise<void> | undefined): void {
    if (this.#isClosing && client.record) return;
    const { tenant, endpointId: endpoint } = client;
    const freed = client.close(lastCommand, (err) =>
      this.#log.error({ err, tenant, endpoint }, 'could not free part of a client'),
    );
    const forget = (): void => {
      this.#leaving.delete(client);
      const clients = this.#byEndpoint.get(endpoint);
      clients?.delete(client);
      if (clients?.size === 0) this.#byEndpoint.delete(endpoint);
    };
    this.#leaving.set(client, freed.then(forget));
  }

  /** Resolves once these clients are disconnected and freed. */
  async disconnect(clients: Client[]): Promise<void> {
    for (const client of clients) client.disconnect();
    await Promise.all(clients.map((client) => this.#leaving.get(client)));
  }

  /**
   * For a shutdown, in which `hangUp` closes every connection. Those that the next router will have are left as they
   * are, so that no peer hears of it. Resolves once the others are freed.
   */
  async close(hangUp: () => void): Promise<void> {
    this.#isClosing = true;
    hangUp();
    await Promise.all(this.#leaving.values());
  }

  #add(endpoint: Endpoint, account: Account, disconnect: Client['disconnect']): Client {
    const client = new Client(endpoint, account, this.#scheduler, disconnect);
    this.#byEndpoint.set(endpoint.id, (this.#byEndpoint.get(endpoint.id) ?? new Set()).add(client));
    return client;
  }
}
