import assert from 'node:assert/strict';
import { closeSync, fstatSync, ftruncateSync, openSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { allCommands } from '../../router/protocol/commands/index.js';
import { addExtents, createArena } from '../../router/protocol/commands/memory.js';
import { closeContext, dropChannel, hello, openContext, openRings } from '../../router/protocol/commands/session.js';
import * as verbs from '../../router/protocol/commands/verbs.js';
import { Rereg } from '../../router/protocol/constants.js';
import { PORT_BYTES, Type } from '../clients/raw-abi.js';
import { HELLO, packetOf } from '../clients/raw-client.js';
import { ALL_ACCESS, connectedPair } from '../clients/raw-device.js';
import { BASE } from '../clients/raw-transport.js';
import { busyPair, type Misdeeds } from './kit.js';
import { RING_MISDEEDS } from './ring-misdeeds.js';

const ignore = () => {};

export const MISDEEDS: Misdeeds = {
  ...RING_MISDEEDS,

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
      const answer = await device.client.exchange(packet.subarray(0, length));
      for (const fd of answer?.fds ?? []) closeSync(fd);
    }
  },

  async "uses another context's handles"({ open }) {
    const device = await open('mapped');
    const { qp } = await device.createQp();
    const { context } = await device.call(openContext, {});
    const { pd, cq, mr } = device;
    const packets = [
      packetOf(verbs.destroyQp, { qp }, context),
      packetOf(verbs.deregMr, { mr }, context),
      packetOf(verbs.regMr, { pd }, context),
      packetOf(verbs.createQp, { pd, sendCq: cq, recvCq: cq, qpType: 2 }, context),
    ];
    const answers = await Promise.all(packets.map((packet) => device.client.exchange(packet)));
    assert.deepEqual(
      answers.map((answer) => answer?.errno),
      ['ENOENT', 'ENOENT', 'EINVAL', 'EINVAL'],
    );
  },

  async 'takes and drops channels in any order'(kit) {
    const { near, far, post, serve } = await busyPair(kit, 'staged');
    const { random } = kit;
    post(4);
    for (let count = 0; count < 12; count++) {
      await serve(3);
      const device = random.pick([near, far]);
      const channel = random.pick([...device.rings.channels, ...device.rings.channels, random.below(40)]);
      await (random.below(4) ? device.takeChannel(channel).catch(ignore) : device.call(dropChannel, { channel }));
    }
  },

  async 'resizes the shared memory'({ open }) {
    const { memoryFd } = (await open()).rings;
    for (const size of [0, 4096, PORT_BYTES * 2]) assert.throws(() => ftruncateSync(memoryFd, size), /EPERM/);
    assert.equal(fstatSync(memoryFd).size, PORT_BYTES);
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
      const range = { key: device.newKey(), address: BASE, iova: BASE, length: BigInt(length) };
      const region = await device
        .call(verbs.regMr, { pd: device.pd, access: ALL_ACCESS, backing, ...range })
        .catch(ignore);
      if (!region) continue;
      assert(extents.every((extent) => extent.arena !== arena || extent.firstPage + extent.pages <= 8));
      const [qp] = await connectedPair(device, device);
      const overrun = random.below(2);
      const write = { type: Type.WRITE, key: region.rkey, address: BASE + BigInt(overrun) };
      device.transport.request(qp, write, device.memory.subarray(0, length));
      await device.transport.acknowledged(qp, device.transport);
      // The switch leaves what it may not do to the library.
      assert.equal(device.transport.packets.splice(0).length, overrun);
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
      () => device.call(verbs.createCq, {}),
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
    const [device, raw] = kit.random.pick([[near, ours] as const, [far, theirs] as const]);
    const destroy = kit.random.pick<() => Promise<unknown>>([
      () => device.call(verbs.deregMr, { mr: device.mr }),
      () => device.call(verbs.reregMr, { mr: device.mr, flags: Rereg.ACCESS, access: 0 }),
      () => device.call(verbs.destroyQp, { qp: raw.qp }),
      () => device.call(closeContext, {}),
      () => device.reset(raw),
      () => device.connect(raw, device.ip, raw.qpNum),
    ]);
    // The router does not know the regions of `staged` memory.
    await destroy().catch(ignore);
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
