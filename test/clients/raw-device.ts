import { closeSync } from 'node:fs';
import type { Command } from '../../router/protocol/commands/command.js';
import { addExtents, createArena } from '../../router/protocol/commands/memory.js';
import { openContext, openRings, takeChannel } from '../../router/protocol/commands/session.js';
import { allocPd, createCq, createQp, leaseRegions, modifyQp, regMr } from '../../router/protocol/commands/verbs.js';
import { Access, QpMask, QpState, QpType, type QpTypeName } from '../../router/protocol/constants.js';
import { PAGE_BYTES } from '../../router/verbs/arenas.js';
import { gidOf } from '../../src/common/addresses.js';
import type { Router } from '../support/index.js';
import { STATUS_ACCESS_SHIFT, Type } from './raw-abi.js';
import { RawClient, type Some } from './raw-client.js';
import { map, RawChannel, RawRings } from './raw-rings.js';
import { BASE, MEMORY_BYTES, RawTransport, type Sender } from './raw-transport.js';

const REMOTE_ACCESS = Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;
export const ALL_ACCESS = Access.LOCAL_WRITE | REMOTE_ACCESS;
export const RTR_MASK = QpMask.AV | QpMask.DEST_QPN | QpMask.RQ_PSN;

let lastKey = 0;

export interface Place {
  id: string;
  socket: string;
  endpoint: { id: string; tenant: string; addresses: string[]; memory: string; dataPath: string };
}

export interface RawQp extends Sender {
  qp: number;
  slot: number;
  type: QpTypeName;
}

/** An attachment to a new endpoint. A missing tenant is made. */
export function attach(router: Router, tenant: string, ...addresses: string[]): Promise<Place> {
  return router.api('POST', '/v1/attachments', { endpoint: { tenant, addresses }, createTenant: true });
}

export function attachMapped(router: Router, tenant: string, address: string): Promise<Place> {
  return router.api('POST', '/v1/attachments', { endpoint: { tenant, addresses: [address], memory: 'mapped' } });
}

/** What the tenant holds, leaving out what is zero. */
export async function usageOf(router: Router, tenant: string) {
  const { used } = await router.api('GET', `/v1/tenants/${tenant}/usage`);
  return Object.fromEntries(Object.entries<number>(used).filter(([, amount]) => amount !== 0));
}

export function vectorTo(ip: string) {
  return { dgid: Buffer.from(gidOf(ip)), isGlobal: true, portNum: 1, hopLimit: 64 };
}

