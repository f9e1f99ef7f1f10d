/** Makes the real object behind each virtual one, for the endpoints whose data path is the NIC. */

import type { Logger } from 'pino';
import type { Engine } from '../engine/addon.js';
import { DeviceEvent, type NicCalls, type NicEvent, type Real, type RealQpSpec } from '../engine/nic.js';
import { Access, OPTIONAL_ACCESS, QpEvent, QpType } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from '../sessions/client.js';
import type { SoftPath } from '../soft/soft-path.js';
import { pageOffset } from '../verbs/arenas.js';
import {
  type DataPlane,
  type Domain,
  type Placed,
  type PlacedQp,
  type PlacedRegion,
  type QpSpec,
  type RegionSettings,
  type SharedQueue,
  UNPLACED,
} from '../verbs/data-plane.js';
import type { DeviceLimits, DevicePlace } from '../verbs/limits.js';
import type { HostPort, Marks } from './addressing.js';
import { CqPool } from './cq-pool.js';
import type { HostDevice } from './device-model.js';
import type { Exposures } from './exposures.js';
import type { OutsideGateway } from './gateway.js';
import type { Grants } from './grants.js';
import { onDevice, sendingOn } from './host-device.js';
import { placeQp } from './placed-qp.js';
import type { Rail } from './rail.js';
import { type QpHost, RealQp } from './real-qp.js';
import { NicRegion, type RealRegion } from './region.js';

const REAL_ACCESS =
  Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | OPTIONAL_ACCESS;
const IDLE_CAPACITY = { maxSendWr: 1, maxRecvWr: 1, maxSendSge: 1, maxRecvSge: 1, maxInlineData: 0 };

/** Roughly what the device locks for a queue, so that a tenant's quota bounds it. */
function queueBytes(depth: number, sges: number, inline = 0): number {
  return depth * (64 + Math.max(16 * sges, inline));
}

function realOf<Virtual extends object, Handle>(reals: WeakMap<Virtual, Handle>, virtual: Virtual): Handle {
  const real = reals.get(virtual);
  if (!real) throw new Error('this object is not on the device');
  return real;
}

export class NicPath implements DataPlane, QpHost {
  readonly hasMemoryWindows = false;
  readonly calls: NicCalls;
  gateway: Pick<OutsideGateway, 'passageFor'> | undefined;
  readonly #exposures: Exposures;
  readonly #connections = new Map<number, { qp: RealQp; cqTag: number }>();
  /** By the tag that the device's events carry. */
  readonly #sharedQueues = new Map<number, SharedQueue>();
  readonly #realPds = new WeakMap<Domain, Real<'pd'>>();
  readonly #realSrqs = new WeakMap<SharedQueue, Real<'srq'>>();
  #lastTag = 0;
  readonly #pools = new WeakMap<Client, CqPool>();
  /** Halted QPs that wait for their peer's router, or out a peer's retries, before their number is freed. */
  readonly #lingering = new Set<Promise<void>>();
  readonly #rail: Rail;
  /** The rail's, or the one that it has lost. */
  #device: HostDevice;
  readonly #soft: SoftPath;

