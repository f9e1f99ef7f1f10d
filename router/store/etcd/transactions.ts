import { randomUUID } from 'node:crypto';
import type { ICompare, IRequestOp, ITxnRequest } from 'etcd3';
import { grantLease } from './lease.js';
import type { Members } from './members.js';
import { MARKER_KEY, receiptKey } from './records.js';

const RECEIPT_SECONDS = 60;

export interface Outcome {
  /** Whether the conditions held. */
  succeeded: boolean;
  revision: string;
}

export function put(key: string, value: string, lease?: string): IRequestOp {
  return { request_put: { key: Buffer.from(key), value: Buffer.from(value), lease } };
}

export function remove(key: string): IRequestOp {
  return { request_delete_range: { key: Buffer.from(key) } };
}

/** A missing key has revision 0. */
export function hasRevision(key: string, revision: number): ICompare {
  return { key: Buffer.from(key), target: 'Mod', result: 'Equal', mod_revision: revision };
}

export function exists(key: string): ICompare {
  return { ...hasRevision(key, 0), result: 'Greater' };
}

/**
 * Writes that take effect once, however many members are asked. Each leaves a receipt, and a copy that finds the
 * receipt only reads it. A hung member may wake after the receipt has gone, but then etcd refuses the copy, which names
 * the receipt's expired lease.
 */
export class Transactions {
  readonly #members: Members;
  #lease: { id: Promise<string>; usableUntil: number } | undefined;

  constructor(members: Members) {
    this.#members = members;
  }

  /** Touches the marker whether or not the conditions hold. */
  async commit(compare: ICompare[], writes: IRequestOp[]): Promise<Outcome> {
    try {
      const [receipt, lease] = [receiptKey(randomUUID()), await this.#receiptLease()];
      const success = [...writes, put(receipt, 'true', lease)];
      const guarded = { compare, success, failure: [put(receipt, 'false', lease)] };
      const request: ITxnRequest = {
        compare: [hasRevision(receipt, 0)],
        success: [{ request_txn: guarded }, put(MARKER_KEY, '')],
        failure: [{ request_range: { key: Buffer.from(receipt) } }],
      };
      const { header, responses } = await this.#members.call((etcd, options) => etcd.kv.txn(request, options));
      const earlier = responses[0]?.response_range?.kvs[0];
      if (earlier) return { succeeded: earlier.value.toString() === 'true', revision: earlier.mod_revision };
      return { succeeded: responses[0]?.response_txn.succeeded === true, revision: header.revision };
    } catch (error) {
      this.#lease = undefined;
      throw error;
    }
  }

  #receiptLease(): Promise<string> {
    const now = performance.now();
    if (!this.#lease || now > this.#lease.usableUntil) {
      this.#lease = { id: grantLease(this.#members, RECEIPT_SECONDS), usableUntil: now + (RECEIPT_SECONDS * 1000) / 2 };
    }
    return this.#lease.id;
  }
}