/** A raw client with its rings, a context, a PD, a CQ and one region over all its memory. */
export class RawDevice {
  rings!: RawRings;
  transport!: RawTransport;
  context = 0;
  pd = 0;
  cq = 0;
  key = 0;
  /** The same, except on a NIC. */
  lkey = 0;
  /** These two are zero on a `staged` endpoint. */
  mr = 0;
  arena = 0;
  readonly #channels: RawChannel[] = [];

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
      device.cq = (await device.call(createCq, {})).cq;
      const memory = place.endpoint.memory === 'mapped' ? await device.#openArena() : undefined;
      device.transport = new RawTransport(device.rings, memory);
      ({ mr: device.mr, lkey: device.lkey, rkey: device.key } = await device.register());
    } catch (error) {
      device.close();
      throw error;
    }
    return device;
  }

  get ip() {
    return this.place.endpoint.addresses[0];
  }

  get memory() {
    return this.transport.memory;
  }

  call<Request, Reply>(command: Command<Request, Reply>, request: Some<NoInfer<Request>>) {
    return this.client.call(command, request, command.inContext ? this.context : 0);
  }

  newKey() {
    lastKey = (lastKey + 256) % 2 ** 32 || 256;
    return lastKey;
  }

  async register(access = ALL_ACCESS, length = MEMORY_BYTES, pd = this.pd) {
    const key = this.newKey();
    if (this.arena === 0) {
      await this.call(leaseRegions, { regions: 1, bytes: BigInt(length) });
      return { mr: 0, lkey: key, rkey: key };
    }
    const range = { address: BASE, iova: BASE, length: BigInt(length) };
    return this.call(regMr, { pd, access, key, backing: await this.backing(length), ...range });
  }

  /** The first pages of a `mapped` endpoint's memory. */
  async backing(length: number) {
    const extents = [{ arena: this.arena, firstPage: 0, pages: Math.ceil(length / PAGE_BYTES) }];
    return (await this.call(addExtents, { count: 1, extents })).backing;
  }

  async createQp(type: QpTypeName = 'RC', srq = 0): Promise<RawQp> {
    const cap = { maxSendWr: 128, maxRecvWr: 128, maxSendSge: 4, maxRecvSge: 4, maxInlineData: 64 };
    const request = { pd: this.pd, sendCq: this.cq, recvCq: this.cq, srq, qpType: QpType[type], cap };
    return { ...(await this.call(createQp, request)), type, epoch: 0, psn: 0 };
  }

  /** Gives a QP its route, and shows it in RTS. */
  async connect(raw: RawQp, ip = this.ip, destQpNum = 0) {
    const attr = { qpState: QpState.RTR, ahAttr: vectorTo(ip), destQpNum };
    if (raw.type !== 'UD' && this.place.endpoint.dataPath === 'nic') await this.#connectOnDevice(raw, attr);
    else await this.call(modifyQp, { qp: raw.qp, epoch: raw.epoch, mask: raw.type === 'UD' ? 0 : RTR_MASK, attr });
    this.rings.qpStatuses[raw.slot] = QpState.RTS | (REMOTE_ACCESS << STATUS_ACCESS_SHIFT);
    return raw;
  }

  async reset(raw: RawQp) {
    await this.call(modifyQp, { qp: raw.qp, epoch: ++raw.epoch, attr: { qpState: QpState.RESET } });
    raw.psn = 0;
    this.rings.qpStatuses[raw.slot] = QpState.RESET;
  }

  /** Copies the start of its memory to that of its peer's, through the switch. */
  async write(from: RawQp, peer: RawDevice, length: number) {
    this.transport.post(from, Type.WRITE, length, peer.key);
    await this.transport.acknowledged(from, peer.transport);
  }

  /** Sends as much as makes the switch propose a channel. */
  async beBusy(from: RawQp) {
    for (let count = 0; count < 2; count++) this.transport.post(from, Type.WRITE, 0);
    await this.rings.taken();
  }

  /** Closed with the device. */
  async takeChannel(id: number) {
    const { side, fds } = await this.call(takeChannel, { channel: id });
    const channel = new RawChannel(id, side, fds);
    this.#channels.push(channel);
    return channel;
  }

  close() {
    this.client.close();
    this.rings?.close();
    for (const channel of this.#channels) channel.close();
  }

  /** A real QP needs every step, with all its attributes. */
  async #connectOnDevice({ qp, epoch, type }: RawQp, address: object) {
    const reliable = (mask: number) => (type === 'RC' ? mask : 0);
    const steps = [
      [QpState.INIT, QpMask.ACCESS_FLAGS],
      [QpState.RTR, RTR_MASK | reliable(QpMask.MAX_DEST_RD_ATOMIC | QpMask.MIN_RNR_TIMER)],
      [
        QpState.RTS,
        QpMask.SQ_PSN | reliable(QpMask.TIMEOUT | QpMask.RETRY_CNT | QpMask.RNR_RETRY | QpMask.MAX_QP_RD_ATOMIC),
      ],
    ];
    const attr = { ...address, qpAccessFlags: REMOTE_ACCESS, pathMtu: 5, minRnrTimer: 12, timeout: 14, rnrRetry: 7 };
    for (const [qpState, mask] of steps) await this.call(modifyQp, { qp, epoch, mask, attr: { ...attr, qpState } });
  }

  async #openArena() {
    const pages = MEMORY_BYTES / PAGE_BYTES;
    const { arena, fds } = await this.call(createArena, { leastPages: pages, wantedPages: pages });
    this.arena = arena;
    const memory = Buffer.from(map(fds[0], MEMORY_BYTES));
    closeSync(fds[0]);
    return memory;
  }
}

export async function connectedPair(first: RawDevice, second: RawDevice, type: QpTypeName = 'RC') {
  const qps = await Promise.all([first.createQp(type), second.createQp(type)]);
  await Promise.all([first.connect(qps[0], second.ip, qps[1].qpNum), second.connect(qps[1], first.ip, qps[0].qpNum)]);
  return qps;
}
