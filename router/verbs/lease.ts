/** `staged` memory costs the router nothing, so its library registers it alone, out of an allowance on the board. */

import { leaseRegions } from '../protocol/commands/verbs.js';
import type { Account } from '../sessions/account.js';
import type { Board } from '../sessions/board.js';
import type { Client } from '../sessions/client.js';
import type { Loan } from '../sessions/quotas.js';
import type { CommandTable } from '../sessions/table.js';
import { checkLimit, SOFT_DEVICE_LIMITS } from './limits.js';

/** In the order of `vw_board.spare`. */
const LEASED = ['mrs', 'registeredBytes'] as const;
type Leased = Record<(typeof LEASED)[number], number>;

/** A process gets as much again as it holds, at least this, and at most a share of what its tenant has left. */
const LEAST_SPARE: Leased = { mrs: 64, registeredBytes: 64 * 2 ** 20 };
const MOST_SHARE = 1 / 8;
/** While the board is this far down, what the process gives back still shows there, and it can draw nothing. */
const RECALLED = -(2n ** 62n);

function leased(of: (resource: keyof Leased, index: number) => number): Leased {
  return { mrs: of('mrs', 0), registeredBytes: of('registeredBytes', 1) };
}

class Lease implements Loan {
  /** Charged to the tenant, whether in use or spare. */
  readonly #held = leased(() => 0);
  #zero = 0n;
  readonly #account: Account;
  readonly #board: Board;

  constructor(account: Account, board: Board) {
    this.#account = account;
    this.#board = board;
  }

  spare(): Leased {
    return leased((resource, index) => this.#believable(resource, this.#board.spare(index)));
  }

  recall(): void {
    this.#setSpare(
      RECALLED,
      leased(() => 0),
    );
  }

  /** `wanted` is in use from now on. */
  grant(wanted: Leased): void {
    this.recall();
    this.#account.take(wanted);
    for (const resource of LEASED) this.#held[resource] += wanted[resource];
    const room = leased((resource) => this.#account.room(resource));
    // At or above its quota, what it gives back may not be its to take again.
    if (LEASED.some((resource) => room[resource] === 0)) return;
    this.#setSpare(
      0n,
      leased((resource) =>
        Math.floor(Math.min(Math.max(this.#held[resource], LEAST_SPARE[resource]), room[resource] * MOST_SHARE)),
      ),
    );
  }

  end(): void {
    this.#account.give(this.#held);
  }

  #believable(resource: keyof Leased, shown: bigint): number {
    return Math.max(0, Math.min(Number(shown - this.#zero), this.#held[resource]));
  }

  #setSpare(zero: bigint, spare: Leased): void {
    const returned = leased((resource, index) =>
      this.#believable(resource, this.#board.exchangeSpare(index, zero + BigInt(spare[resource]))),
    );
    this.#zero = zero;
    this.#account.count(spare);
    this.#account.give(returned);
    for (const resource of LEASED) this.#held[resource] += spare[resource] - returned[resource];
  }
}

export function addLeaseCommand(table: CommandTable): void {
  const leases = new WeakMap<Client, Lease>();
  const open = (client: Client): Lease => {
    const lease = new Lease(client.account, client.board);
    const endLoan = client.account.addLoan(lease);
    client.onClose(() => {
      endLoan();
      lease.end();
    });
    leases.set(client, lease);
    return lease;
  };
  table.add(leaseRegions, ({ regions, bytes }, { client }) => {
    checkLimit('the length', bytes, SOFT_DEVICE_LIMITS.maxMrSize);
    if (!client.isReturning) checkLimit('the number of regions', regions, 1);
    (leases.get(client) ?? open(client)).grant({ mrs: regions, registeredBytes: Number(bytes) });
  });
}
