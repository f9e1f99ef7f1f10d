import { closeSync } from 'node:fs';
import type { Command } from '../../router/protocol/commands/command.js';
import { addExtents, createArena } from '../../router/protocol/commands/memory.js';
import { openContext, openRings } from '../../router/protocol/commands/session.js';
import { allocPd, createCq, createQp, modifyQp, regMr } from '../../router/protocol/commands/verbs.js';
import { Access, QpMask as M, Mtu, QpState, QpType, type QpTypeName } from '../../router/protocol/constants.js';
import { PAGE_BYTES } from '../../router/verbs/arenas.js';
import { gidOf } from '../../src/common/addresses.js';
import type { Router } from '../support/index.js';
import { RawClient, type Some } from './raw-client.js';
import { BASE, RawRings } from './raw-rings.js';

export const ALL_ACCESS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;
export const QKEY = 0x1111;
export const INIT_MASK = M.STATE | M.PKEY_INDEX | M.PORT | M.ACCESS_FLAGS;
const PATH_MASK = M.STATE | M.AV | M.PATH_MTU | M.DEST_QPN | M.RQ_PSN;
export const RTR_MASK = PATH_MASK | M.MAX_DEST_RD_ATOMIC | M.MIN_RNR_TIMER;
const RETRY_MASK = M.TIMEOUT | M.RETRY_CNT | M.RNR_RETRY | M.MAX_QP_RD_ATOMIC;

export interface Place {
  id: string;
  socket: string;
  endpoint: { id: string; tenant: string; addresses: string[]; memory: string };
}

export interface RawQp {
  qp: number;
  qpNum: number;
  type: QpTypeName;
}

/** An attachment to a new endpoint. A missing tenant is made. */
export function attach(router: Router, tenant: string, ...addresses: string[]): Promise<Place> {
  return router.api('POST', '/v1/attachments', { endpoint: { tenant, addresses }, createTenant: true });
}

/** What the tenant holds, leaving out what is zero. */
export async function usageOf(router: Router, tenant: string) {
  const { used } = await router.api('GET', `/v1/tenants/${tenant}/usage`);
  return Object.fromEntries(Object.entries(used).filter(([, amount]) => amount !== 0));
}

export function vectorTo(ip: string) {
  return { dgid: Buffer.from(gidOf(ip)), isGlobal: true, portNum: 1, hopLimit: 64 };
}

/** A raw client with its rings, a context, a PD, a CQ and one region over all its memory. */
export class RawDevice {
  rings!: RawRings;
  context = 0;
  pd = 0;
  cq = 0;
  mr = 0;
  key = 0;
  /** Zero on a `staged` endpoint. */
  arena = 0;

  private constructor(
    readonly place: Place,
    readonly client: RawClient,
  ) {}

  static async open(place: Place) {
    const device = new RawDevice(place, await RawClient.greeted(place.socket));
    try {
      const { fds } = await device.call(openRings, {});
      device.rings = new RawRings(fds[0], fds[1]);
      device.context = (await device.call(openContext, {})).context;
      device.pd = (await device.call(allocPd, {})).pd;
      device.cq = (await device.call(createCq, { cqe: 64 })).cq;
      if (place.endpoint.memory === 'mapped') await device.openArena();
      ({ mr: device.mr, rkey: device.key } = await device.register());
    } catch (error) {
      device.close();
      throw error;
    }
    return device;
  }

  get ip() {
    return this.place.endpoint.addresses[0];
  }

  call<Request, Reply>(command: Command<Request, Reply>, request: Some<NoInfer<Request>>) {
    return this.client.call(command, request, command.inContext ? this.context : 0);
  }

  /** For a command that is answered only once the work ring has been served. */
  async whileServing<T>(answer: Promise<T>) {
    const timer = setInterval(() => this.rings.serve(), 2);
    return answer.finally(() => clearInterval(timer));
  }

  async register(access = ALL_ACCESS, length = this.rings.memoryBytes) {
    const extents = [{ arena: this.arena, firstPage: 0, pages: Math.ceil(length / PAGE_BYTES) }];
    const { backing = 0 } = this.arena ? await this.call(addExtents, { count: 1, extents }) : {};
    const range = { address: BigInt(BASE), iova: BigInt(BASE), length: BigInt(length) };
    return this.call(regMr, { pd: this.pd, access, backing, ...range });
  }

  sge(offset: number, length: number) {
    return { address: BASE + offset, length, key: this.key };
  }

  async createQp(type: QpTypeName = 'RC', srq = 0): Promise<RawQp> {
    const cap = { maxSendWr: 128, maxRecvWr: 128, maxSendSge: 4, maxRecvSge: 4, maxInlineData: 64 };
    const request = { pd: this.pd, sendCq: this.cq, recvCq: this.cq, srq, qpType: QpType[type], cap };
    return { ...(await this.call(createQp, request)), type };
  }

  toInit({ qp, type }: RawQp) {
    const mask = type === 'UD' ? (INIT_MASK & ~M.ACCESS_FLAGS) | M.QKEY : INIT_MASK;
    const attr = { qpState: QpState.INIT, portNum: 1, qpAccessFlags: ALL_ACCESS, qkey: QKEY };
    return this.call(modifyQp, { qp, mask, attr });
  }

  /** Takes a new QP to RTS. With the default `timeout` of 0 an RC QP waits for an answer for ever. */
  async connect(raw: RawQp, ip = this.ip, destQpNum = 0, timeout = 0) {
    const { qp, type } = raw;
    await this.toInit(raw);
    const path = { ahAttr: vectorTo(ip), pathMtu: Mtu[4096], destQpNum, maxDestRdAtomic: 16, minRnrTimer: 1 };
    const mask = { RC: RTR_MASK, UC: PATH_MASK, UD: M.STATE }[type];
    await this.call(modifyQp, { qp, mask, attr: { qpState: QpState.RTR, ...path } });
    const attr = { qpState: QpState.RTS, timeout, retryCnt: 1, rnrRetry: 7, maxRdAtomic: 16 };
    await this.call(modifyQp, { qp, mask: M.STATE | M.SQ_PSN | (type === 'RC' ? RETRY_MASK : 0), attr });
    return raw;
  }

  close() {
    this.client.close();
    this.rings?.close();
  }

  private async openArena() {
    const pages = this.rings.memoryBytes / PAGE_BYTES;
    const { arena, fds } = await this.call(createArena, { leastPages: pages, wantedPages: pages });
    this.arena = arena;
    this.rings.useArena(fds[0]);
    closeSync(fds[0]);
  }
}

export async function connectedPair(first: RawDevice, second: RawDevice, type: QpTypeName = 'RC') {
  const qps = await Promise.all([first.createQp(type), second.createQp(type)]);
  await Promise.all([first.connect(qps[0], second.ip, qps[1].qpNum), second.connect(qps[1], first.ip, qps[0].qpNum)]);
  return qps;
}
