/** What a context holds of the XRC objects that processes share. */
import type { Client } from '../../sessions/client.js';
import { Owned } from '../../sessions/context.js';
import type { Amounts } from '../../sessions/resources.js';
import type { ProtectionDomain } from '../memory.js';
import { type CompletionQueue, SharedReceiveQueue } from '../queues.js';
import type { XrcDomain } from './domain.js';
import { type KeptTarget, keptOf, save } from './kept.js';
import type { Holder, XrcTarget } from './target.js';

export class XrcDomainHandle extends Owned {
  readonly kind = 'XRCD';

  constructor(
    client: Client,
    readonly domain: XrcDomain<XrcTarget>,
    readonly hold: () => void,
    readonly letGo: () => void,
  ) {
    super(client);
  }

  get charge(): Partial<Amounts> {
    return { pds: 1 };
  }

  override async activate(): Promise<void> {
    this.hold();
  }

  override release(): void {
    this.letGo();
  }
}

export class XrcQueue extends SharedReceiveQueue {
  /** 0 until it is active. */
  srqNum = 0;

  constructor(
    readonly xrcd: XrcDomainHandle,
    readonly cq: CompletionQueue,
    ...shape: [pd: ProtectionDomain, maxWr: number, maxSge: number]
  ) {
    super(...shape);
  }

  override get dependencies(): Owned[] {
    return [this.pd, this.cq, this.xrcd];
  }

  override async activate(): Promise<void> {
    await super.activate();
    const { srqNum, connected } = this.xrcd.domain.addQueue(this, keptOf(this.client, 'xrcSrq', this.handle));
    this.srqNum = srqNum;
    save(this.client, 'xrcSrq', this.handle, () => srqNum);
    await connected;
  }

  override async release(): Promise<void> {
    save(this.client, 'xrcSrq', this.handle);
    if (this.srqNum !== 0) await this.xrcd.domain.removeQueue(this.srqNum);
    await super.release();
  }
}

/** How targets come, go and are heard of. */
export interface Targets {
  /** Makes a new one for `qpNum` 0, and for one that was `kept` and is not back yet. */
  hold(xrcd: XrcDomainHandle, qpNum: number, holder: Holder, kept: KeptTarget | undefined): XrcTarget;
  letGo(xrcd: XrcDomainHandle, target: XrcTarget, holder: Holder): Promise<void>;
  tellOfFailure(client: Client, handle: number): void;
}

export class XrcTargetHandle extends Owned implements Holder {
  readonly kind = 'QP';
  #target: XrcTarget | undefined;
  readonly #targets: Targets;
  readonly #wanted: number;

  constructor(
    readonly client: Client,
    readonly xrcd: XrcDomainHandle,
    qpNum: number,
    targets: Targets,
  ) {
    super(client);
    this.#wanted = qpNum;
    this.#targets = targets;
  }

  get charge(): Partial<Amounts> {
    return { qps: 1 };
  }

  override get dependencies(): Owned[] {
    return [this.xrcd];
  }

  /** For use once a context holds this. */
  get target(): XrcTarget {
    return this.#target as XrcTarget;
  }

  override async activate(): Promise<void> {
    const kept = keptOf<KeptTarget>(this.client, 'xrcTarget', this.handle);
    this.#target = this.#targets.hold(this.xrcd, kept?.qpNum ?? this.#wanted, this, kept);
    this.save();
    await this.#target.reconnect();
  }

  override async release(): Promise<void> {
    save(this.client, 'xrcTarget', this.handle);
    if (this.#target) await this.#targets.letGo(this.xrcd, this.#target, this);
  }

  save(): void {
    save(this.client, 'xrcTarget', this.handle, () => this.target.describe());
  }

  tellOfFailure(): void {
    if (!this.client.closed) this.#targets.tellOfFailure(this.client, this.handle);
  }
}
