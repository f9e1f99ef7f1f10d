/** Completion queues and shared receive queues. */
import { errnoOf } from '../../src/common/errors.js';
import {
  createCq,
  createSrq,
  destroyCq,
  destroySrq,
  modifySrq,
  querySrq,
  resizeCq,
} from '../clients/commands/verbs.js';
import { Owned } from '../clients/context.js';
import { Refusal } from '../clients/refusal.js';
import type { Real } from '../engine/nic.js';
import type { Amounts } from '../introspection.js';
import { onDevice } from '../nic/host-device.js';
import { SrqMask } from './constants.js';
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

export class SharedReceiveQueue extends Owned {
  readonly kind = 'SRQ';
  real: Real<'srq'> | undefined;
  private releaseReal: (() => Promise<void>) | undefined;

  constructor(
    readonly pd: ProtectionDomain,
    public maxWr: number,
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
    const { handle: id, maxWr, maxSge, client } = this;
    if (client.nic) this.releaseReal = await client.nic.createSrq(this);
    else await client.parts.engine.createSrq(client.rings, { id, pd: this.pd.handle, maxWr, maxSge });
  }

  async modify(change: { maxWr?: number; limit?: number }): Promise<void> {
    const { parts, rings } = this.client;
    const maxWr = change.maxWr ?? this.maxWr;
    if (maxWr === 0) throw new Refusal('EINVAL', 'bad_attribute', 'max_wr must be at least 1');
    checkLimit('srq_limit', change.limit ?? 0, maxWr);
    if (this.real) {
      if (change.maxWr !== undefined) throw new Refusal('EOPNOTSUPP', 'unsupported', 'the NIC path resizes no SRQ');
      // The receives that were posted before must count against the limit.
      await parts.engine.nic.settle(rings, this.handle);
      await onDevice(parts.engine.nic.srqLimit(this.real, change.limit));
      return;
    }
    try {
      await parts.engine.modifySrq(rings, this.handle, change);
    } catch (error) {
      if (errnoOf(error) !== 'EINVAL') throw error;
      throw new Refusal(
        'EINVAL',
        'bad_attribute',
        `the SRQ cannot shrink to ${maxWr}, below its requests or its limit`,
      );
    }
    this.maxWr = maxWr;
  }

  /** Zero once the limit event has fired. */
  armedLimit(): Promise<number> {
    const { parts, rings } = this.client;
    return this.real ? onDevice(parts.engine.nic.srqLimit(this.real)) : parts.engine.modifySrq(rings, this.handle, {});
  }

  override deactivate(): Promise<void> {
    const { parts, rings } = this.client;
    return this.real ? parts.engine.nic.detachSrq(rings, this.handle) : parts.engine.destroySrq(rings, this.handle);
  }

  override release(): Promise<void> | undefined {
    return this.releaseReal?.();
  }
}

export function addQueueCommands(verbs: Verbs): void {
  const { table } = verbs.parts;

  table.add(createCq, async ({ cqe }, { client, context }) => {
    checkLimit('cqe', cqe, verbs.limitsFor(client).maxCqe);
    return { cq: (await context.add(new CompletionQueue(context))).handle };
  });
  table.add(resizeCq, ({ cq, cqe }, { client, context }) => {
    context.get(CompletionQueue, cq);
    checkLimit('cqe', cqe, verbs.limitsFor(client).maxCqe);
  });
  table.add(destroyCq, ({ cq }, { context }) => context.destroy(context.get(CompletionQueue, cq)));

  table.add(createSrq, async ({ pd, maxWr, maxSge }, { client, context }) => {
    const limits = verbs.limitsFor(client);
    checkLimit('max_wr', maxWr, limits.maxSrqDepth);
    checkLimit('max_sge', maxSge, limits.maxSrqSge);
    const srq = new SharedReceiveQueue(context.get(ProtectionDomain, pd), maxWr, Math.max(maxSge, 1));
    await context.add(srq);
    return { srq: srq.handle, maxWr: srq.maxWr, maxSge: srq.maxSge };
  });
  table.add(modifySrq, ({ srq, mask, maxWr, srqLimit }, { client, context }) => {
    if (mask & SrqMask.MAX_WR) checkLimit('max_wr', maxWr, verbs.limitsFor(client).maxSrqDepth);
    return context.get(SharedReceiveQueue, srq).modify({
      ...(mask & SrqMask.MAX_WR ? { maxWr } : {}),
      ...(mask & SrqMask.LIMIT ? { limit: srqLimit } : {}),
    });
  });
  table.add(querySrq, async (request, { context }) => {
    const srq = context.get(SharedReceiveQueue, request.srq);
    return { maxWr: srq.maxWr, maxSge: srq.maxSge, srqLimit: await srq.armedLimit() };
  });
  table.add(destroySrq, ({ srq }, { context }) => context.destroy(context.get(SharedReceiveQueue, srq)));
}
