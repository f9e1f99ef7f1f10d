import type { Loan, Quotas } from './quotas.js';
import type { Amounts, Resource } from './resources.js';

/** One tenant's side of `Quotas`, which describes the calls. */
export class Account {
  readonly #quotas: Quotas;
  readonly #tenant: string;

  constructor(quotas: Quotas, tenant: string) {
    this.#quotas = quotas;
    this.#tenant = tenant;
  }

  get limits(): Amounts {
    return this.#quotas.limits(this.#tenant);
  }

  room(resource: Resource, share?: number): number {
    return this.#quotas.room(this.#tenant, resource, share);
  }

  take(wanted: Partial<Amounts>): void {
    this.#quotas.take(this.#tenant, wanted);
  }

  count(held: Partial<Amounts>): void {
    this.#quotas.count(this.#tenant, held);
  }

  give(held: Partial<Amounts>): void {
    this.#quotas.give(this.#tenant, held);
  }

  charge(resource: Resource, amount?: number): () => void {
    return this.#quotas.charge(this.#tenant, resource, amount);
  }

  addLoan(loan: Loan): () => void {
    return this.#quotas.addLoan(this.#tenant, loan);
  }
}
