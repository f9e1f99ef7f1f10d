import { ipOfGid } from '../../src/common/addresses.js';
import type { QpCapacity } from '../protocol/commands/verbs.js';
import { nameOf, QpMask, QpState, type QpTypeName } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import type { Target } from '../registry/registry.js';
import type { Client } from '../sessions/client.js';
import type { Owned } from '../sessions/context.js';
import type { Amounts } from '../sessions/resources.js';
import type { PlacedQp, QpChange, QpPath } from './data-plane.js';
import { claimKeptQp, type KeptPeer, type KeptQp, keptPeerOf, keptQpKey } from './kept-qps.js';
import type { ProtectionDomain } from './memory.js';
import { VerbsObject } from './object.js';
import type { Path, Paths } from './paths.js';
import type { CompletionQueue, SharedReceiveQueue } from './queues.js';

export interface QpSettings {
  type: QpTypeName;
  pd: ProtectionDomain;
  sendCq: CompletionQueue;
  recvCq: CompletionQueue;
  srq: SharedReceiveQueue | undefined;
  cap: QpCapacity;
}

export interface QpSummary {
  qpNum: number;
  endpoint: string;
  tenant: string;
  client: number;
  type: QpTypeName | 'XRC_RECV';
  state: 'RESET' | 'INIT' | 'RTR' | 'RTS' | 'SQD' | 'SQE' | 'ERR';
  /** What its requests take now. */
  path: QpPath;
  /** Present once an RC or UC QP has reached RTR. `address` is the overlay IP that the program named. */
  peer?: { address: string; qpNum: number; endpoint: string; tenant: string };
}

/** A QP as policy and the operator see it: a `QueuePair`, or an XRC target. */
export interface ListedQp {
  readonly qpNum: number;
  readonly client: Client;
  readonly target: Target | undefined;
  readonly isUsable: boolean;
  fail(): void;
  stop(): void;
  summary(): QpSummary;
}

/** Follows the QPs of all clients. */
export interface QpObserver {
  added(qp: ListedQp): void;
  /** Its `target` has changed. */
  aimed(qp: ListedQp): void;
  removed(qp: ListedQp): void;
  /** Throws if the QP is about to be aimed at its own endpoint, when another with that address was meant. */
  checkAim(qp: ListedQp, target: Target, qpNum: number): void;
}

export function summaryOf(
  { qpNum, client }: ListedQp,
  status: Pick<QpSummary, 'type' | 'state' | 'path'>,
  peer: { target: Target; qpNum: number } | undefined,
): QpSummary {
  const summary = { qpNum, endpoint: client.endpointId, tenant: client.tenant, client: client.id, ...status };
  if (!peer) return summary;
  const { ip: address, endpointId: endpoint, tenant } = peer.target;
  return { ...summary, peer: { address, qpNum: peer.qpNum, endpoint, tenant } };
}

/** The permission to reach one peer, or for UD to send and receive at all. Its queues and its state are the library's. */
export class QueuePair extends VerbsObject<PlacedQp> {
  readonly kind = 'QP';
  /** Its place on the board. */
  slot = -1;
  #peer: { target: Target; qpNum: number } | undefined;
  /** From before a restart, until it is declared again. */
  #keptPeer: KeptPeer | undefined;
  /** `cut`: the router has taken its route, whatever its library shows. */
  #standing: 'usable' | 'cut' | 'leaving' = 'usable';
  readonly #paths: Paths;
  readonly #observer: QpObserver;

  constructor(
    readonly settings: QpSettings,
    paths: Paths,
    observer: QpObserver,
  ) {
    super(settings.pd.client, settings.pd.plane);
    this.#paths = paths;
    this.#observer = observer;
  }

  get charge(): Partial<Amounts> {
    return { qps: 1 };
  }

  override get dependencies(): Owned[] {
    const { pd, sendCq, recvCq, srq } = this.settings;
    return srq ? [pd, sendCq, recvCq, srq] : [pd, sendCq, recvCq];
  }

  get qpNum(): number {
    return this.active.qpNum;
  }

