/** What a hostile process can try when its requests go to a real device. */
import assert from 'node:assert/strict';
import { closeSync, openSync } from 'node:fs';
import { loadAddon } from '../../router/engine/addon.js';
import { addExtents, adoptFile, closeFile, openFileInbox } from '../../router/protocol/commands/memory.js';
import { regMr } from '../../router/protocol/commands/verbs.js';
import { Flag, Lane, Nak, Status, Type } from '../clients/raw-abi.js';
import { ALL_ACCESS, connectedPair, type RawDevice, type RawQp } from '../clients/raw-device.js';
import { BASE, MEMORY_BYTES, referencesTo } from '../clients/raw-transport.js';
import { junkLike } from '../hostile/junk.js';
import type { Misdeeds } from '../hostile/kit.js';
import { MISDEEDS } from '../hostile/misdeeds.js';

const [POST_RECEIVE, RECEIVED] = [33, 49];
const REM_ACCESS_ERR = 10;
const SIGNALED = 1;
/** Nothing is mapped here in the router, so a provider that wrote to it would end the router. */
const NOWHERE = 0x1000n;

type Range = { address: bigint; length: number; key: number };

function request(device: RawDevice, qp: RawQp, type: number, local: Range, remote = { address: BASE, key: 0 }) {
  const fields = { type, flags: Flag.BY_REFERENCE, code: SIGNALED, messageBytes: local.length, ...remote };
  device.transport.request(qp, fields, referencesTo(local));
}

function receive(device: RawDevice, { qpNum, epoch }: RawQp, range: Range) {
  device.rings.send(Lane.ANSWERS, { type: POST_RECEIVE, sourceQpn: qpNum, epoch }, referencesTo(range));
}

/** The others assert what the switch does with a packet. */
const ON_ANY_PATH = [
  'sends noise, with descriptors attached',
  'sends damaged commands in any order',
  "uses another context's handles",
  'makes objects without end',
  'destroys things under traffic',
  'dies at any point',
  'fills its lanes with junk',
  'rewrites packets while the switch reads them',
  'shows impossible cursors',
  'scribbles on its bells, counters and board',
];

export const NIC_MISDEEDS: Misdeeds = {
  ...Object.fromEntries(ON_ANY_PATH.map((name) => [name, MISDEEDS[name]])),

  async "connects to a victim's real QP"({ open, victims }) {
    const device = await open();
    for (const { ip, qpNum } of victims) {
      await assert.rejects(device.connect(await device.createQp(), ip, qpNum), /has no QP .* of this type/);
    }
  },

  async "uses a victim's real keys"({ open, victims }) {
    const device = await open();
    const own = { address: BASE, length: 64, key: device.key };
    for (const { address, rkey: key } of victims) {
      for (const type of [Type.WRITE, Type.READ]) {
        const [[remotely], [locally]] = [await connectedPair(device, device), await connectedPair(device, device)];
        request(device, remotely, type, { ...own, key: device.lkey }, { address, key });
        request(device, locally, type, { address, length: 64, key }, own);
        for (const [{ qpNum }, immediate] of [
          [remotely, REM_ACCESS_ERR],
          [locally, Status.LOC_PROT_ERR],
        ] as const) {
          await device.transport.next({ type: Type.NAK, code: Nak.STATUS, destinationQpn: qpNum, immediate });
        }
      }
    }
  },

  async 'has small messages arrive at an address of its choice'({ open }) {
    const device = await open();
    const range = { address: BASE, iova: NOWHERE, length: 4096n, backing: await device.backing(4096) };
    const { lkey } = await device.call(regMr, { pd: device.pd, access: ALL_ACCESS, key: device.newKey(), ...range });
    const [ours, theirs] = await connectedPair(device, device);
    const source = { address: BASE + 8192n, length: device.memory.write('small', 8192), key: device.key };
    receive(device, theirs, { address: NOWHERE, length: 32, key: lkey });
    request(device, ours, Type.SEND, { ...source, key: device.lkey });
    request(device, ours, Type.READ, { address: NOWHERE + 5n, length: 5, key: lkey }, source);
    await device.transport.next({ type: Type.ACK, psn: 2 });
    assert.equal(device.memory.toString('latin1', 0, 10), 'smallsmall');
    receive(device, theirs, { address: NOWHERE, length: 32, key: lkey + 1 });
    request(device, ours, Type.SEND, { ...source, key: device.lkey });
    await device.transport.next({ type: RECEIVED, code: Status.LOC_PROT_ERR });
  },

  async 'lends files that are not memory, or not there'({ open }) {
    const device = await open();
    const addon = loadAddon();
    const lend = async (...files: number[]) => {
      const [inbox] = (await device.client.call(openFileInbox, {})).fds;
      addon.send(inbox, Buffer.of(0), files);
      for (const fd of [inbox, ...files]) closeSync(fd);
      return (await device.client.call(adoptFile, {})).arena;
    };
    const memory = () => addon.sealedMemory('lent', 4096);
    for (const files of [[], addon.pipe(), [openSync('/dev/null', 'r+')], [memory(), memory()]]) {
      await assert.rejects(lend(...files), /dataPath: soft/);
    }
    for (const [firstPage, isClosed] of [
      [1, false],
      [0, true],
    ] as const) {
      const arena = await lend(memory());
      const { backing } = await device.client.call(addExtents, { count: 1, extents: [{ arena, firstPage, pages: 1 }] });
      if (isClosed) await device.client.call(closeFile, { arena });
      const region = {
        pd: device.pd,
        access: ALL_ACCESS,
        key: device.newKey(),
        address: BASE,
        iova: BASE,
        length: 4096n,
      };
      await assert.rejects(device.call(regMr, { ...region, backing }), /refused|closed/);
    }
  },

  async 'posts more than its queues hold, and reads no completion'({ open, random }) {
    const device = await open();
    const [ours, theirs] = await connectedPair(device, device);
    const range = { address: BASE, length: random.pick([0, 8, 4096]), key: device.lkey };
    for (let count = 0; count < 3000; count++) {
      if (random.below(3)) receive(device, theirs, range);
      request(device, ours, random.pick([Type.SEND, Type.WRITE, Type.READ]), range, { ...range, key: device.key });
    }
    await device.rings.taken();
  },

  async 'mixes junk into sound requests'({ open, random }) {
    const device = await open();
    for (let round = 0; round < 12; round++) {
      const [ours, theirs] = await connectedPair(device, device);
      const range = (key = device.lkey) => ({ address: BASE, length: random.below(MEMORY_BYTES + 999), key });
      for (let count = 0; count < 8; count++) {
        receive(device, theirs, range());
        request(
          device,
          ours,
          random.pick([Type.SEND, Type.WRITE, Type.READ, Type.FETCH_ADD]),
          range(),
          range(device.key),
        );
        const usual = { sourceQpn: random.pick([ours, theirs]).qpNum, psn: ours.psn, key: device.key, address: BASE };
        device.rings.send(random.below(2), ...junkLike(random, usual));
      }
      await Promise.all([device.reset(ours), device.reset(theirs)]);
    }
  },
};
