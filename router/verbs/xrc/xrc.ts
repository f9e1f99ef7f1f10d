/** The XRC domains of all endpoints, and their commands. */
import type { Engine } from '../../engine/addon.js';
import type { RequestOf } from '../../protocol/commands/command.js';
import {
  closeXrcd,
  closeXrcTarget,
  createXrcSrq,
  modifyXrcTarget,
  openXrcd,
  openXrcTarget,
  queryXrcTarget,
} from '../../protocol/commands/xrc.js';
import { QpEvent } from '../../protocol/constants.js';
import { Refusal } from '../../protocol/refusal.js';
import type { Client } from '../../sessions/client.js';
import type { CommandTable } from '../../sessions/table.js';
import { type PlanesOf, planeAt } from '../data-plane.js';
import { checkXrc } from '../limits.js';
import { ProtectionDomain } from '../memory.js';
import type { Paths } from '../paths.js';
import type { QpTable } from '../qp-table.js';
import { CompletionQueue, grantSrq } from '../queues.js';
import { XrcDomain } from './domain.js';
import { type Targets, XrcDomainHandle, XrcQueue, XrcTargetHandle } from './handles.js';
import type { KeptTarget, KeptXrc } from './kept.js';
import type { XrcPlane } from './leg.js';
import { type Holder, type Surroundings, XrcTarget } from './target.js';

export class Xrc implements Targets {
  /** By endpoint and file. */
  readonly #shared = new Map<string, { domain: XrcDomain<XrcTarget>; handles: number }>();
  readonly #targetsByLeg = new Map<number, XrcTarget>();
  readonly #plane: XrcPlane;
  readonly #engine: Pick<Engine, 'postEvent'>;
  readonly #qps: QpTable;
  readonly #kept: KeptXrc;
  readonly #around: Surroundings;

  constructor(
    plane: XrcPlane,
    engine: Pick<Engine, 'postEvent'>,
    qps: QpTable,
    paths: Paths,
    kept: KeptXrc,
    report: Surroundings['report'],
  ) {
    this.#kept = kept;
    this.#plane = plane;
    this.#engine = engine;
    this.#qps = qps;
    this.#around = { paths, observer: qps, report };
  }

  addCommands(table: CommandTable, planesOf: PlanesOf): void {
    table.add(openXrcd, async (request, { client, context }) => {
      checkXrc(planeAt(planesOf(client.endpoint), context.device).limits);
      return { xrcd: (await context.add(this.#open(client, request))).handle };
    });
    table.add(closeXrcd, ({ xrcd }, { context }) => context.destroy(XrcDomainHandle, xrcd));

    table.add(createXrcSrq, async (request, { context }) => {
      const [xrcd, cq] = [context.get(XrcDomainHandle, request.xrcd), context.get(CompletionQueue, request.cq)];
      const shape = grantSrq(context.get(ProtectionDomain, request.pd), request);
      const { handle, maxWr, maxSge, srqNum } = await context.add(new XrcQueue(xrcd, cq, ...shape));
      return { srq: handle, maxWr, maxSge, srqNum };
    });

    table.add(openXrcTarget, async ({ xrcd, qpNum }, { client, context }) => {
      const held = await context.add(new XrcTargetHandle(client, context.get(XrcDomainHandle, xrcd), qpNum, this));
      return { qp: held.handle, qpNum: held.target.qpNum };
    });
    table.add(queryXrcTarget, ({ qp }, { context }) => ({ attr: context.get(XrcTargetHandle, qp).target.attr }));
    table.add(modifyXrcTarget, ({ qp, from, mask, attr }, { context }) =>
      context.get(XrcTargetHandle, qp).target.modify(from, mask, attr),
    );
    table.add(closeXrcTarget, ({ qp }, { context }) => context.destroy(XrcTargetHandle, qp));
  }

  /** The engine reports that a QP has gone to ERR by itself. False unless it is a leg. */
  failed(number: number, reason: string): boolean {
    const target = this.#targetsByLeg.get(number);
    if (target) this.#qps.stopped(target, reason);
    return target !== undefined;
  }

  hold({ domain }: XrcDomainHandle, qpNum: number, holder: Holder, kept: KeptTarget | undefined): XrcTarget {
    const make = (number: number): XrcTarget => new XrcTarget(number, holder.client, this.#around, kept);
    const target = domain.target(qpNum) ?? (qpNum === 0 || kept ? domain.addTarget(make, kept?.qpNum) : undefined);
    if (!target) throw new Refusal('EINVAL', 'bad_handle', `this XRC domain has no receive QP ${qpNum}`);
    target.holders.add(holder);
    this.#qps.added(target);
    return target;
  }

  async letGo({ domain }: XrcDomainHandle, target: XrcTarget, holder: Holder): Promise<void> {
    target.holders.delete(holder);
    if (target.holders.size > 0) return;
    this.#qps.removed(target);
    await domain.removeTarget(target.qpNum);
  }

  tellOfFailure(client: Client, handle: number): void {
    this.#around.report(this.#engine.postEvent(client.rings, QpEvent.FATAL, { srq: handle }));
  }

  /** Its `claim` also gives the numbers that are kept for the client's endpoint. */
  #planeFor(client: Client): XrcPlane {
    const plane = this.#plane;
    return {
      qpNumbers: {
        take: () => plane.qpNumbers.take(),
        claim: (number) => this.#kept.claim(client, number),
        release: (number) => plane.qpNumbers.release(number),
      },
      addNumberedQp: (spec, qpNum, onRelease) => plane.addNumberedQp(spec, qpNum, onRelease),
    };
  }

  /** The errnos are the kernel's. */
  #open(
    client: Client,
    { device, inode, isShared, creates, isExclusive }: RequestOf<typeof openXrcd>,
  ): XrcDomainHandle {
    const key = `${client.endpointId} ${device} ${inode}`;
    const known = isShared ? this.#shared.get(key) : undefined;
    if (isShared && !known && !creates && !client.isReturning) {
      throw new Refusal('EAGAIN', 'bad_handle', 'the file has no XRC domain yet, and O_CREAT is not set', {
        quiet: true,
      });
    }
    if (known && isExclusive && !client.isReturning) {
      throw new Refusal('EINVAL', 'object_in_use', 'the file has an XRC domain, and O_EXCL is set', { quiet: true });
    }
    const entry = known ?? { domain: new XrcDomain(this.#planeFor(client), this.#targetsByLeg), handles: 0 };
    const count = (change: number) => (): void => {
      entry.handles += change;
      if (isShared && entry.handles > 0) this.#shared.set(key, entry);
      else if (isShared) this.#shared.delete(key);
    };
    return new XrcDomainHandle(client, entry.domain, count(1), count(-1));
  }
}
