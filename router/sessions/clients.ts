import type { Logger } from 'pino';
import { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../registry/registry.js';
import { Account } from './account.js';
import { Client } from './client.js';
import type { Quotas } from './quotas.js';
import type { FairScheduler } from './scheduler.js';

/** Every connected process. */
export class Clients {
  draining = false;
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
    const client = new Client(endpoint, new Account(this.#quotas, endpoint.tenant), this.#scheduler, disconnect);
    this.#byEndpoint.set(endpoint.id, (this.#byEndpoint.get(endpoint.id) ?? new Set()).add(client));
    return client;
  }

  /** Its connection has closed, perhaps during `lastCommand`. */
  left(client: Client, lastCommand: Promise<void> | undefined): void {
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
}
