import type { Etcd3 } from 'etcd3';
import { within } from './connection.js';

/** The etcd lease under which this router's host record and addresses live. */
export class Lease {
  /** Undefined until the first grant. */
  id: string | undefined;
  readonly #client: Etcd3;
  readonly #seconds: number;
  #sureUntil = 0;

  constructor(client: Etcd3, seconds: number) {
    this.#client = client;
    this.#seconds = seconds;
  }

  /** False from the moment when etcd may have let it run out. */
  get certain(): boolean {
    return performance.now() < this.#sureUntil;
  }

  /** Renews the lease, or takes a new one if it has run out. Says whether it is still the same. */
  async renew(): Promise<boolean> {
    const asked = performance.now();
    const kept = this.id !== undefined && (await this.#keepAlive(this.id));
    if (!kept) this.id = (await this.#client.leaseClient.leaseGrant({ TTL: this.#seconds }, within())).ID;
    this.#sureUntil = asked + this.#seconds * 1000;
    return kept;
  }

  async revoke(id = this.id): Promise<void> {
    if (id !== undefined) await this.#client.leaseClient.leaseRevoke({ ID: id }, within(1000));
  }

  async #keepAlive(id: string): Promise<boolean> {
    const stream = await this.#client.leaseClient.leaseKeepAlive(within());
    return new Promise((resolve, reject) => {
      stream.on('data', (response) => resolve(Number(response.TTL) > 0));
      stream.on('error', reject).on('end', () => reject(new Error('etcd did not renew the lease')));
      stream.write({ ID: id });
      stream.end();
    });
  }
}
