/** Makes the real object behind each virtual one, for the endpoints whose data path is the NIC. */

import type { NicCalls, Real, RealQpSpec } from '../engine/nic.js';
import { Access, OPTIONAL_ACCESS, QpType } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from '../sessions/client.js';
import { pageOffset } from '../verbs/arenas.js';
import type { DeviceLimits } from '../verbs/limits.js';
import type { RegionSettings } from '../verbs/memory.js';
import type { QueuePair } from '../verbs/queue-pair.js';
import type { SharedReceiveQueue } from '../verbs/queues.js';
import type { RandomIds } from '../verbs/random-ids.js';
import { CqPool } from './cq-pool.js';
import type { Grants } from './grants.js';
import { type HostDevice, onDevice, sendingOn } from './host-device.js';
import type { HostPort } from './host-port.js';
import { RealQp } from './real-qp.js';

const REAL_ACCESS =
  Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | OPTIONAL_ACCESS;
const IDLE_CAPACITY = { maxSendWr: 1, maxRecvWr: 1, maxSendSge: 1, maxRecvSge: 1, maxInlineData: 0 };

export interface RealRegion {
  handle: Real<'mr'>;
  lkey: number;
  rkey: number;
}

/** What stands on the device for a virtual QP. */
export interface QpOnDevice {
  /** None for UD, whose real QP only reserves the number. */
  connection: RealQp | undefined;
  release(): Promise<void>;
}

/** Roughly what the device locks for a queue, so that a tenant's quota bounds it. */
function queueBytes(depth: number, sges: number, inline = 0): number {
  return depth * (64 + Math.max(16 * sges, inline));
}

function realOf<Kind extends string>({ real }: { real: Real<Kind> | undefined }): Real<Kind> {
  if (!real) throw new Error('this object is not on the device');
  return real;
}

export class NicPath {
  port: HostPort;
  portDown = false;
  readonly connections = new Map<number, RealQp>();
  /** By the tag that the device's events carry. */
  readonly sharedQueues = new Map<number, SharedReceiveQueue>();
  private lastTag = 0;
  private readonly pools = new WeakMap<Client, CqPool>();
  /** Halted QPs that wait for their peer's router before their number is freed. */
  private readonly lingering = new Set<Promise<void>>();

  constructor(
    readonly calls: NicCalls,
    private readonly device: HostDevice,
    readonly grants: Grants,
  ) {
    this.port = device.port;
  }

  get limits(): DeviceLimits {
    return this.device.limits;
  }

  async allocatePd(): Promise<Real<'pd'>> {
    return (await onDevice(this.calls.allocatePd(this.device.handle))).handle;
  }

  /** The application's address is the iova, so peers' requests need no translation. */
  register({ pd, address, length, iova, access, extents }: RegionSettings): Promise<RealRegion> {
    const region = {
      extents: extents.map(({ arena, offset, length }) => ({ fd: arena.fd ?? -1, offset, length })),
      skip: length === 0n ? 0 : pageOffset(address),
      length,
      iova: access & Access.ZERO_BASED ? 0n : iova,
      access: access & REAL_ACCESS,
    };
    if (length !== 0n && pageOffset(region.iova) !== region.skip) {
      const message = 'on the NIC path the iova and the address must be at the same offset in their pages';
      throw new Refusal('EINVAL', 'bad_range', message);
    }
    return onDevice(this.calls.register(realOf(pd), region));
  }

  /** Sets `srq.real`, and resolves to the function that undoes everything but the engine's part. */
  async createSrq(srq: SharedReceiveQueue): Promise<() => Promise<void>> {
    const { client, handle: id, maxWr, maxSge } = srq;
    const tag = ++this.lastTag;
    const uncharge = client.parts.quotas.charge(client.tenant, 'sharedBytes', queueBytes(maxWr, maxSge));
    const release = async (): Promise<void> => {
      this.sharedQueues.delete(tag);
      if (srq.real) await this.calls.release(srq.real);
      uncharge();
    };
    try {
      srq.real = (await onDevice(this.calls.createSrq(realOf(srq.pd), tag, { maxWr, maxSge }))).handle;
      await this.calls.attachSrq(client.rings, { id, pd: srq.pd.handle, maxWr, maxSge }, srq.real);
    } catch (error) {
      await release();
      throw error;
    }
    this.sharedQueues.set(tag, srq);
    return release;
  }