  /** `soft` carries its datagrams, and tells the engine of its regions. */
  constructor(
    rail: Rail,
    readonly grants: Grants,
    exposures: Exposures,
    soft: SoftPath,
    readonly engine: Engine,
    readonly marksOf: (tenant: string) => Marks,
    readonly log: Logger,
  ) {
    this.#rail = rail;
    this.#device = rail.device as HostDevice;
    this.#exposures = exposures;
    this.#soft = soft;
    this.calls = engine.nic;
    rail.on('changed', () => {
      this.#device = rail.device ?? this.#device;
    });
    rail.on('event', (event) => this.#take(event));
  }

  get port(): HostPort {
    return this.#device.port;
  }

  get place(): DevicePlace {
    return { ...this.port.rate, numaNode: this.#device.numaNode };
  }

  get portDown(): boolean {
    return !this.#rail.working;
  }

  get settled(): Promise<void> {
    return this.#exposures.settled;
  }

  findQp(qpn: number): RealQp | undefined {
    return this.#connections.get(qpn)?.qp;
  }

  get limits(): DeviceLimits {
    return this.#device.limits;
  }

  async addDomain(domain: Domain): Promise<Placed> {
    if (!this.#rail.device)
      throw new Refusal('EIO', 'device_refused', "the host's RDMA device has failed; tell the operator");
    const { handle } = await onDevice(this.calls.allocatePd(this.#device.handle));
    this.#realPds.set(domain, handle);
    return { ...UNPLACED, release: () => this.calls.release(handle) };
  }

  addRegion(settings: RegionSettings, key: number): Promise<PlacedRegion> {
    return NicRegion.add(settings, key, this.#soft, {
      register: (next) => this.#register(next),
      release: (mr) => this.calls.release(mr),
    });
  }

  /** The application's address is the iova, so peers' requests need no translation. */
  #register({ pd, address, length, iova, access, extents }: RegionSettings): Promise<RealRegion> {
    const region = {
      extents: extents.map(({ arena, offset, length }) => ({ fd: arena.fd ?? -1, offset, length })),
      address,
      length,
      iova: access & Access.ZERO_BASED ? 0n : iova,
      access: access & REAL_ACCESS,
    };
    if (length !== 0n && pageOffset(region.iova) !== pageOffset(address)) {
      const message = 'on the NIC path the iova and the address must be at the same offset in their pages';
      throw new Refusal('EINVAL', 'bad_range', message);
    }
    if (extents.some(({ arena }) => arena.fd === undefined)) {
      throw new Refusal('EINVAL', 'bad_extents', "one of the region's files has been closed");
    }
    return onDevice(this.calls.register(realOf(this.#realPds, pd), region));
  }

  async addSharedQueue(srq: SharedQueue): Promise<Placed> {
    const { client, handle: id, pd, maxWr, maxSge } = srq;
    const tag = ++this.#lastTag;
    const uncharge = client.account.charge('sharedBytes', queueBytes(maxWr, maxSge));
    const release = async (): Promise<void> => {
      this.#sharedQueues.delete(tag);
      const real = this.#realSrqs.get(srq);
      if (real) await this.calls.release(real);
      uncharge();
    };
    try {
      const { handle } = await onDevice(this.calls.createSrq(realOf(this.#realPds, pd), tag, { maxWr, maxSge }));
      this.#realSrqs.set(srq, handle);
      await this.calls.attachSrq(client.rings, { id, pd: pd.handle, maxWr, maxSge }, handle);
    } catch (error) {
      await release();
      throw error;
    }
    this.#sharedQueues.set(tag, srq);
    return { deactivate: () => this.calls.detachSrq(client.rings, id), release };
  }

  /** It takes the device's number. The real QP of a UD one does nothing but reserve that. */
  async addQp(owner: QpSpec): Promise<PlacedQp> {
    const { client, type, pd, srq, cap } = owner;
    if (type === 'UD' && srq) {
      const message = 'on the NIC path a UD QP cannot use an SRQ; give it a receive queue, or the tenant dataPath soft';
      throw new Refusal('EOPNOTSUPP', 'unsupported', message);
    }
    if (type === 'UC' && !this.#device.hasUc) {
      throw new Refusal(
        'EOPNOTSUPP',
        'unsupported',
        "the host's device has no UC; use RC, or give the tenant dataPath soft",
      );
    }
    const sending = sendingOn(this.#device, cap.maxSendWr);
    const size = type === 'UD' ? IDLE_CAPACITY : { ...cap, maxSendWr: sending.realSendDepth };
    const bytes =
      queueBytes(size.maxSendWr, size.maxSendSge, size.maxInlineData) + queueBytes(size.maxRecvWr, size.maxRecvSge);
    const undo: (() => unknown)[] = [];
    const release = async (): Promise<void> => {
      for (const step of undo.splice(0).reverse()) await step();
    };
    try {
      undo.push(client.account.charge('sharedBytes', bytes));
      const { cq, tag: cqTag, leave } = await this.#poolOf(client).reserve(size.maxSendWr + size.maxRecvWr, srq);
      undo.push(leave);
      const spec = {
        ...size,
        type: QpType[type === 'UC' ? 'UC' : 'RC'],
        pd: realOf(this.#realPds, pd),
        cq,
        srq: srq && realOf(this.#realSrqs, srq),
      };
      const { handle, qpn } = await this.#createNumbered(spec);
      undo.unshift(() => this.#soft.qpNumbers.release(qpn));
      if (type === 'UD') {
        undo.push(() => this.calls.release(handle));
        return this.#soft.addNumberedQp(owner, qpn, release);
      }
      const connection = new RealQp(this, owner, handle, qpn);
      this.grants.add(connection);
      this.#connections.set(qpn, { qp: connection, cqTag });
      undo.push(() => this.#retire(connection, handle));
      const virtual = { ...cap, qpn, type: spec.type, pd: pd.handle, ...(srq ? { srq: srq.handle } : {}) };
      await this.calls.attachQp(client.rings, { ...virtual, ...sending }, handle, cq);
      return placeQp(connection, release, this.gateway);
    } catch (error) {
      await release();
      throw error;
    }
  }

  /** After the last client has closed. */
  async close(): Promise<void> {
    this.grants.close();
    this.#exposures.close();
    await Promise.all(this.#lingering);
  }

  #take({ type, subject }: NicEvent): void {
    const { qp } = this.#connections.get(subject) ?? {};
    switch (type) {
      case DeviceEvent.QP_FATAL:
      case DeviceEvent.QP_REQ_ERR:
      case DeviceEvent.QP_ACCESS_ERR:
        void qp?.fail(type);
        break;
      case DeviceEvent.LAST_WQE_REACHED:
        qp?.lastReceiveReached();
        break;
      case DeviceEvent.COMM_EST:
        this.#raise(qp?.owner.client, type, { qpn: subject });
        break;
      case DeviceEvent.SRQ_ERR: {
        const srq = this.#sharedQueues.get(subject);
        if (srq) this.#raise(srq.client, type, { srq: srq.handle });
        break;
      }
      case DeviceEvent.CQ_ERR:
        this.#failQpsOn(subject);
        break;
    }
  }

  #raise(client: Client | undefined, type: number, subject: { qpn?: number; srq?: number }): void {
    // The client may close meanwhile.
    if (client?.hasRings) this.engine.postEvent(client.rings, type, subject).catch(() => {});
  }

  /** A real CQ serves several virtual ones, which are sound. So the program hears that its QPs have failed. */
  #failQpsOn(tag: number): void {
    this.log.warn('the RDMA device reports that a CQ has failed');
    for (const { qp, cqTag } of this.#connections.values()) {
      if (cqTag !== tag) continue;
      this.#pools.get(qp.owner.client)?.abandon(tag);
      void qp.fail(QpEvent.FATAL);
    }
  }

  #poolOf(client: Client): CqPool {
    const pool = this.#pools.get(client) ?? new CqPool(this.calls, this.#device, client);
    this.#pools.set(client, pool);
    return pool;
  }

  /** A QP of the soft path may have the number; holding this QP makes the device choose another. */
  async #createNumbered(spec: RealQpSpec): Promise<{ handle: Real<'qp'>; qpn: number }> {
    const made = await onDevice(this.calls.createQp(spec));
    if (this.#soft.qpNumbers.claim(made.qpn)) return made;
    return this.#createNumbered(spec).finally(() => this.calls.release(made.handle));
  }

  async #retire(connection: RealQp, handle: Real<'qp'>): Promise<void> {
    await connection.end();
    this.#connections.delete(connection.qpn);
    const freed = this.grants
      .remove(connection)
      .then(() => this.#exposures.rest(connection.qpn))
      .then(() => this.calls.release(handle))
      .catch((err: unknown) => this.log.error({ err }, 'could not free a real QP'))
      .finally(() => this.#lingering.delete(freed));
    this.#lingering.add(freed);
  }
}