  /** The endpoint that an RC or UC QP is connected to. */
  get target(): Target | undefined {
    return this.#peer?.target;
  }

  get isUsable(): boolean {
    return this.#standing === 'usable';
  }

  override async activate(): Promise<void> {
    const { type, pd, srq, cap } = this.settings;
    const kept = claimKeptQp(this.client, this.handle);
    this.#keptPeer = kept?.peer;
    this.slot = kept?.slot ?? this.client.board.takeQpSlot();
    this.placed = await this.plane.addQp({
      client: this.client,
      slot: this.slot,
      qpNum: kept?.qpNum,
      type,
      pd,
      srq,
      cap,
    });
    this.#save();
    this.#observer.added(this);
  }

  async modify(change: QpChange): Promise<void> {
    if (change.attr.qpState === QpState.RESET) {
      await this.active.reset(change.epoch);
      this.#standing = 'usable';
      this.#peer = this.#keptPeer = undefined;
      this.#save();
      this.#observer.aimed(this);
    } else if (this.settings.type !== 'UD' && change.mask & QpMask.AV) {
      await this.#connect(change);
    } else {
      await this.active.modify(change);
    }
  }

  check(): Promise<void> {
    return this.active.check();
  }

  /** Moves it to ERR behind the program's back, with IBV_EVENT_QP_FATAL. */
  fail(): void {
    if (this.#standing !== 'leaving' && !this.client.closed && this.active.fail()) this.#standing = 'cut';
    this.#save();
  }

  /** It has gone to ERR by itself. */
  stop(): void {
    this.active.stop();
  }

  /** The state and the path are as its library says, so they are for display only. */
  summary(): QpSummary {
    const shown = nameOf(QpState, this.client.board.qpStatus(this.slot).state);
    const state = (this.#standing !== 'cut' && shown) || 'ERR';
    return summaryOf(this, { type: this.settings.type, state, path: this.active.path }, this.#peer);
  }

  override deactivate(): Promise<void> {
    this.#standing = 'leaving';
    return super.deactivate();
  }

  override async release(): Promise<void> {
    this.#standing = 'leaving';
    this.#save();
    if (this.placed) this.#observer.removed(this);
    await super.release();
    if (this.slot >= 0) this.client.board.freeQpSlot(this.slot);
  }

  async #connect(change: QpChange): Promise<void> {
    const { active } = this;
    active.checkConnection(change);
    const outside = this.isUsable && active.findOutside?.(change);
    if (outside) {
      // Its rdma_cm connection answers to policy, not the QP.
      this.#peer = { target: outside.target, qpNum: change.attr.destQpNum };
      return outside.connect();
    }
    const { address, target } = await this.#findPath(change);
    if (!this.isUsable) throw new Refusal('EINVAL', 'bad_transition', 'the QP has failed; move it to RESET first');
    this.#observer.checkAim(this, target, change.attr.destQpNum);
    this.#peer = { target, qpNum: change.attr.destQpNum };
    this.#save();
    this.#observer.aimed(this);
    await active.connect(change, target, address);
  }

  async #findPath({ attr: { ahAttr, destQpNum } }: QpChange): Promise<Required<Path>> {
    const { endpoint, isReturning } = this.client;
    const kept = this.#keptPeer;
    if (kept && isReturning && kept.qpNum === destQpNum && kept.ip === ipOfGid(ahAttr.dgid)) {
      return this.#paths.findAgain(endpoint, kept).catch((error: unknown) => {
        this.#keptPeer = undefined;
        this.fail();
        throw error;
      });
    }
    return this.#paths.connect(endpoint, ahAttr, { withoutLink: this.active.path === 'nic' });
  }

  #save(): void {
    this.client.record?.set(keptQpKey(this.handle), (): KeptQp | undefined => {
      if (this.#standing === 'leaving') return undefined;
      return { qpNum: this.qpNum, slot: this.slot, peer: this.isUsable ? this.#describePeer() : undefined };
    });
  }

  #describePeer(): KeptPeer | undefined {
    return this.#peer ? keptPeerOf(this.client, this.#peer.target, this.#peer.qpNum) : this.#keptPeer;
  }
}