  /** Sets `owner.qpNum` to the device's number and claims it in `numbers`; the caller gives that back. */
  async createQp(owner: QueuePair, numbers: RandomIds): Promise<QpOnDevice> {
    const { client, settings } = owner;
    const { type, pd, srq, cap } = settings;
    if (type === 'UD' && srq) {
      const message = 'on the NIC path a UD QP cannot use an SRQ; give it a receive queue, or the tenant dataPath soft';
      throw new Refusal('EOPNOTSUPP', 'unsupported', message);
    }
    const sending = sendingOn(this.device, cap.maxSendWr);
    const size = type === 'UD' ? IDLE_CAPACITY : { ...cap, maxSendWr: sending.realSendDepth };
    const bytes =
      queueBytes(size.maxSendWr, size.maxSendSge, size.maxInlineData) + queueBytes(size.maxRecvWr, size.maxRecvSge);
    const undo: (() => unknown)[] = [];
    const release = async (): Promise<void> => {
      for (const step of undo.splice(0).reverse()) await step();
    };
    try {
      undo.push(client.parts.quotas.charge(client.tenant, 'sharedBytes', bytes));
      const { cq, leave } = await this.poolOf(client).reserve(size.maxSendWr + size.maxRecvWr, srq);
      undo.push(leave);
      const spec = { ...size, type: QpType[type === 'UC' ? 'UC' : 'RC'], pd: realOf(pd), cq, srq: srq && realOf(srq) };
      const { handle, qpn } = await this.createNumbered(spec, numbers);
      owner.qpNum = qpn;
      if (type === 'UD') {
        undo.push(() => this.calls.release(handle));
        return { connection: undefined, release };
      }
      const connection = new RealQp(this, owner, handle, qpn);
      this.grants.add(connection);
      this.connections.set(qpn, connection);
      undo.push(() => this.retire(connection, handle));
      const virtual = { ...cap, qpn, type: spec.type, pd: pd.handle, ...(srq ? { srq: srq.handle } : {}) };
      await this.calls.attachQp(client.rings, { ...virtual, ...sending }, handle, cq);
      return { connection, release };
    } catch (error) {
      await release();
      throw error;
    }
  }

  /** After the last client has closed. */
  async close(): Promise<void> {
    this.grants.close();
    await Promise.all(this.lingering);
    await this.calls.release(this.device.handle);
  }

  private poolOf(client: Client): CqPool {
    const pool = this.pools.get(client) ?? new CqPool(this.calls, this.device, client);
    this.pools.set(client, pool);
    return pool;
  }

  /** A QP of the soft path may have the number; holding this QP makes the device choose another. */
  private async createNumbered(spec: RealQpSpec, numbers: RandomIds): Promise<{ handle: Real<'qp'>; qpn: number }> {
    const made = await onDevice(this.calls.createQp(spec));
    if (numbers.claim(made.qpn)) return made;
    return this.createNumbered(spec, numbers).finally(() => this.calls.release(made.handle));
  }

  private async retire(connection: RealQp, handle: Real<'qp'>): Promise<void> {
    await connection.end();
    this.connections.delete(connection.qpn);
    const freed = this.grants
      .remove(connection)
      .then(() => this.calls.release(handle))
      .catch((err: unknown) => connection.owner.client.parts.log.error({ err }, 'could not free a real QP'))
      .finally(() => this.lingering.delete(freed));
    this.lingering.add(freed);
  }
}
