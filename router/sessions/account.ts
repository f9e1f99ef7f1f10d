import type { Loan, Quotas } from './quotas.js';
import type { Amounts, Resource } from './resources.js';

type Entries = [Resource, number][];

/** One process's side of `Quotas`, which describes the calls. */
export class Account {
  /** All that is charged through it. */
  readonly held: Partial<Amounts> = {};
  onChange: (() => void) | undefined;
  /** The part of `held` that is for objects which have yet to be declared again. */
  #reserved: Partial<Amounts> | undefined;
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

  /** Charges what the process held before a restart, whatever the quota is now. `take` uses that up first. */
  reserve(amounts: Partial<Amounts>): void {
    this.count(amounts);
    this.#reserved = { ...amounts };
  }

  endReservation(): void {
    if (this.#reserved) this.give(this.#reserved);
    this.#reserved = undefined;
  }

  take(wanted: Partial<Amounts>): void {
    const reserved = this.#reserved;
    const more = reserved ? beyond(wanted, reserved) : wanted;
    this.#quotas.take(this.#tenant, more);
    if (reserved) this.#reserved = beyond(reserved, wanted);
    this.#note(more, 1);
  }

  count(held: Partial<Amounts>): void {
    this.#quotas.count(this.#tenant, held);
    this.#note(held, 1);
  }

  give(held: Partial<Amounts>): void {
    this.#quotas.give(this.#tenant, held);
    this.#note(held, -1);
  }

  charge(resource: Resource, amount = 1): () => void {
    let held = { [resource]: amount };
    this.take(held);
    return () => {
      this.give(held);
      held = {};
    };
  }

  addLoan(loan: Loan): () => void {
    return this.#quotas.addLoan(this.#tenant, loan);
  }

  #note(amounts: Partial<Amounts>, sign: 1 | -1): void {
    for (const [resource, amount] of Object.entries(amounts) as Entries) {
      this.held[resource] = (this.held[resource] ?? 0) + sign * amount;
    }
    this.onChange?.();
  }
}

/** How far each of `amounts` exceeds its like in `others`. */
function beyond(amounts: Partial<Amounts>, others: Partial<Amounts>): Partial<Amounts> {
  const entries = Object.entries(amounts) as Entries;
  return Object.fromEntries(entries.map(([name, amount]) => [name, Math.max(0, amount - (others[name] ?? 0))]));
}
