import { errnoOf } from '../../src/common/errors.js';
import { type QpAttributes, type QpCapacity, qpAttributes } from '../clients/commands/verbs.js';
import { Owned } from '../clients/context.js';
import { Refusal } from '../clients/refusal.js';
import type { Engine, QpChange } from '../engine/addon.js';
import type { Amounts, QpSummary } from '../introspection.js';
import type { QpOnDevice } from '../nic/nic-path.js';
import type { Target } from '../registry/registry.js';
import { Mtu, nameOf, QpMask, QpState, type QpStateName, QpType, type QpTypeName } from './constants.js';
import type { ProtectionDomain } from './memory.js';
import { checkSamePath, findPath, NO_LINKS, type Path } from './paths.js';
import { selectAttributes } from './qp-attributes.js';
import { checkTransition } from './qp-transitions.js';
import type { CompletionQueue, SharedReceiveQueue } from './queues.js';
import type { PolicyBound, Verbs } from './verbs.js';

const UNSET_ATTRIBUTES: QpAttributes = {
  ...qpAttributes.read(Buffer.alloc(qpAttributes.size), 0, 'attr'),
  pathMtu: Mtu[4096],
};

export type QpPlane = Pick<Engine, 'modifyQp' | 'queryQp' | 'failQp' | 'destroyQp'>;

export interface QpSettings {
  type: QpTypeName;
  pd: ProtectionDomain;
  sendCq: CompletionQueue;
  recvCq: CompletionQueue;
  srq: SharedReceiveQueue | undefined;
  cap: QpCapacity;
}

export class QueuePair extends Owned implements PolicyBound {
  readonly kind = 'QP';
  qpNum = 0;
  /** The engine can move it to ERR a moment before this follows. */
  state: QpStateName = 'RESET';
  /** The endpoint that an RC or UC QP is connected to. */
  target: Target | undefined;
  private attributes = UNSET_ATTRIBUTES;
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

  override async activate(): Promise<void> {
    const { type, pd, srq, cap } = this.settings;
    this.onDevice = await this.client.nic?.createQp(this, this.verbs.qpNumbers);
    if (!this.onDevice) this.qpNum = this.verbs.qpNumbers.take();
    const spec = { ...cap, qpn: this.qpNum, type: QpType[type], pd: pd.handle, ...(srq ? { srq: srq.handle } : {}) };
    if (!this.onDevice?.connection) await this.client.parts.engine.createQp(this.client.rings, spec);
    this.verbs.qps.set(this.qpNum, this);
  }

  /** A refusal changes nothing. */
  async modify(mask: number, given: QpAttributes): Promise<void> {
    const to = mask & QpMask.STATE ? nameOf(QpState, given.qpState) : this.state;
    if (!to) throw new Refusal('EINVAL', 'bad_attribute', `qp_state ${given.qpState} is not a state`);
    if (mask & QpMask.CUR_STATE && given.curQpState !== QpState[this.state]) {
      throw new Refusal('EINVAL', 'bad_transition', `the QP is in ${this.state}, which is not cur_qp_state`);
    }
    checkTransition(this.settings.type, this.state, to, mask);
    this.onDevice?.connection?.checkChange(mask);
    const { values, change } = selectAttributes(given, mask, this.verbs.limitsFor(this.client));
    change.state = QpState[to];
    if (mask & QpMask.EN_SQD_ASYNC_NOTIFY) change.notifyDrained = given.enSqdAsyncNotify;
    if (mask & QpMask.AV) {
      const path = await findPath(this.client, given.ahAttr, this.onDevice ? NO_LINKS : this.verbs.links);
      change.route = this.connect(path);
    }
    await this.apply(to, change);
    this.attributes = to === 'RESET' ? UNSET_ATTRIBUTES : { ...this.attributes, ...values };
  }

  async query(): Promise<QpAttributes> {
    const status = await this.plane.queryQp(this.client.rings, this.qpNum);
    return { ...this.attributes, qpState: status.state, curQpState: status.state, sqDraining: status.draining };
  }

  /** Moves it to ERR behind the program's back, with IBV_EVENT_QP_FATAL. */
  fail(): void {
    if (this.leaving || this.client.closed) return;
    this.state = 'ERR';
    this.client.parts.tenants.report(this.plane.failQp(this.client.rings, this.qpNum));
  }

  /** On the NIC path the engine flushes a failed QP only after this. */
  haltDevice(): void {
    void this.onDevice?.connection?.sever();
  }

  applyPolicy(): void {
    const { tenant, endpointId: endpoint, parts } = this.client;
    if (!this.target || this.state === 'ERR' || parts.registry.mayTalk(tenant, this.target.tenant)) return;
    const message = `QP ${this.qpNum} to ${this.target.ip} was cut: ${tenant} and ${this.target.tenant} are no longer peers`;
    parts.refusals.record({ tenant, endpoint, command: 'connection' }, new Refusal('EPERM', 'policy_changed', message));
    this.fail();
  }

  summary(): QpSummary {
    const { qpNum, state, client, target } = this;
    const peer = target && {
      address: target.ip,
      qpNum: this.attributes.destQpNum,
      endpoint: target.endpointId,
      tenant: target.tenant,
    };
    const owner = { endpoint: client.endpointId, tenant: client.tenant, client: client.id };
    return { qpNum, ...owner, type: this.settings.type, state, ...(peer ? { peer } : {}) };
  }

  override deactivate(): Promise<void> {
    this.leaving = true;
    this.verbs.multicast.detachAll(this);
    return this.plane.destroyQp(this.client.rings, this.qpNum);
  }

  override async release(): Promise<void> {
    this.verbs.multicast.detachAll(this);
    this.setTarget(undefined);
    this.verbs.qps.delete(this.qpNum);
    await this.onDevice?.release();
    this.verbs.qpNumbers.release(this.qpNum);
  }

  private get plane(): QpPlane {
    return this.onDevice?.connection ?? this.client.parts.engine;
  }

  private connect({ route, target }: Path): Path['route'] {
    if (!target) throw new Refusal('EINVAL', 'bad_attribute', 'only a UD QP can send to a multicast GID');
    checkSamePath(this.client, target);
    this.setTarget(target);
    return route;
  }

  private setTarget(target: Target | undefined): void {
    this.target = target;
    if (target && target.tenant !== this.client.tenant) this.verbs.betweenTenants.add(this);
    else this.verbs.betweenTenants.delete(this);
  }

  private async apply(to: QpStateName, change: QpChange): Promise<void> {
    const from = this.state;
    // Set first, so that an error which the engine reports straight after the change is not overwritten.
    this.state = to;
    try {
      await this.plane.modifyQp(this.client.rings, this.qpNum, change);
    } catch (error) {
      const failed = errnoOf(error) === 'EINVAL';
      this.state = failed ? 'ERR' : from;
      if (!failed) throw error;
      throw new Refusal('EINVAL', 'bad_transition', `a QP cannot go from ERR to ${to}; move it to RESET first`);
    }
    if (to !== 'RESET') return;
    // An error reported meanwhile was from before the reset.
    this.state = to;
    this.setTarget(undefined);
  }
}
