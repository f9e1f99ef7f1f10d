/** What a hostile process can do with the memory that it shares with the switch. */
import assert from 'node:assert/strict';
import { allocPd, createAh } from '../../router/protocol/commands/verbs.js';
import { Access } from '../../router/protocol/constants.js';
import { BOARD, CHUNK_BYTES, Flag, Lane, Nak, PORT, Status, Type } from '../clients/raw-abi.js';
import { ALL_ACCESS, connectedPair, type RawDevice, vectorTo } from '../clients/raw-device.js';
import { BASE, MEMORY_BYTES, referencesTo } from '../clients/raw-transport.js';
import { eventually } from '../support/index.js';
import { junkLike } from './junk.js';
import { busyPair, type Misdeeds } from './kit.js';

/** What `to` has got, once the switch has dealt with all that `from` sent. It answers nothing. */
async function passed(from: RawDevice, to: RawDevice) {
  await from.rings.taken();
  return to.rings.read();
}

export const RING_MISDEEDS: Misdeeds = {
  async "aims at a victim's address, QP number and key"({ open, random, victims }) {
    const victim = random.pick(victims);
    const device = await open();
    const target = { key: victim.rkey, address: victim.address };
    // Its own tenant has the same address, so the router lets the QP connect: to that endpoint.
    for (const qpType of ['RC', 'UC'] as const) {
      const qp = await device.connect(await device.createQp(qpType), victim.ip, victim.qpNum);
      for (const type of [Type.SEND, Type.WRITE, Type.READ, Type.FETCH_ADD]) {
        device.transport.request(qp, { type, ...target }, Buffer.alloc(16, 0xee));
      }
    }
    const sender = await device.connect(await device.createQp('UD'));
    const { ah } = await device.call(createAh, { pd: device.pd, attr: vectorTo(victim.ip) });
    device.transport.request(sender, { type: Type.DATAGRAM, offset: ah, destinationQpn: victim.qpNum });
    const answers = (await passed(device, device)).filter(({ destinationQpn }) => destinationQpn !== sender.qpNum);
    assert.deepEqual(new Set(answers.map(({ type, code }) => `${type} ${code}`)), new Set([`${Type.NAK} ${Nak.LOST}`]));
  },

  async 'forges the source and the destination'({ open, victims }) {
    const [near, far] = [await open(), await open('staged')];
    const [ours, theirs] = await connectedPair(near, far);
    const [third, fourth] = await connectedPair(far, far);
    const others = [...victims, theirs, third, fourth].map(({ qpNum }) => qpNum);
    for (const lane of Object.values(Lane)) {
      for (const sourceQpn of others) {
        for (const destinationQpn of others) {
          for (const type of [Type.WRITE, Type.DATAGRAM, Type.ACK, Type.NAK, Type.FAILED]) {
            near.rings.send(lane, { type, sourceQpn, destinationQpn, code: Nak.ACCESS });
          }
        }
      }
    }
    assert.deepEqual(await passed(near, far), []);
    const flags = Flag.SERVED | Flag.UNRELIABLE;
    for (const destinationQpn of others)
      near.transport.request(ours, { type: Type.SEND, destinationQpn, flags, served: 9 });
    assert.deepEqual(
      (await passed(near, far)).map((packet) => [packet.sourceQpn, packet.destinationQpn, packet.flags, packet.served]),
      others.map(() => [ours.qpNum, theirs.qpNum, 0, 0]),
    );
  },

  async 'sends with the epoch of an earlier connection'({ open }) {
    const [near, far] = [await open(), await open()];
    const [ours, theirs] = await connectedPair(near, far);
    await near.reset(ours);
    near.transport.request(ours, { type: Type.SEND }, Buffer.from('no route'));
    await near.rings.taken();
    await near.connect(ours, far.ip, theirs.qpNum);
    for (const epoch of [0, 2, 255, 1])
      near.transport.request(ours, { type: Type.SEND, epoch }, Buffer.from(`${epoch}`));
    const sends = (await passed(near, far)).filter(({ type }) => type === Type.SEND);
    assert.deepEqual(
      sends.map(({ payload, epoch }) => [`${payload}`, epoch]),
      [['1', theirs.epoch]],
    );
  },

  async 'answers what nobody asked'({ open }) {
    const [near, far] = [await open('staged'), await open()];
    const [ours, theirs] = await connectedPair(near, far);
    const answer = async (type: number, bytes: number, code = 0) => {
      for (let count = 0; count < 6; count++) {
        near.rings.send(
          Lane.ANSWERS,
          { type, code, sourceQpn: ours.qpNum, flags: Flag.BY_REFERENCE },
          Buffer.alloc(bytes),
        );
      }
      const packets = await passed(near, far);
      // The switch may say that something was lost, and nothing that only a switch may say.
      assert(packets.every(({ flags, code }) => code <= Nak.LOST && !(flags & Flag.BY_REFERENCE)));
      return packets.filter((packet) => packet.type !== Type.NAK).map(({ payloadBytes }) => payloadBytes);
    };
    const ask = async () => {
      far.transport.request(theirs, { type: Type.READ, messageBytes: 100 });
      await far.rings.taken();
    };
    assert.deepEqual(
      [await answer(Type.RESPONSE, CHUNK_BYTES), await answer(Type.RESPONSE, 0), await answer(Type.ACK, 0)],
      [[], [], []],
    );
    await ask();
    assert.deepEqual(
      [await answer(Type.RESPONSE, 101), await answer(Type.ACK, 8), await answer(Type.RESPONSE, 100)],
      [[], [], [100]],
    );
    assert((await answer(Type.ACK, 0)).length <= 2);
    await ask();
    await answer(Type.NAK, 0, Nak.STATUS);
  },

  async 'puts each kind of packet on the wrong lane'({ open }) {
    const [near, far] = [await open('staged'), await open('staged')];
    const [ours, theirs] = await connectedPair(near, far);
    const [sender, receiver] = await connectedPair(near, far, 'UD');
    const { ah } = await near.call(createAh, { pd: near.pd, attr: vectorTo(far.ip) });
    await far.beBusy(theirs);
    const send = (lane: number, type: number, { qpNum }: { qpNum: number }) =>
      near.rings.send(lane, { type, sourceQpn: qpNum, destinationQpn: receiver.qpNum, offset: ah });
    for (const lane of Object.values(Lane)) {
      for (let type = Type.VOID; type < 256; type++) {
        const isRequest = lane === Lane.REQUESTS && type >= Type.SEND && type < Type.DATAGRAM;
        if (!isRequest && !(lane === Lane.ANSWERS && type >= Type.ACK && type <= Type.NAK)) send(lane, type, ours);
        if (lane !== Lane.DATAGRAMS || type !== Type.DATAGRAM) send(lane, type, sender);
      }
    }
    assert.deepEqual(await passed(near, far), []);
    send(Lane.DATAGRAMS, Type.DATAGRAM, sender);
    assert.equal((await passed(near, far)).length, 1);
  },

  async 'fills its lanes with junk'(kit) {
    const { near, far, ours, theirs, post, serve } = await busyPair(kit);
    const { random } = kit;
    const datagrams = await near.connect(await near.createQp('UD'));
    const { ah } = await near.call(createAh, { pd: near.pd, attr: vectorTo(near.ip) });
    for (let round = 0; round < 10; round++) {
      post(2);
      for (let count = 0; count < 50; count++) {
        const [device, qp, other] = random.pick([[near, ours, far] as const, [far, theirs, near] as const]);
        const usual = random.pick([
          { sourceQpn: qp.qpNum, psn: random.below(ours.psn + 1), key: other.key, address: BASE },
          { sourceQpn: datagrams.qpNum, destinationQpn: datagrams.qpNum, offset: ah },
        ]);
        device.rings.send(random.below(3), ...junkLike(random, usual));
      }
      await serve(3);
    }
  },

  async 'makes its lanes endless'({ open }) {
    const [{ rings }, near, far] = [await open(), await open(), await open()];
    for (const lane of rings.lanes) lane.makeEndless();
    rings.ring();
    await eventually(() => rings.lanes.every(({ cursor, bytes }) => cursor > bytes.length));
    await near.write((await connectedPair(near, far))[0], far, MEMORY_BYTES);
  },

  async 'refers to bytes outside its regions'({ open, victims }) {
    const [near, staged, far] = [await open('mapped'), await open('staged'), await open('staged')];
    const { pd } = await near.call(allocPd, {});
    const foreign = await near.register(ALL_ACCESS, 4096, pd);
    const readOnly = await near.register(Access.REMOTE_READ, 4096);
    const good = { address: BASE, length: near.memory.write('its own'), key: near.key };
    const lists = [
      ...victims.map(({ address, rkey }) => referencesTo({ address, length: 64, key: rkey })),
      ...[BASE - 1n, BASE + BigInt(MEMORY_BYTES - 6), 2n ** 64n - 4n].map((address) =>
        referencesTo(good, { ...good, address }),
      ),
      ...[0, CHUNK_BYTES + 1, 2 ** 32 - 1].map((length) => referencesTo({ ...good, length })),
      ...[0, near.key + 1, foreign.rkey].map((key) => referencesTo({ ...good, key })),
      referencesTo(good, { ...good, length: CHUNK_BYTES }),
      referencesTo(...Array(33).fill(good)),
      referencesTo(good).subarray(1),
    ];
    const attempts = [
      ...lists.flatMap((list) => [Type.SEND, Type.READ].map((type) => ({ device: near, type, list }))),
      { device: near, type: Type.READ, list: referencesTo({ ...good, key: readOnly.rkey }) },
      { device: staged, type: Type.SEND, list: referencesTo({ ...good, key: staged.key }) },
    ];
    const [[mappedQp], [stagedQp]] = [await connectedPair(near, far), await connectedPair(staged, far)];
    for (const { device, type, list } of attempts) {
      device.transport.request(device === near ? mappedQp : stagedQp, { type, flags: Flag.BY_REFERENCE }, list);
      const { code, immediate } = await device.transport.next({ type: Type.NAK });
      assert.deepEqual([code, immediate], [Nak.STATUS, Status.LOC_PROT_ERR]);
    }
    near.transport.request(mappedQp, { type: Type.SEND, flags: Flag.BY_REFERENCE }, referencesTo(good, good));
    assert.deepEqual(
      (await passed(near, far)).map(({ payload }) => `${payload}`),
      ['its ownits own'],
    );
  },

  async 'rewrites packets while the switch reads them'(kit) {
    const { near, far, ours, post, serve } = await busyPair(kit);
    const list = referencesTo({ address: BASE, length: 5000, key: near.key });
    const write = { type: Type.WRITE, flags: Flag.BY_REFERENCE, messageBytes: 5000, key: far.key, address: BASE };
    const offsets: number[] = [];
    for (let count = 0; count < 2000; count++) {
      if (count % 100 === 0) offsets.push(near.transport.request(ours, write, list) ?? 0, ...post(2));
      const offset = kit.random.pick(offsets.slice(-6)) + 4 * kit.random.below(16);
      near.rings.lanes[Lane.REQUESTS].bytes.writeUInt32LE(kit.random.awkward(), offset);
    }
    await serve(20);
  },

  async 'shows impossible cursors'(kit) {
    const { near, far, post, serve } = await busyPair(kit);
    const { random } = kit;
    const [{ rings }, other] = random.pick([
      [near, far],
      [far, near],
    ]);
    for (let count = 0; count < 12; count++) {
      post(10);
      const position = random.pick([
        BigInt(random.below(40_000) * 64),
        BigInt(random.awkward()),
        2n ** 63n,
        2n ** 64n - 64n,
      ]);
      random.pick([rings.inbound, rings.inbound, ...rings.lanes]).cursor = position;
      rings.ring();
      await serve(5, [other]);
    }
  },

  async 'scribbles on its bells, counters and board'(kit) {
    const { near, far, post, serve } = await busyPair(kit);
    const { random } = kit;
    for (let count = 0; count < 6; count++) {
      post(5);
      const device = random.pick([near, far]);
      const length = BOARD.qps + 64 - PORT.engine_bell;
      (random.below(2) ? random.bytes(length) : Buffer.alloc(length, 0xff)).copy(device.rings.shared, PORT.engine_bell);
      device.rings.ring();
      await Promise.all([device.register(0, 1), device.createQp(), serve(5)]);
    }
  },

  async 'never reads its ring'({ open }) {
    const [near, far, third] = [await open('staged'), await open('staged'), await open('staged')];
    const [[stuck], [free]] = [await connectedPair(near, far), await connectedPair(near, third)];
    for (let count = 0; count < 24; count++) {
      near.transport.post(stuck, Type.SEND, MEMORY_BYTES);
      await near.rings.taken();
    }
    await near.write(free, third, near.memory.write('past it'));
    assert.equal(third.memory.toString('latin1', 0, 7), 'past it');
    far.rings.read();
    await near.transport.next({ type: Type.NAK, code: Nak.CREDIT });
  },
};
