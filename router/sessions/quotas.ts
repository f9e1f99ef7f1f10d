import { readFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import type { QuotaSettings } from '../../src/common/tenant.js';
import { Refusal } from '../protocol/refusal.js';
import { type Amounts, RESOURCES, type Resource } from './resources.js';

/** Kept back from the process's limits for REST, peers, the store, listeners and Node itself. */
const RESERVED_SHARE = 0.25;
const LENT: readonly Resource[] = ['mrs', 'registeredBytes'];

const NOTHING = Object.fromEntries(RESOURCES.map((resource) => [resource, 0])) as Readonly<Amounts>;

function systemLimit(file: string, pattern: RegExp, fallback: number): number {
  try {
    return Number(pattern.exec(readFileSync(file, 'utf8'))?.[1] ?? fallback);
  } catch {
    return fallback;
  }
}

/** For all tenants together. The counts keep the router's own records of the objects within its heap. */
export function routerCaps(maxSharedBytes?: number): Amounts {
  const usable = (limit: number): number => Math.floor(limit * (1 - RESERVED_SHARE));
  return {
    clients: 65536,
    contexts: 65536,
    pds: 2 ** 19,
    qps: 2 ** 18,
    cqs: 2 ** 19,
    srqs: 2 ** 18,
    mrs: 2 ** 21,
    mws: 2 ** 20,
    ahs: 2 ** 19,
    multicastAttachments: 65536,
    cmIds: 2 ** 18,
    descriptors: usable(systemLimit('/proc/self/limits', /^Max open files\s+(\d+)/m, 1024)),
    mappings: usable(systemLimit('/proc/sys/vm/max_map_count', /(\d+)/, 65530)),
    registeredBytes: Number.MAX_SAFE_INTEGER,
    // A library that leaves its pages for the router to touch first has them charged to the router's cgroup.
    sharedBytes: maxSharedBytes ?? usable(Math.min(totalmem(), process.constrainedMemory() || totalmem())),
  };
}

/** Quota that a process was given ahead of its need. */
export interface Loan {
  /** What it is not using now. */
  spare(): Partial<Amounts>;
  /** Has that given back, and the process ask before it takes more. */
  recall(): void;
}

/** Counts what each tenant holds on this host. Lowering a quota takes nothing away; it refuses more. */
export class Quotas {
  readonly #used = new Map<string, Amounts>();
  readonly #total: Amounts = { ...NOTHING };
  readonly #loans = new Map<string, Set<Loan>>();
  readonly #derived = new WeakMap<QuotaSettings, Amounts>();
  readonly #quotaOf: (tenant: string) => QuotaSettings;
  readonly #caps: Amounts;

  constructor(quotaOf: (tenant: string) => QuotaSettings, caps: Amounts) {
    this.#quotaOf = quotaOf;
    this.#caps = caps;
  }

  usage(tenant: string): Amounts {
    const usage = { ...(this.#used.get(tenant) ?? NOTHING) };
    for (const loan of this.#loans.get(tenant) ?? []) {
      for (const [resource, amount] of Object.entries(loan.spare()) as [Resource, number][]) usage[resource] -= amount;
    }
    return usage;
  }

  /** What the tenant could take, if it and the router had only `share` of their limits. */
  room(tenant: string, resource: Resource, share = 1): number {
    const own = this.limits(tenant)[resource] * share - (this.#used.get(tenant)?.[resource] ?? 0);
    return Math.max(0, Math.min(own, this.#caps[resource] * share - this.#total[resource]));
  }

  /** Returns the function that ends it. */
  addLoan(tenant: string, loan: Loan): () => void {
    const loans = this.#loans.get(tenant) ?? new Set();
    this.#loans.set(tenant, loans.add(loan));
    return () => void (loans.delete(loan) && loans.size === 0 && this.#loans.delete(tenant));
  }

  recallLoans(tenant: string): void {
    for (const loan of this.#loans.get(tenant) ?? []) loan.recall();
  }

  limits(tenant: string): Amounts {
    const quota = this.#quotaOf(tenant);
    const limits = this.#derived.get(quota) ?? {
      ...quota,
      clients: 8192,
      pds: 65536,
      srqs: 32768,
      mws: 131072,
      ahs: 65536,
      multicastAttachments: 8192,
      descriptors: Math.min(65536, Math.floor(this.#caps.descriptors / 2)),
      mappings: Math.floor(this.#caps.mappings / 4),
    };
    this.#derived.set(quota, limits);
    return limits;
  }

  /** Takes all of `wanted`, or refuses and takes none. */
  take(tenant: string, wanted: Partial<Amounts>): void {
    const entries = Object.entries(wanted) as [Resource, number][];
    this.#recallFor(tenant, entries);
    const used = this.#used.get(tenant) ?? NOTHING;
    const limits = this.limits(tenant);
    for (const [resource, amount] of entries) {
      if (amount === 0) continue;
      if (used[resource] + amount > limits[resource]) {
        const cure = resource in this.#quotaOf(tenant) ? `, or ask the operator to raise quota.${resource}` : '';
        const figures = `${used[resource]} of ${limits[resource]} in use, ${amount} more wanted`;
        const message = `tenant ${tenant} is at its quota of ${resource} (${figures}); release some${cure}`;
        throw new Refusal('ENOMEM', 'quota_exceeded', message);
      }
      if (this.#total[resource] + amount > this.#caps[resource]) {
        const message = `the router has no more ${resource} for any tenant; release some, or tell the operator`;
        throw new Refusal('ENOMEM', 'router_full', message);
      }
    }
    this.count(tenant, wanted);
  }

  /** Counts what the tenant holds already, whatever its quota. */
  count(tenant: string, held: Partial<Amounts>): void {
    const used = this.#used.get(tenant) ?? { ...NOTHING };
    for (const [resource, amount] of Object.entries(held) as [Resource, number][]) {
      used[resource] += amount;
      this.#total[resource] += amount;
    }
    this.#used.set(tenant, used);
  }

  give(tenant: string, held: Partial<Amounts>): void {
    const used = this.#used.get(tenant);
    if (!used) return;
    for (const [resource, amount] of Object.entries(held) as [Resource, number][]) {
      used[resource] -= amount;
      this.#total[resource] -= amount;
    }
    if (RESOURCES.every((resource) => used[resource] === 0)) this.#used.delete(tenant);
  }

  /** `take`, returning the function that gives it back. Calling that twice gives once. */
  charge(tenant: string, resource: Resource, amount = 1): () => void {
    let held = { [resource]: amount };
    this.take(tenant, held);
    return () => {
      this.give(tenant, held);
      held = {};
    };
  }

  /** Other tenants' loans are recalled only for a request that the tenant's own quota allows. */
  #recallFor(tenant: string, wanted: [Resource, number][]): void {
    const lent = wanted.filter(([resource, amount]) => amount > 0 && LENT.includes(resource));
    const isOverQuota = (): boolean =>
      lent.some(
        ([resource, amount]) => (this.#used.get(tenant)?.[resource] ?? 0) + amount > this.limits(tenant)[resource],
      );
    if (isOverQuota()) this.recallLoans(tenant);
    if (isOverQuota() || lent.every(([resource, amount]) => this.#total[resource] + amount <= this.#caps[resource]))
      return;
    for (const borrower of this.#loans.keys()) this.recallLoans(borrower);
  }
}
