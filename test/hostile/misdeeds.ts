import assert from 'node:assert/strict';
import { closeSync, fstatSync, ftruncateSync, openSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { allCommands } from '../../router/protocol/commands/index.js';
import { addExtents, createArena } from '../../router/protocol/commands/memory.js';
import { closeContext, hello, openContext, openRings } from '../../router/protocol/commands/session.js';
import * as verbs from '../../router/protocol/commands/verbs.js';
import { QpMask, QpState, Rereg } from '../../router/protocol/constants.js';
import { HELLO, packetOf, type RawClient } from '../clients/raw-client.js';
import { ALL_ACCESS, connectedPair, QKEY, type RawDevice, vectorTo } from '../clients/raw-device.js';
import { BASE, Opcode, REPLY, RecordType, SHARED_BYTES, Status, SUBMIT, sendBody } from '../clients/raw-rings.js';
import type { Random } from './random.js';

/** All that a victim's peer knows about it. */
export interface Secrets {
  ip: string;
  qpNum: number;
  rkey: number;
  address: bigint;
}

/** What a misdeed works with. Whatever it opens is inspected and closed afterwards. */
export interface Kit {
  random: Random;
  victims: Secrets[];
  connect(): RawClient;
  /** On any of the hostile tenant's endpoints. */
  open(memory?: 'staged' | 'mapped'): Promise<RawDevice>;
}

const ignore = () => {};

/** Two of its own processes with work of every kind under way between them. */
async function busyPair({ open, random }: Kit) {
  const [near, far] = [await open(), await open()];
  const type = random.pick(['RC', 'RC', 'UC'] as const);
  const [ours, theirs] = await connectedPair(near, far, type);
  const opcodes = Object.values(Opcode).slice(0, type === 'RC' ? 4 : 2);
  const post = (count: number) =>
    Array.from({ length: count }, () => {
      const opcode = random.pick(opcodes);
      const length = opcode === Opcode.ATOMIC_FETCH_AND_ADD ? 8 : random.pick([0, 1, 301, 4099, 65_537, 200_003]);
      if (opcode === Opcode.SEND) far.rings.postReceive(theirs.qpNum, [far.sge(0, length)]);
      const target = { rkey: far.key, remoteAddress: BigInt(BASE) };
      return near.rings.postSend({ qpn: ours.qpNum, opcode, sges: [near.sge(0, length)], ...target });
    });
  const serve = async (turns: number, devices = [near, far]) => {
    for (let turn = 0; turn < turns; turn++) {
      for (const device of devices) device.rings.serve();
      await nextTurn();
    }
  };
  return { near, far, ours, theirs, post, serve };
}

export const MISDEEDS: Record<string, (kit: Kit) => Promise<void>> = {
  async 'sends noise, with descriptors attached'({ connect, random }) {
    const client = connect();
    if (random.below(2)) await client.call(hello, HELLO);
    const fd = openSync('/dev/null', 'r');
    const sizes = [1, 7, 8, 12, 100, 4096, 4097, 60_000];
    for (let count = 0; count < 6; count++) await client.exchange(random.bytes(random.pick(sizes)), [fd, fd]);
    closeSync(fd);
  },

  async 'sends damaged commands in any order'({ open, random }) {
    const device = await open();
    await connectedPair(device, device);
    for (let count = 0; count < 60; count++) {
      const command = random.pick(allCommands);
      const packet = packetOf(command, {}, command.inContext ? device.context : 0);
      for (let at = 8; at + 4 <= Math.min(packet.length, 120); at += 4) {
        if (random.below(2)) packet.writeUInt32LE(random.below(3) ? random.below(8) : random.awkward(), at);
      }
      const length = random.below(8) ? packet.length : 8 + random.below(packet.length - 8);
      const answer = await device.whileServing(device.client.exchange(packet.subarray(0, length)));
      for (const fd of answer?.fds ?? []) closeSync(fd);
    }
  },

  async "uses another context's handles"({ open }) {
    const device = await open();
    const { qp } = await device.createQp();
    const { context } = await device.call(openContext, {});
    const { pd, cq, mr } = device;
    const packets = [
      packetOf(verbs.destroyQp, { qp }, context),
      packetOf(verbs.deregMr, { mr }, context),
      packetOf(verbs.regMr, { pd, length: 1n }, context),
      packetOf(verbs.createQp, { pd, sendCq: cq, recvCq: cq, qpType: 2 }, context),
    ];
    for (const packet of packets) assert.equal((await device.client.exchange(packet))?.errno, 'EINVAL');
  },

  async "aims at a victim's address, QP number and key"({ open, random, victims }) {
    const victim = random.pick(victims);
    const device = await open();
    const target = { rkey: victim.rkey, remoteAddress: victim.address };
    device.rings.memory.fill(0xee, 0, 64);
    // Its own tenant has the same address, so the router lets the QP connect: to that endpoint.
    const { qpNum } = await device.connect(await device.createQp(), victim.ip, victim.qpNum, 1);
    const opcode = random.pick(Object.values(Opcode));
    device.rings.postSend({ qpn: qpNum, opcode, sges: [device.sge(0, 8)], ...target });
    assert.notEqual((await device.rings.completion()).status, Status.SUCCESS);

    const unreliable = await device.connect(await device.createQp('UC'), victim.ip, victim.qpNum);
    device.rings.postSend({ qpn: unreliable.qpNum, opcode: Opcode.RDMA_WRITE, sges: [device.sge(0, 64)], ...target });
    const sender = await device.connect(await device.createQp('UD'));
    const { ah } = await device.call(verbs.createAh, { pd: device.pd, attr: vectorTo(victim.ip) });
    const datagram = { ah, qpn: victim.qpNum, qkey: QKEY };
    device.rings.postSend({ qpn: sender.qpNum, opcode: Opcode.SEND, sges: [device.sge(0, 64)], datagram });
    for (const _ of [unreliable, sender]) await device.rings.completion();
  },

  async "posts on a victim's queues, and with its keys"({ open, random, victims }) {
    const victim = random.pick(victims);
    const device = await open();
    const theirMemory = { address: Number(victim.address), length: 64, key: victim.rkey };
    device.rings.postSend({ qpn: victim.qpNum, opcode: Opcode.SEND, sges: [theirMemory] });
    device.rings.postReceive(victim.qpNum, [device.sge(0, 4096)]);
    device.rings.append(SUBMIT, RecordType.SUBMIT_FAIL_QP, 0, Buffer.from(Uint32Array.of(victim.qpNum, 0).buffer));
    const [{ qpNum }] = await connectedPair(device, device);
    const target = { rkey: device.key, remoteAddress: BigInt(BASE) };
    device.rings.postSend({ qpn: qpNum, opcode: Opcode.RDMA_WRITE, sges: [theirMemory], ...target });
    assert.notEqual((await device.rings.completion()).status, Status.SUCCESS);
  },

  async 'posts requests with awkward fields'(kit) {
    const { near, far, ours, serve } = await busyPair(kit);
    const { random } = kit;
    for (let count = 0; count < 4; count++) {
      const target = { rkey: far.key, remoteAddress: BigInt(BASE) };
      const body = sendBody({ qpn: ours.qpNum, opcode: random.below(12), sges: [near.sge(0, 5000)], ...target });
      body.writeUInt32LE(random.awkward(), 4 * (3 + random.below(body.length / 4 - 3)));
      near.rings.append(SUBMIT, RecordType.SUBMIT_SEND, random.below(2) ? 2 : random.below(0x200), body);
      await serve(10);
    }
  },

  async 'rewrites entries while the engine reads them'(kit) {
    const { near, post, serve } = await busyPair(kit);
    const offsets = post(40);
    for (let count = 0; count < 2000; count++) {
      near.rings.shared.writeUInt32LE(kit.random.awkward(), kit.random.pick(offsets) + 4 * kit.random.below(18));
      if (count % 500 === 0) offsets.push(...post(10));
    }
    await serve(20);
  },

  async 'rewrites cursors and bells'(kit) {
    const { near, far, post, serve } = await busyPair(kit);
    post(30);
    await serve(5);
    const { rings } = kit.random.pick([near, far]);
    for (let count = 0; count < 4; count++) {
      const position = kit.random.pick([kit.random.below(4000) * 8, kit.random.awkward(), 2n ** 64n - 8n]);
      rings.setCursor(128 * kit.random.below(11), position);
      rings.ring();
      await serve(5, [rings === near.rings ? far : near]);
    }
  },

  async 'answers what the engine never asked'(kit) {
    const { near, far, post, serve } = await busyPair(kit);
    const { random } = kit;
    post(10);
    await serve(random.below(6));
    const type = random.pick([RecordType.REPLY_DATA, RecordType.REPLY_FAULT, RecordType.REPLY_STORE_FAULT, 99]);
    const body = random.bytes(random.pick([0, 8, 16, 309]));
    if (body.length > 0) body.writeBigUInt64LE(BigInt(random.pick([body.length - 8, random.awkward()])));
    random.pick([near, far]).rings.append(REPLY, type, random.below(2), body);
    await serve(10);
  },

  async 'resizes the shared memory'({ open }) {
    const { memoryFd } = (await open()).rings;
    for (const size of [0, 4096, SHARED_BYTES * 2]) assert.throws(() => ftruncateSync(memoryFd, size), /EPERM/);
    assert.equal(fstatSync(memoryFd).size, SHARED_BYTES);
  },

  async 'registers pages that its arenas do not have'({ open, random }) {
    const device = await open('mapped');
    const { arena, fds } = await device.call(createArena, { leastPages: 8, wantedPages: 8 });
    try {
      assert.throws(() => ftruncateSync(fds[0], 0), /EPERM/);
    } finally {
      closeSync(fds[0]);
    }
    const small = (limit: number) => (random.below(6) ? random.below(limit) : random.awkward());
    for (let count = 0; count < 30; count++) {
      const extents = [0, 1].map(() => ({
        arena: random.below(4) ? arena : small(4),
        firstPage: small(6),
        pages: 1 + random.below(4),
      }));
      const { backing = small(40) } = await device
        .call(addExtents, { count: 2, extents })
        .catch(() => ({ backing: undefined }));
      const length = (extents[0].pages + extents[1].pages) * 4096 + random.pick([0, 0, 1, -4096]);
      const range = { address: BigInt(BASE), iova: BigInt(BASE), length: BigInt(length) };
      const region = await device
        .call(verbs.regMr, { pd: device.pd, access: ALL_ACCESS, backing, ...range })
        .catch(ignore);
      if (!region) continue;
      assert(extents.every((extent) => extent.arena !== arena || extent.firstPage + extent.pages <= 8));
      const [{ qpNum }] = await connectedPair(device, device);
      const overrun = random.below(2);
      const target = { rkey: region.rkey, remoteAddress: BigInt(BASE + overrun) };
      device.rings.postSend({ qpn: qpNum, opcode: Opcode.RDMA_WRITE, sges: [device.sge(0, length)], ...target });
      assert.equal((await device.rings.completion()).status, overrun ? Status.REM_ACCESS_ERR : Status.SUCCESS);
    }
  },

  async 'never reads its socket'({ connect, random }) {
    const client = connect();
    await client.call(hello, HELLO);
    client.stopReading();
    const burst = random.pick([1, 20]);
    for (let count = 0; count < 600 && client.send(packetOf(openRings, {})); count++) {
      if (count % burst === 0) await nextTurn();
    }
  },

  async 'stops serving its rings'(kit) {
    const { near, far, post, serve } = await busyPair(kit);
    post(120);
    await serve(150, [kit.random.pick([near, far])]);
  },

  async 'opens connections without end'({ connect, random }) {
    for (let count = 0; count < 100; count++) {
      const client = connect();
      if (random.below(2)) client.send(packetOf(hello, HELLO));
      if (random.below(4) === 0) client.close();
    }
    await nextTurn();
  },

  async 'makes objects without end'({ open, random }) {
    const device = await open();
    const make = random.pick<() => Promise<unknown>>([
      () => device.createQp(),
      () => device.register(),
      () => device.call(verbs.createCq, { cqe: 1 }),
      () => device.call(openContext, {}),
      () => open(),
    ]);
    await assert.rejects(
      async () => {
        for (let count = 0; count < 10_000; count++) await make();
      },
      { errno: 'ENOMEM' },
    );
  },

  async 'destroys things under traffic'(kit) {
    const { near, far, ours, theirs, post, serve } = await busyPair(kit);
    post(60);
    await serve(kit.random.below(20));
    const [device, { qp }] = kit.random.pick([[near, ours] as const, [far, theirs] as const]);
    const moveTo = (qpState: number) => device.call(verbs.modifyQp, { qp, mask: QpMask.STATE, attr: { qpState } });
    const destroy = kit.random.pick<() => Promise<unknown>>([
      () => device.call(verbs.deregMr, { mr: device.mr }),
      () => device.call(verbs.reregMr, { mr: device.mr, flags: Rereg.ACCESS, access: 0 }),
      () => device.call(verbs.destroyQp, { qp }),
      () => device.call(closeContext, {}),
      () => moveTo(QpState.RESET),
      () => moveTo(QpState.ERR),
    ]);
    await near.whileServing(far.whileServing(destroy()));
    post(5);
    await serve(10);
  },

  async 'dies at any point'(kit) {
    const { near, far, ours, post, serve } = await busyPair(kit);
    post(40);
    await serve(kit.random.below(10));
    near.call(verbs.destroyQp, { qp: ours.qp }).catch(ignore);
    far.createQp().catch(ignore);
    await serve(kit.random.below(3), []);
    const dying = kit.random.pick([near, far]);
    kit.random.pick([dying, dying.client, dying.rings]).close();
    await serve(10);
  },
};
