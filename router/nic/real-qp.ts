/** The real QP behind a virtual RC or UC one. It answers the calls that the engine answers on the soft path. */
import type { Client } from '../clients/client.js';
import { Refusal } from '../clients/refusal.js';
import type { ClientRef, QpChange, QpStatus } from '../engine/addon.js';
import type { NicCalls, Real, RealQpChange } from '../engine/nic.js';
import { QpMask, QpState, QpType } from '../verbs/constants.js';
import type { QpPlane, QueuePair } from '../verbs/queue-pair.js';
import type { Party } from './grants.js';
import { onDevice } from './host-device.js';
import type { NicPath } from './nic-path.js';

const HOP_LIMIT = 64;
const EVENT_QP_FATAL = 1;
/** SQD is the engine holding requests back; the real QP stays in RTS, where these cannot change. */
const FIXED_ONCE_CONNECTED =
  QpMask.AV |
  QpMask.TIMEOUT |
  QpMask.RETRY_CNT |
  QpMask.RNR_RETRY |
  QpMask.MAX_QP_RD_ATOMIC |
  QpMask.MAX_DEST_RD_ATOMIC;

export class RealQp implements Party, QpPlane {
  readonly type: number;
  readonly endpointId: string;
  readonly tenant: string;
  private readonly client: Client;
  private readonly calls: NicCalls;
  private realState: number = QpState.RESET;
  /** Being reset or destroyed: its requests are discarded, not flushed. */
  private ending = false;
  private resets = 0;
  private lastStep: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly path: NicPath,
    readonly owner: QueuePair,
    private readonly handle: Real<'qp'>,
    readonly qpn: number,
  ) {
    this.client = owner.client;
    this.calls = path.calls;
    this.type = QpType[owner.settings.type];
    this.endpointId = this.client.endpointId;
    this.tenant = this.client.tenant;
  }

  checkChange(mask: number): void {
    if (this.owner.state !== 'SQD' || !(mask & FIXED_ONCE_CONNECTED)) return;
    const message = 'on the NIC path a QP in SQD keeps its address, retries and read depths; reset it to change them';
    throw new Refusal('EOPNOTSUPP', 'unsupported', message);
  }

  async modifyQp(rings: ClientRef, qpn: number, change: QpChange): Promise<void> {
    const { state = this.realState, route, qkey: _, notifyDrained, ...attributes } = change;
    if (state === QpState.RESET) return this.reset(rings);
    if (state === QpState.ERR) {
      await this.calls.setState(rings, qpn, state);
      await this.sever();
      this.path.grants.hangUp(this);
      return this.calls.settle(rings, qpn);
    }
    const realState = state === QpState.SQD ? QpState.RTS : state;
    const port = this.realState === QpState.RESET ? { port: this.path.port.number } : {};
    try {
      const address = route ? await this.connect(change) : {};
      // The receives that were posted before must be on the device by the time it takes messages.
      if (route) await this.calls.status(rings, qpn);
      await this.inTurn(() => this.move({ ...attributes, ...port, ...address, state: realState }));
    } catch (error) {
      if (route) this.path.grants.stopped(this);
      throw error;
    }
    await this.calls.setState(rings, qpn, state, notifyDrained);
  }

  /** A device need not raise an event when a responder fails, so it is asked. */
  async queryQp(rings: ClientRef, qpn: number): Promise<QpStatus> {
    const failed = await this.inTurn(
      async () => this.realState !== QpState.ERR && (await this.calls.qpState(this.handle)) >= QpState.SQE,
    );
    if (failed) await this.fail();
    return this.calls.status(rings, qpn);
  }

  failQp(): Promise<void> {
    return this.fail(EVENT_QP_FATAL);
  }

  /** Moves it to ERR behind the program's back, after raising `event`. */
  async fail(event?: number): Promise<void> {
    if (this.ending || this.client.closed) return;
    const { rings, parts } = this.client;
    this.owner.state = 'ERR';
    const raised = event === undefined ? undefined : parts.engine.postEvent(rings, event, this.qpn);
    await Promise.allSettled([raised, this.calls.setState(rings, this.qpn, QpState.ERR), this.sever()]);
  }

  async destroyQp(rings: ClientRef, qpn: number): Promise<void> {
    await this.end();
    await this.calls.detachQp(rings, qpn);
  }

  /** Also what the engine's report of a failure asks for. It never rejects. */
  sever(): Promise<void> {
    const { resets } = this;
    return this.inTurn(async () => {
      if (resets !== this.resets) return;
      await this.halt();
      if (!this.ending) await this.tellEngine((rings) => this.calls.finishHalt(rings, this.qpn));
    });
  }

  /** Once this resolves, the device has stopped using the QP's memory. */
  end(): Promise<void> {
    this.ending = true;
    return this.inTurn(() => this.halt());
  }

  /** Steps on the device run one at a time, and never wait for another router, which may be waiting for one. */
  private inTurn<T>(step: () => Promise<T>): Promise<T> {
    const result = this.lastStep.then(step);
    this.lastStep = result.catch(() => {});
    return result;
  }

  /** A halted QP stays in ERR, whatever the program believes. */
  private async move(change: RealQpChange & { state: number }): Promise<void> {
    const idle = change.state === this.realState && Object.keys(change).length === 1;
    if (idle || (this.realState === QpState.ERR && change.state !== QpState.RESET)) return;
    await onDevice(this.calls.modifyQp(this.handle, change));
    this.realState = change.state;
  }

  private async halt(): Promise<void> {
    if (this.realState !== QpState.RESET && this.realState !== QpState.ERR) {
      await this.tellEngine((rings) => this.calls.beginHalt(rings, this.qpn));
      // Only a device that has died refuses this, and that sends nothing.
      await this.move({ state: QpState.ERR }).catch((err: unknown) => {
        this.client.parts.log.error({ err, qpn: this.qpn }, 'the device did not halt a QP');
      });
    }
    this.path.grants.stopped(this);
  }

  /** The engine may have dropped the client already, and then has nothing to do. */
  private async tellEngine(call: (rings: ClientRef) => Promise<void>): Promise<void> {
    if (!this.client.closed) await call(this.client.rings).catch(() => {});
  }

  private async reset(rings: ClientRef): Promise<void> {
    try {
      await this.end();
      await this.path.grants.beforeReset(this);
      await this.inTurn(async () => {
        await this.move({ state: QpState.RESET });
        await this.calls.setState(rings, this.qpn, QpState.RESET);
        this.resets++;
      });
    } catch (error) {
      this.ending = false;
      await this.sever();
      throw error;
    }
    this.ending = false;
    await this.calls.settle(rings, this.qpn);
  }

  /** Of the program's address vector only the destination counts: the rest is the host's and the operator's. */
  private async connect({ destinationQpn = 0, pathMtu = 1 }: QpChange): Promise<Partial<RealQpChange>> {
    const { target } = this.owner;
    if (!target) throw new Error('a connection has no target');
    if (this.path.portDown) {
      throw new Refusal('ENETDOWN', 'port_down', "the host's RDMA port is down; tell the operator");
    }
    const { host, endpointId } = target;
    const remote = await this.path.grants.acquire(this, { host, endpointId, qpn: destinationQpn });
    const { number: port, gidIndex, address: own } = this.path.port;
    if (remote.ethernet !== own.ethernet) {
      const message = `the host of ${target.ip} is on another kind of fabric; give the tenant dataPath soft`;
      throw new Refusal('EHOSTUNREACH', 'other_fabric', message);
    }
    const dscp = this.client.parts.registry.tenant(this.tenant)?.settings.qos.dscp ?? 0;
    // The first half of an InfiniBand GID is its subnet, inside which a LID is enough.
    const global = own.ethernet || remote.gid.slice(0, 16) !== own.gid.slice(0, 16);
    const gid = Buffer.from(remote.gid, 'hex');
    return {
      pathMtu: Math.min(pathMtu, own.mtu, remote.mtu),
      address: { global, gid, lid: remote.lid, port, gidIndex, hopLimit: HOP_LIMIT, trafficClass: dscp << 2 },
    };
  }
}
