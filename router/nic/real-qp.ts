/** The real QP behind a virtual RC or UC one. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { errnoOf } from '../../src/common/errors.js';
import type { ClientRef, Engine } from '../engine/addon.js';
import type { NicCalls, OutsidePath, Real, RealQpChange } from '../engine/nic.js';
import { Access, QpEvent, QpMask, QpState, QpType } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import type { Target } from '../registry/registry.js';
import type { Client } from '../sessions/client.js';
import type { QpChange, QpSpec } from '../verbs/data-plane.js';
import { type HostPort, type Marks, pathTo } from './addressing.js';
import type { Grants, Party } from './grants.js';
import { onDevice } from './host-device.js';

/** For a device that never says that it has done with an SRQ. */
const LAST_RECEIVE_MS = 1000;
const DRAIN_TRIES = 100;
const DRAIN_RETRY_MS = 10;
const BITS_24 = 0xffffff;
const QP_ACCESS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;
/** SQD is the library holding requests back; the real QP stays in RTS, where these cannot change. */
const FIXED_ONCE_CONNECTED =
  QpMask.AV |
  QpMask.TIMEOUT |
  QpMask.RETRY_CNT |
  QpMask.RNR_RETRY |
  QpMask.MAX_QP_RD_ATOMIC |
  QpMask.MAX_DEST_RD_ATOMIC;

/** Where a real QP may go with no new address. A modified library checks nothing, and drivers differ in what they do. */
const NEXT_STATES: Record<number, number[]> = {
  [QpState.RESET]: [QpState.INIT],
  [QpState.INIT]: [QpState.INIT],
  [QpState.RTR]: [QpState.RTS],
  [QpState.RTS]: [QpState.RTS, QpState.SQD],
};

/** The device checks these itself. Where a QP leads is not among them: only a grant says that. */
function maskedAttributes({ mask, attr }: QpChange): RealQpChange {
  return {
    ...(mask & QpMask.ACCESS_FLAGS && { access: attr.qpAccessFlags & QP_ACCESS }),
    ...(mask & QpMask.SQ_PSN && { sendPsn: attr.sqPsn & BITS_24 }),
    ...(mask & QpMask.RQ_PSN && { receivePsn: attr.rqPsn & BITS_24 }),
    ...(mask & QpMask.TIMEOUT && { timeout: attr.timeout }),
    ...(mask & QpMask.RETRY_CNT && { retryCount: attr.retryCnt }),
    ...(mask & QpMask.RNR_RETRY && { rnrRetry: attr.rnrRetry }),
    ...(mask & QpMask.MIN_RNR_TIMER && { minRnrTimer: attr.minRnrTimer }),
    ...(mask & QpMask.MAX_QP_RD_ATOMIC && { maxReadAtomic: attr.maxRdAtomic }),
    ...(mask & QpMask.MAX_DEST_RD_ATOMIC && { maxDestReadAtomic: attr.maxDestRdAtomic }),
  };
}

/** A QP's permission to reach one peer outside Verbway, in place of a grant. */
export interface Passage {
  readonly path: OutsidePath;
  /** The program's own address. */
  readonly sourceIp: string;
  /** Until the QP has stopped, or has been told to. */
  isOpen: boolean;
}

/** What all real QPs share. */
export interface QpHost {
  readonly calls: NicCalls;
  readonly engine: Pick<Engine, 'catchUp' | 'postEvent'>;
  readonly grants: Grants;
  readonly port: HostPort;
  readonly portDown: boolean;
  /** Resolves when nothing can still be aimed at this host from an earlier run. */
  readonly settled: Promise<unknown>;
  readonly log: Pick<Logger, 'error'>;
  marksOf(tenant: string): Marks;
}

export class RealQp implements Party {
  readonly type: number;
  readonly endpointId: string;
  readonly tenant: string;
  readonly #client: Client;
  readonly #calls: NicCalls;
  #realState: number = QpState.RESET;
  /** Being reset or destroyed: its requests are discarded, not flushed. */
  #ending = false;
  #resets = 0;
  #passage: Passage | undefined;
  /** Since its last reset. */
  #hadLastReceive = false;
  #onLastReceive: (() => void) | undefined;
  #lastStep: Promise<unknown> = Promise.resolve();
  readonly #path: QpHost;
  readonly #handle: Real<'qp'>;

