import type { Etcd3 } from 'etcd3';
import { BRIEFLY_MS, type CallOptions, type Members } from './members.js';

export async function grantLease(members: Members, seconds: number): Promise<string> {
  return (await members.call((etcd, options) => etcd.leaseClient.leaseGrant({ TTL: seconds }, options))).ID;
}

async function keepAlive(etcd: Etcd3, id: string, options: CallOptions): Promise<boolean> {
  const stream = await etcd.leaseClient.leaseKeepAlive(options);
  return new Promise((resolve, reject) => {
    stream.on('data', (response) => resolve(Number(response.TTL) > 0));
    stream.on('error', reject).on('end', () => reject(new Error('etcd did not renew the lease')));
    stream.write({ ID: id });
    stream.end();
  });
}

/** The etcd lease under which this router's host record and addresses live. */
export class Lease {
  /** Undefined until the first grant. */
  id: string | undefined;
  readonly #members: Members;
  readonly #seconds: number;
  #sureUntil = 0;

  constructor(members: Members, seconds: number) {
    this.#members = members;
    this.#seconds = seconds;
  }

  /** False from the moment when etcd may have let it run out. */
  get certain(): boolean {
    return performance.now() < this.#sureUntil;
  }

  /** Renews the lease, or takes a new one if it has run out. Says whether it is still the same. */
  async renew(): Promise<boolean> {
    const asked = performance.now();
    const { id } = this;
    const kept = id !== undefined && (await this.#members.call((etcd, options) => keepAlive(etcd, id, options)));
    if (!kept) this.id = await grantLease(this.#members, this.#seconds);
    this.#sureUntil = asked + this.#seconds * 1000;
    return kept;
  }

  async revoke(id = this.id): Promise<void> {
    if (id === undefined) return;
    await this.#members.call((etcd, options) => etcd.leaseClient.leaseRevoke({ ID: id }, options), BRIEFLY_MS);
  }
}
