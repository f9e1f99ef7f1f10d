import {
  attachMulticast,
  checkQp,
  createQp,
  destroyQp,
  detachMulticast,
  modifyQp,
  type QpCapacity,
} from '../protocol/commands/verbs.js';
import { nameOf, QpType } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import type { CommandTable } from '../sessions/table.js';
import { checkLimit, checkXrc, type DeviceLimits } from './limits.js';
import { ProtectionDomain } from './memory.js';
import type { Multicast } from './multicast.js';
import type { Paths } from './paths.js';
import type { QpTable } from './qp-table.js';
import { QueuePair } from './queue-pair.js';
import { CompletionQueue, SharedReceiveQueue } from './queues.js';

/** A QP with an SRQ has no receive queue, and its receive capacities are ignored. */
function grantCapacity(asked: QpCapacity, hasSrq: boolean, limits: DeviceLimits): QpCapacity {
  const cap = {
    ...asked,
    maxSendSge: Math.max(asked.maxSendSge, 1),
    maxRecvWr: hasSrq ? 0 : asked.maxRecvWr,
    maxRecvSge: hasSrq ? 0 : Math.max(asked.maxRecvSge, 1),
  };
  checkLimit('max_send_wr', cap.maxSendWr, limits.maxQueueDepth);
  checkLimit('max_recv_wr', cap.maxRecvWr, limits.maxQueueDepth);
  checkLimit('max_send_sge', cap.maxSendSge, limits.maxSge);
  checkLimit('max_recv_sge', cap.maxRecvSge, limits.maxSge);
  checkLimit('max_inline_data', cap.maxInlineData, limits.maxInlineData);
  return cap;
}

export function addQpCommands(table: CommandTable, qps: QpTable, paths: Paths, multicast: Multicast): void {
  table.add(createQp, async (request, { context }) => {
    const type = nameOf(QpType, request.qpType);
    if (!type) {
      const message = `QP type ${request.qpType} is not supported; use RC, UC, UD or XRC`;
      throw new Refusal('EOPNOTSUPP', 'unsupported', message, { quiet: true });
    }
    const pd = context.get(ProtectionDomain, request.pd);
    if (type === 'XRC_SEND') checkXrc(pd.plane.limits);
    const settings = {
      type,
      pd,
      sendCq: context.get(CompletionQueue, request.sendCq),
      recvCq: context.get(CompletionQueue, request.recvCq),
      srq: request.srq === 0 ? undefined : context.get(SharedReceiveQueue, request.srq),
      cap: grantCapacity(request.cap, request.srq !== 0 || type === 'XRC_SEND', pd.plane.limits),
    };
    const qp = await context.add(new QueuePair(settings, paths, qps));
    return { qp: qp.handle, qpNum: qp.qpNum, slot: qp.slot, cap: qp.settings.cap };
  });

  table.add(modifyQp, ({ qp, ...change }, { context }) => context.get(QueuePair, qp).modify(change));
  table.add(checkQp, ({ qp }, { context }) => context.get(QueuePair, qp).check());

  table.add(destroyQp, ({ qp }, { context }) => {
    if (multicast.isAttached(context.get(QueuePair, qp, 'ENOENT'))) {
      throw new Refusal('EBUSY', 'object_in_use', 'the QP is attached to a multicast group; detach it first');
    }
    return context.destroy(QueuePair, qp);
  });

  table.add(attachMulticast, ({ qp, gid }, { context }) => multicast.attach(context.get(QueuePair, qp), gid));
  table.add(detachMulticast, ({ qp, gid }, { context }) => multicast.detach(context.get(QueuePair, qp), gid));
}
