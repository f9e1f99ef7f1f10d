/** Completion queues and shared receive queues. */

import type { Real } from '../engine/nic.js';
import { createCq, createSrq, destroyCq, destroySrq } from '../protocol/commands/verbs.js';
import { Owned } from '../sessions/context.js';
import type { Amounts } from '../sessions/resources.js';
import { checkLimit } from './limits.js';
import { ProtectionDomain } from './memory.js';
import type { Verbs } from './verbs.js';

/** Its entries live in the library, in the program's own memory. The router only counts it. */
export class CompletionQueue extends Owned {
  readonly kind = 'CQ';

  get charge(): Partial<Amounts> {
    return { cqs: 1 };
  }
}

/** The same, but for the real one on the NIC path. */
export class SharedReceiveQueue extends Owned {
  readonly kind = 'SRQ';
  real: Real<'srq'> | undefined;
  private releaseReal: (() => Promise<void>) | undefined;

  constructor(
    readonly pd: ProtectionDomain,
    readonly maxWr: number,
    readonly maxSge: number,
  ) {
    super(pd.context);
  }

  get charge(): Partial<Amounts> {
    return { srqs: 1 };
  }

  override get dependencies(): Owned[] {
    return [this.pd];
  }

  override async activate(): Promise<void> {
    this.releaseReal = await this.client.nic?.createSrq(this);
  }

  override async deactivate(): Promise<void> {
    if (this.real) await this.client.parts.engine.nic.detachSrq(this.client.rings, this.handle);
  }

  override release(): Promise<void> | undefined {
    return this.releaseReal?.();
  }
}

export function addQueueCommands(verbs: Verbs): void {
  const { table } = verbs.parts;

  table.add(createCq, async (_, { context }) => ({ cq: (await context.add(new CompletionQueue(context))).handle }));
  table.add(destroyCq, ({ cq }, { context }) => context.destroy(CompletionQueue, cq));

  table.add(createSrq, async ({ pd, maxWr, maxSge }, { client, context }) => {
    const limits = verbs.limitsFor(client);
    checkLimit('max_wr', maxWr, limits.maxSrqDepth);
    checkLimit('max_sge', maxSge, limits.maxSrqSge);
    const srq = new SharedReceiveQueue(context.get(ProtectionDomain, pd), maxWr, Math.max(maxSge, 1));
    await context.add(srq);
    return { srq: srq.handle, maxWr: srq.maxWr, maxSge: srq.maxSge };
  });
  table.add(destroySrq, ({ srq }, { context }) => context.destroy(SharedReceiveQueue, srq));
}
