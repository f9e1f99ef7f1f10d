import type { Address } from '../engine/addon.js';
import type { QpOnDevice } from '../nic/nic-path.js';
import type { RealQp } from '../nic/real-qp.js';
import type { QpAttributes, QpCapacity } from '../protocol/commands/verbs.js';
import { nameOf, QpEvent, QpMask, QpState, type QpStateName, QpType, type QpTypeName } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import type { Target } from '../registry/registry.js';
import { Owned } from '../sessions/context.js';
import type { Amounts, QpSummary } from '../sessions/resources.js';
import type { ProtectionDomain } from './memory.js';
import { checkSamePath, findPath, NO_LINKS } from './paths.js';
import type { CompletionQueue, SharedReceiveQueue } from './queues.js';
import type { PolicyBound, Verbs } from './verbs.js';

export interface QpChange {
  mask: number;
  epoch: number;
  attr: QpAttributes;
}

export interface QpSettings {
  type: QpTypeName;
  pd: ProtectionDomain;
  sendCq: CompletionQueue;
  recvCq: CompletionQueue;
  srq: SharedReceiveQueue | undefined;
  cap: QpCapacity;
}

/** The permission to reach one peer, or for UD to send and receive at all. Its queues and its state are the library's. */
export class QueuePair extends Owned implements PolicyBound {
  readonly kind = 'QP';
  qpNum = 0;
  /** Its place on the board. */
  slot = -1;
  /** The endpoint that an RC or UC QP is connected to. */
  target: Target | undefined;
  private peerQpNum = 0;
  private hasRoute = false;
  /** The router has taken its route, whatever its library shows. */
  private isCut = false;
  private leaving = false;
  private onDevice: QpOnDevice | undefined;

  constructor(
    private readonly verbs: Verbs,
    readonly settings: QpSettings,
  ) {
    super(settings.pd.context);
  }

  get charge(): Partial<Amounts> {
    return { qps: 1 };
  }

  override get dependencies(): Owned[] {
    const { pd, sendCq, recvCq, srq } = this.settings;
    return srq ? [pd, sendCq, recvCq, srq] : [pd, sendCq, recvCq];
  }

  /** Set for RC and UC on the NIC path. */
  get real(): RealQp | undefined {
    return this.onDevice?.connection;
  }

  /** As its library says, so it is for display only. */
  get state(): QpStateName {
    return (!this.isCut && nameOf(QpState, this.client.board.qpStatus(this.slot).state)) || 'ERR';
  }

  override async activate(): Promise<void> {
    this.slot = this.client.board.takeQpSlot();
    this.onDevice = await this.client.nic?.createQp(this, this.verbs.qpNumbers);
    if (!this.onDevice) this.qpNum = this.verbs.qpNumbers.take();
    this.verbs.qps.set(this.qpNum, this);
  }

  async modify(change: QpChange): Promise<void> {
    const { mask, attr } = change;
    if (attr.qpState === QpState.RESET) {
      await (this.real ? this.real.reset(change.epoch) : this.removeRoute());
      this.isCut = false;
      this.setTarget(undefined);
    } else if (this.settings.type === 'UD') {
      if (attr.qpState === QpState.RTR) await this.addRoute(change, undefined);
    } else if (mask & QpMask.AV) {
      await this.connect(change);
    } else {
      await (this.real?.modify(change) ?? this.client.parts.engine.catchUp(this.client.rings));
    }
  }

  /** Moves it to ERR behind the program's back, with IBV_EVENT_QP_FATAL. */
  fail(): void {
    if (this.leaving || this.client.closed) return;
    const { parts, rings } = this.client;
    this.isCut ||= this.hasRoute || this.real !== undefined;
    if (this.real) {
      void this.real.fail(QpEvent.FATAL);
      return;
    }
    parts.tenants.report(parts.engine.postEvent(rings, QpEvent.FATAL, { qpn: this.qpNum }));
    parts.tenants.report(this.removeRoute());
  }

  applyPolicy(): void {
    const { tenant, endpointId: endpoint, parts } = this.client;
    if (!this.target || this.isCut || parts.registry.mayTalk(tenant, this.target.tenant)) return;
    const message = `QP ${this.qpNum} to ${this.target.ip} was cut: ${tenant} and ${this.target.tenant} are no longer peers`;
    parts.refusals.record({ tenant, endpoint, command: 'connection' }, new Refusal('EPERM', 'policy_changed', message));
    this.fail();
  }

  summary(): QpSummary {
    const { qpNum, state, client, target } = this;
    const peer = target && {
      address: target.ip,
      qpNum: this.peerQpNum,
      endpoint: target.endpointId,
      tenant: target.tenant,
    };
    const owner = { endpoint: client.endpointId, tenant: client.tenant, client: client.id };
    const path = this.real ? 'nic' : client.board.qpStatus(this.slot).isDirect ? 'direct' : 'switch';
    return { qpNum, ...owner, type: this.settings.type, state, path, ...(peer ? { peer } : {}) };
  }

  override deactivate(): Promise<void> {
    this.leaving = true;
    this.verbs.multicast.detachAll(this);
    this.verbs.channels.forget(this);
    return this.real?.destroy() ?? this.removeRoute();
  }

  override async release(): Promise<void> {
    this.verbs.multicast.detachAll(this);
    this.verbs.channels.forget(this);
    this.setTarget(undefined);
    this.verbs.qps.delete(this.qpNum);
    await this.onDevice?.release();
    this.verbs.qpNumbers.release(this.qpNum);
    if (this.slot >= 0) this.client.board.freeQpSlot(this.slot);
  }

  private async connect(change: QpChange): Promise<void> {
    this.real?.checkConnection(change);
    const { address, target } = await findPath(
      this.client,
      change.attr.ahAttr,
      this.real ? NO_LINKS : this.verbs.links,
    );
    if (!target) throw new Refusal('EINVAL', 'bad_attribute', 'only a UD QP can send to a multicast GID');
    checkSamePath(this.client, target);
    if (this.isCut) throw new Refusal('EINVAL', 'bad_transition', 'the QP has failed; move it to RESET first');
    this.setTarget(target);
    this.peerQpNum = change.attr.destQpNum;
    await (this.real?.modify(change) ?? this.addRoute(change, address));
  }

  private addRoute({ epoch, attr }: QpChange, to: Address | undefined): Promise<void> {
    const { qpNum: qpn, slot, settings, client } = this;
    this.verbs.channels.revoke(this);
    this.hasRoute = true;
    const ends = { qpn, to, peerQpn: attr.destQpNum, receivePsn: attr.rqPsn & 0xffffff };
    return client.parts.engine.addRoute(client.rings, {
      ...ends,
      type: QpType[settings.type],
      pd: settings.pd.handle,
      slot,
      epoch,
    });
  }

  private async removeRoute(): Promise<void> {
    // The switch tells a connected peer. Nobody could tell the senders of datagrams, but by taking their channels.
    this.verbs.channels[this.settings.type === 'UD' ? 'revoke' : 'forget'](this);
    if (!this.hasRoute) return;
    this.hasRoute = false;
    await this.client.parts.engine.removeRoute(this.client.rings, this.qpNum);
  }

  private setTarget(target: Target | undefined): void {
    this.target = target;
    if (target && target.tenant !== this.client.tenant) this.verbs.betweenTenants.add(this);
    else this.verbs.betweenTenants.delete(this);
  }
}
