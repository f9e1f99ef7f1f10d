/** Completion queues and shared receive queues. */

import { createCq, createSrq, destroyCq, destroySrq } from '../protocol/commands/verbs.js';
import { Owned } from '../sessions/context.js';
import type { Amounts } from '../sessions/resources.js';
import type { CommandTable } from '../sessions/table.js';
import { checkLimit } from './limits.js';
import { ProtectionDomain } from './memory.js';
import { VerbsObject } from './object.js';

/** Its entries live in the library, in the program's own memory. The router only counts it. */
export class CompletionQueue extends Owned {
  readonly kind = 'CQ';

  get charge(): Partial<Amounts> {
    return { cqs: 1 };
  }
}

/** The same, but for the real one on the NIC path. */
export class SharedReceiveQueue extends VerbsObject {
  readonly kind = 'SRQ';

  constructor(
    readonly pd: ProtectionDomain,
    readonly maxWr: number,
    readonly maxSge: number,
  ) {
    super(pd.client, pd.plane);
  }

  get charge(): Partial<Amounts> {
    return { srqs: 1 };
  }

  override get dependencies(): Owned[] {
    return [this.pd];
  }

  override async activate(): Promise<void> {
    this.placed = await this.plane.addSharedQueue(this);
  }
}

/** The arguments for a `SharedReceiveQueue`. */
export function grantSrq(
  pd: ProtectionDomain,
  asked: { maxWr: number; maxSge: number },
): [ProtectionDomain, number, number] {
  checkLimit('max_wr', asked.maxWr, pd.plane.limits.maxSrqDepth);
  checkLimit('max_sge', asked.maxSge, pd.plane.limits.maxSrqSge);
  return [pd, asked.maxWr, Math.max(asked.maxSge, 1)];
}

export function addQueueCommands(table: CommandTable): void {
  table.add(createCq, async (_, { client, context }) => ({
    cq: (await context.add(new CompletionQueue(client))).handle,
  }));
  table.add(destroyCq, ({ cq }, { context }) => context.destroy(CompletionQueue, cq));

  table.add(createSrq, async (request, { context }) => {
    const srq = new SharedReceiveQueue(...grantSrq(context.get(ProtectionDomain, request.pd), request));
    await context.add(srq);
    return { srq: srq.handle, maxWr: srq.maxWr, maxSge: srq.maxSge };
  });
  table.add(destroySrq, ({ srq }, { context }) => context.destroy(SharedReceiveQueue, srq));
}