  constructor(
    path: QpHost,
    readonly owner: QpSpec,
    handle: Real<'qp'>,
    readonly qpn: number,
  ) {
    this.#path = path;
    this.#handle = handle;
    this.#client = owner.client;
    this.#calls = path.calls;
    this.type = QpType[owner.type];
    this.endpointId = this.#client.endpointId;
    this.tenant = this.#client.tenant;
  }

  /** For a change with an address. A second grant would replace the one that the real QP is using. */
  checkConnection(change: QpChange): void {
    this.#checkChange(change);
    if (this.#realState === QpState.INIT && change.attr.qpState === QpState.RTR) return;
    throw new Refusal('EINVAL', 'bad_transition', 'a QP takes its address on the way from INIT to RTR');
  }

  /** For any state but RESET. */
  async modify(change: QpChange, target?: Target | Passage): Promise<void> {
    const { qpState: state } = change.attr;
    if (state === QpState.ERR) {
      await this.sever();
      this.#path.grants.hangUp(this);
      return;
    }
    this.#checkChange(change);
    const connects = (change.mask & QpMask.AV) !== 0;
    if (!connects && NEXT_STATES[this.#realState]?.includes(state) === false) {
      throw new Refusal('EINVAL', 'bad_transition', 'a QP goes from RESET to INIT, with an address to RTR, and to RTS');
    }
    const realState = state === QpState.SQD ? QpState.RTS : state;
    const { number, partitionIndex } = this.#path.port;
    const port = this.#realState === QpState.RESET ? { port: number, partitionIndex } : {};
    try {
      const address = connects ? await this.#connect(change, target) : {};
      // Outside, the sequence numbers are the kernel's, whatever the library believes.
      const psn = this.#passage && change.mask & QpMask.SQ_PSN ? { sendPsn: this.#passage.path.sendPsn } : {};
      // The receives that were posted before must be on the device by the time it takes messages.
      if (connects) await this.#path.engine.catchUp(this.#client.rings);
      await this.#inTurn(() =>
        this.#move({ ...maskedAttributes(change), ...port, ...address, ...psn, state: realState }),
      );
    } catch (error) {
      if (connects) this.#path.grants.stopped(this);
      throw error;
    }
  }

  async reset(epoch: number): Promise<void> {
    try {
      await this.end();
      await this.#drain();
      await this.#path.grants.beforeReset(this);
      await this.#inTurn(async () => {
        await this.#move({ state: QpState.RESET });
        await this.#calls.resetQp(this.#client.rings, this.qpn, epoch);
        this.#resets++;
        this.#hadLastReceive = false;
      });
    } catch (error) {
      this.#ending = false;
      await this.sever();
      throw error;
    }
    this.#ending = false;
  }

  /** A device need not raise an event when a responder fails, so it is asked. */
  async check(): Promise<void> {
    const failed = await this.#inTurn(
      async () => this.#realState !== QpState.ERR && (await this.#calls.qpState(this.#handle)) >= QpState.SQE,
    );
    if (failed) await this.fail(QpEvent.SILENT_FAILURE);
  }

  /** Moves it to ERR behind the program's back, with `event`. */
  async fail(event: number): Promise<void> {
    if (this.#ending || this.#client.closed) return;
    const { rings } = this.#client;
    await Promise.allSettled([this.#path.engine.postEvent(rings, event, { qpn: this.qpn }), this.sever()]);
  }

  /** The device will take no more of its SRQ's receives, and has completed those that it took. */
  lastReceiveReached(): void {
    this.#hadLastReceive = true;
    this.#onLastReceive?.();
  }

  async destroy(): Promise<void> {
    await this.end();
    await this.#drain();
    await this.#calls.detachQp(this.#client.rings, this.qpn);
  }

  /** Also what the engine's report of a failure asks for. It never rejects. */
  sever(): Promise<void> {
    const resets = this.#resets;
    return this.#inTurn(async () => {
      if (resets !== this.#resets) return;
      await this.#halt();
      if (!this.#ending) await this.#tellEngine((rings) => this.#calls.finishHalt(rings, this.qpn));
    });
  }

  /** Once this resolves, the device has stopped using the QP's memory. */
  end(): Promise<void> {
    this.#ending = true;
    return this.#inTurn(() => this.#halt());
  }

  /** Steps on the device run one at a time, and never wait for another router, which may be waiting for one. */
  #inTurn<T>(step: () => Promise<T>): Promise<T> {
    const result = this.#lastStep.then(step);
    this.#lastStep = result.catch(() => {});
    return result;
  }

  /** A halted QP stays in ERR, whatever the program believes. */
  async #move(change: RealQpChange & { state: number }): Promise<void> {
    const idle = change.state === this.#realState && Object.keys(change).length === 1;
    if (idle || (this.#realState === QpState.ERR && change.state !== QpState.RESET)) return;
    await onDevice(this.#calls.modifyQp(this.#handle, change));
    this.#realState = change.state;
    if (change.state in NEXT_STATES && change.state !== QpState.RESET) {
      await this.#tellEngine((rings) => this.#calls.setQpState(rings, this.qpn, change.state));
    }
  }

  /** Its last receives hold slots of its SRQ until the library has heard of them. One that reads nothing loses those. */
  async #drain(): Promise<void> {
    for (let tries = 0; this.owner.srq && !this.#client.closed && tries < DRAIN_TRIES; tries++) {
      if ((await this.#calls.drainQp(this.#client.rings, this.qpn).catch(errnoOf)) !== 'EAGAIN') return;
      await sleep(DRAIN_RETRY_MS);
    }
  }

  #takePassage(passage: Passage | undefined): void {
    if (this.#passage) this.#passage.isOpen = false;
    this.#passage = passage;
  }

  async #halt(): Promise<void> {
    this.#takePassage(undefined);
    if (this.#realState !== QpState.RESET && this.#realState !== QpState.ERR) {
      await this.#tellEngine((rings) => this.#calls.beginHalt(rings, this.qpn));
      // Only a device that has died refuses this, and that sends nothing.
      await this.#move({ state: QpState.ERR }).then(
        () => this.#awaitLastReceive(),
        (err: unknown) =>
          this.#path.portDown || this.#path.log.error({ err, qpn: this.qpn }, 'the device did not halt a QP'),
      );
    }
    this.#path.grants.stopped(this);
  }

  /** A message that was arriving at the move to ERR completes later, and the program's event must follow that. */
  async #awaitLastReceive(): Promise<void> {
    if (!this.owner.srq || this.#hadLastReceive || this.#client.closed) return;
    await new Promise<void>((resolve) => {
      this.#onLastReceive = resolve;
      setTimeout(resolve, LAST_RECEIVE_MS).unref();
    });
  }

  /** The engine may have dropped the client already, and then has nothing to do. */
  async #tellEngine(call: (rings: ClientRef) => Promise<void>): Promise<void> {
    if (!this.#client.closed) await call(this.#client.rings).catch(() => {});
  }

  #checkChange({ mask }: QpChange): void {
    if (this.#realState !== QpState.RTS || !(mask & FIXED_ONCE_CONNECTED)) return;
    const message = 'on the NIC path a QP in SQD keeps its address, retries and read depths; reset it to change them';
    throw new Refusal('EOPNOTSUPP', 'unsupported', message);
  }

  /** Of the program's address vector only the destination counts: the rest is the host's and the operator's. */
  async #connect(
    { attr: { destQpNum: destinationQpn, pathMtu } }: QpChange,
    target: Target | Passage | undefined,
  ): Promise<RealQpChange> {
    if (!target) throw new Error('a connection has no target');
    this.#takePassage('path' in target ? target : undefined);
    if (this.#path.portDown) {
      throw new Refusal('ENETDOWN', 'port_down', "the host's RDMA port is down; tell the operator");
    }
    if ('path' in target) {
      const { sendPsn: _, ...receiving } = target.path;
      await this.#path.settled;
      return receiving;
    }
    const { host, endpointId } = target;
    const remote = await this.#path.grants.acquire(this, { host, endpointId, qpn: destinationQpn });
    const path = pathTo(this.#path.port, remote, this.#path.marksOf(this.tenant));
    if (!path) {
      const message = `the host of ${target.ip} is on another kind of fabric; give the tenant dataPath soft`;
      throw new Refusal('EHOSTUNREACH', 'other_fabric', message);
    }
    return { destinationQpn, address: path.address, pathMtu: Math.min(pathMtu, path.pathMtu) };
  }
}
