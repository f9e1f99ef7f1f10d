import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import type { QpTypeName } from '../../router/protocol/constants.js';
import { closing } from '../clients/fixture.js';
import { type Card, Puppet, REGION_BYTES, regionStart } from '../clients/puppet.js';
import { CHANNEL, CHUNK_BYTES, Flag, type Header, Nak, Opcode, type Packet, Status, Type } from '../clients/raw-abi.js';
import { attach, type Place, RawDevice } from '../clients/raw-device.js';
import { referencesTo } from '../clients/raw-transport.js';
import { eventually, needs, Router, SANITIZED_BUILD, sanitizedInstallation } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { directPair } from './direct-pair.js';
import { junkLike } from './junk.js';
import { Random } from './random.js';

const BUILDS = ['shipped', ...(needs(SANITIZED_BUILD) ? ['sanitized'] : [])];
const TENANT = 'shared';
/** The honest process's peers: one faces the hostile process, one a friend, and one takes datagrams. */
const [EXPOSED, PRIVATE, DATAGRAMS] = [0, 1, 2];
const TEST_QKEY = 0x11223344;
const ROUND_BYTES = 70_000;
const MiB = 2 ** 20;

describe.runIf(needs('userns')).each(BUILDS)('the %s library, with a hostile peer on a direct channel,', (build) => {
  const scope = suiteScope();
  let router: Router;
  let places: Place[];
  let honest: Puppet;
  let friend: Puppet;
  let cards: { private: Card; friend: Card; datagrams: Card };
  let friendsBytes: Buffer;
  let rounds = 0;

  const setDirect = (direct: boolean) => router.api('PUT', `/v1/tenants/${TENANT}`, { direct });

  async function pathOf({ qpNum }: Card) {
    const qps: { qpNum: number; path: string }[] = await router.api(
      'GET',
      `/v1/endpoints/${places[0].endpoint.id}/qps`,
    );
    return qps.find((qp) => qp.qpNum === qpNum)?.path;
  }

  /** Reads other bytes of the friend's each time. The function waits for them, and checks them. */
  async function startRound() {
    const offset = ++rounds * 8;
    await honest.ask('post', PRIVATE, Opcode.RDMA_READ, 0, ROUND_BYTES, offset);
    return async () => {
      expect(await honest.ask('await', PRIVATE)).toEqual([Status.SUCCESS]);
      const memory = await honest.memory();
      const landed = memory.subarray(regionStart(PRIVATE)).subarray(0, ROUND_BYTES);
      assert(landed.equals(friendsBytes.subarray(offset, offset + ROUND_BYTES)), "its READ has not the friend's bytes");
      return memory;
    };
  }
  const round = async () => (await startRound())();

  beforeAll(async () => {
    router = await Router.start(scope);
    places = [];
    for (const ip of ['10.0.0.1', '10.0.0.2', '10.0.0.3']) places.push(await attach(router, TENANT, ip));
    honest = new Puppet(scope, places[0], build === 'sanitized' ? sanitizedInstallation(scope) : undefined);
    friend = new Puppet(scope, places[1]);
    cards = {
      private: await honest.newQp(PRIVATE),
      friend: await friend.newQp(0),
      datagrams: await honest.newQp(DATAGRAMS, 'UD'),
    };
    await honest.connect(PRIVATE, cards.friend);
    await friend.connect(0, cards.private);
    await honest.connect(DATAGRAMS, cards.friend);
    await honest.ask('receive', DATAGRAMS, 0, 8192);
    await honest.ask('receive', PRIVATE, ROUND_BYTES, 8192);
    friendsBytes = (await friend.memory()).subarray(regionStart(0));
  });

  /** A new hostile process, whose QP has a channel to a new QP of the honest one. */
  async function intrude({ type = 'RC' as QpTypeName, polling = false } = {}) {
    await setDirect(true);
    await honest.ask('polling', Number(polling));
    await eventually(async () => {
      await round();
      return (await pathOf(cards.private)) === 'direct';
    });
    const device = closing(await RawDevice.open(places[2]));
    const { card, qp, channel, peerEpoch } = await directPair(device, honest, type);
    const before = await round();

    const flags = type === 'UC' ? Flag.UNRELIABLE : 0;
    const route = { sourceQpn: qp.qpNum, destinationQpn: card.qpNum, epoch: peerEpoch, flags };
    const usual = { ...route, key: card.rkey, address: card.address };
    const arrived: Packet[] = [];
    return {
      device,
      qp,
      card,
      channel,
      usual,
      /** Its next request. False if the ring is full. */
      request(fields: Partial<Header>, payload?: Buffer) {
        const sent = channel.send({ ...usual, psn: qp.psn, messageBytes: payload?.length ?? 0, ...fields }, payload);
        qp.psn += Number(sent !== undefined);
        return sent !== undefined;
      },
      async next(...types: number[]) {
        const index = () => arrived.findIndex((packet) => types.includes(packet.type));
        await eventually(() => arrived.push(...channel.read()) > 0 && index() >= 0);
        return arrived.splice(index(), 1)[0];
      },
      /** Its other connection works, and nothing has changed but the first `opened` bytes of the exposed region. */
      async expectUnharmed(opened = 0) {
        const after = await round();
        for (const memory of [before, after]) memory.fill(0, regionStart(PRIVATE), regionStart(PRIVATE) + ROUND_BYTES);
        after.copy(before, regionStart(EXPOSED), regionStart(EXPOSED), regionStart(EXPOSED) + opened);
        expect(after.equals(before) ? -1 : after.findIndex((byte, index) => byte !== before[index])).toBe(-1);
        for (const peer of [PRIVATE, DATAGRAMS]) expect(await honest.ask('completions', peer)).toEqual([]);
        return after.subarray(regionStart(EXPOSED));
      },
    };
  }
  type Intruder = Awaited<ReturnType<typeof intrude>>;

  it('takes good requests, so the bad ones below do reach it', async () => {
    const { request, next, expectUnharmed } = await intrude();
    request({ type: Type.WRITE }, Buffer.from('welcome'));
    await next(Type.ACK);
    expect((await expectUnharmed(7)).toString('latin1', 0, 7)).toBe('welcome');
  });

  it.each([
    ['a packet longer than a chunk', { type: Type.WRITE, payloadBytes: CHUNK_BYTES + 1 }],
    ['a packet of 4 GiB', { type: Type.WRITE, payloadBytes: 2 ** 32 - 1 }],
    ['a packet of no type', { type: 0, payloadBytes: 8 }],
    ['a wrap at the start of the ring', { type: Type.WRAP }],
  ])('leaves the channel over %s, and serves the QP through the switch', async (_, header) => {
    const { device, qp, card, channel, usual, expectUnharmed } = await intrude();
    channel.send({ ...usual, ...header });
    await eventually(() => channel.isAbandoned);
    device.transport.request(qp, { type: Type.WRITE, key: card.rkey, address: card.address }, Buffer.from('switch'));
    await device.transport.next({ type: Type.ACK, psn: qp.psn });
    expect((await expectUnharmed(6)).toString('latin1', 0, 6)).toBe('switch');
  });

  it('leaves the channel over a packet that runs past the end of the ring', async () => {
    const { channel, usual, expectUnharmed } = await intrude();
    while (channel.outbound.position < channel.outbound.bytes.length - CHUNK_BYTES) {
      channel.send({ type: Type.VOID }, Buffer.alloc(CHUNK_BYTES / 2));
    }
    channel.send({ ...usual, psn: 2, type: Type.WRITE, payloadBytes: CHUNK_BYTES, messageBytes: CHUNK_BYTES });
    await eventually(() => channel.isAbandoned);
    await expectUnharmed();
  });

  it('takes nothing for its other QPs, nor what only the switch may say', async () => {
    const { qp, card, channel, usual, request, next, expectUnharmed } = await intrude();
    friend.program.signalGroup('SIGSTOP');
    const finishRound = await startRound();
    const forge = async (fields: Partial<Header>, payload?: Buffer) => {
      await eventually(() => channel.send({ messageBytes: payload?.length ?? 0, ...fields }, payload) !== undefined);
    };
    try {
      for (const { qpNum, rkey, address } of [cards.private, cards.datagrams]) {
        for (const sourceQpn of [cards.friend.qpNum, qp.qpNum]) {
          const header = {
            epoch: usual.epoch,
            sourceQpn,
            destinationQpn: qpNum,
            key: rkey,
            address: address + 80_000n,
          };
          for (const epoch of [0, 1, 2]) {
            for (const type of [Type.SEND, Type.WRITE, Type.FETCH_ADD])
              await forge({ ...header, epoch, type }, Buffer.alloc(16, 0xee));
            await forge({ ...header, epoch, type: Type.READ, messageBytes: 64 });
            await forge({ ...header, epoch, type: Type.DATAGRAM, key: TEST_QKEY }, Buffer.alloc(64, 0xee));
            // Each round is two chunks.
            const psn = 2 * (rounds - 1);
            await forge({ ...header, epoch, psn, type: Type.RESPONSE }, Buffer.alloc(CHUNK_BYTES, 0xee));
            await forge({ ...header, epoch, psn, type: Type.NAK, code: Nak.ACCESS });
          }
        }
      }
      for (const destinationQpn of [card.qpNum, cards.private.qpNum, 0]) {
        for (const type of [Type.EVENT, Type.RECEIVED, Type.HALTED, Type.DIRECT]) {
          await forge({ ...usual, destinationQpn, type, code: 1 }, Buffer.alloc(56));
        }
      }
      request({ type: Type.WRITE });
      expect(await next(Type.ACK, Type.NAK, Type.RESPONSE)).toMatchObject({ type: Type.ACK, psn: qp.psn });
    } finally {
      friend.program.signalGroup('SIGCONT');
    }
    await finishRound();
    await expectUnharmed();
  });

  const end = BigInt(REGION_BYTES);
  it.each<[string, (card: Card) => Partial<Header>, number, number]>([
    ['a wrong key', ({ rkey }) => ({ key: (rkey ^ 1) >>> 0 }), 64, Nak.ACCESS],
    [
      "another PD's region",
      () => ({ key: cards.private.rkey, address: cards.private.address + 80_000n }),
      64,
      Nak.ACCESS,
    ],
    [
      "a READ of another PD's region",
      () => ({ type: Type.READ, messageBytes: 64, key: cards.private.rkey, address: cards.private.address }),
      0,
      Nak.ACCESS,
    ],
    ['a start before the region', ({ address }) => ({ address: address - 1n }), 64, Nak.ACCESS],
    ['an end beyond it', ({ address }) => ({ address: address + end - 63n }), 64, Nak.ACCESS],
    ['an address that wraps', () => ({ address: 2n ** 64n - 8n }), 64, Nak.ACCESS],
    [
      'more bytes than it declares',
      ({ address }) => ({ address: address + end - 1n, messageBytes: 1 }),
      4096,
      Nak.INVALID,
    ],
    ['bytes in an empty message', () => ({ messageBytes: 0, key: 0 }), 4096, Nak.INVALID],
    ['a chunk beyond its message', () => ({ offset: REGION_BYTES }), 64, Nak.INVALID],
    ['a READ beyond its message', () => ({ type: Type.READ, messageBytes: 64, offset: REGION_BYTES }), 0, Nak.INVALID],
    [
      'an atomic beyond the region',
      ({ address }) => ({ type: Type.FETCH_ADD, messageBytes: 8, address: address + end }),
      16,
      Nak.ACCESS,
    ],
    [
      'an atomic on no bytes',
      ({ address }) => ({ type: Type.FETCH_ADD, messageBytes: 0, address: address + end }),
      16,
      Nak.INVALID,
    ],
    ['a SEND longer than the receive', () => ({ type: Type.SEND }), 65, Nak.INVALID],
  ])('refuses %s', async (_, fields, bytes, code) => {
    const { qp, card, request, next, expectUnharmed } = await intrude();
    await honest.ask('receive', EXPOSED, REGION_BYTES - 64, 64);
    request({ type: Type.WRITE, ...fields(card) }, Buffer.alloc(bytes, 0xee));
    expect(await next(Type.NAK, Type.RESPONSE)).toMatchObject({ type: Type.NAK, code, psn: qp.psn - 1 });
    await expectUnharmed();
  });

  it('takes a list of references as the bytes that it is', async () => {
    const { request, next, expectUnharmed } = await intrude();
    const list = referencesTo({ address: cards.private.address, length: 16, key: cards.private.rkey });
    request({ type: Type.WRITE, flags: Flag.BY_REFERENCE }, list);
    await next(Type.ACK);
    expect((await expectUnharmed(16)).subarray(0, 16)).toEqual(list);
  });

  it.each([
    ['too long', Opcode.RDMA_READ, 101, 0],
    ['said to be in place', Opcode.RDMA_READ, 0, Flag.BY_REFERENCE],
    ['to a WRITE', Opcode.RDMA_WRITE, 100, 0],
  ])('ignores answers that it did not ask for, and fails a response that is %s', async (_, opcode, bytes, flags) => {
    const { channel, usual, next, expectUnharmed } = await intrude();
    const answerAll = (psns: number[]) => {
      for (const psn of psns) {
        channel.send({ ...usual, psn, type: Type.RESPONSE }, Buffer.alloc(100, 0xee));
        channel.send({ ...usual, psn: psn + 1, type: Type.ACK });
        for (const code of [Nak.ACCESS, Nak.STATUS])
          channel.send({ ...usual, psn, type: Type.NAK, code, immediate: 1e9 });
      }
      return channel.taken();
    };
    await answerAll([0, 1]);
    await honest.ask('post', EXPOSED, opcode, REGION_BYTES - 100, 100, 0);
    await next(Type.READ, Type.WRITE);
    await answerAll([1, 2 ** 31, 2 ** 32 - 2]);
    expect(await honest.ask('completions', EXPOSED)).toEqual([]);
    channel.send({ ...usual, type: Type.RESPONSE, flags }, Buffer.alloc(bytes, 0xee));
    expect(await honest.ask('await', EXPOSED)).toEqual([Status.BAD_RESP_ERR]);
    await expectUnharmed();
  });

  it.each([1, 2, 3, 4, 5, 6, 7, 8])('survives junk, rewritten as it reads, from seed %i', async (seed) => {
    const { qp, channel, usual, expectUnharmed } = await intrude({ type: seed % 2 ? 'RC' : 'UC', polling: seed > 4 });
    const random = new Random(seed);
    for (const opcode of [Opcode.RDMA_WRITE, Opcode.SEND, seed % 2 ? Opcode.RDMA_READ : Opcode.SEND]) {
      await honest.ask('receive', EXPOSED, REGION_BYTES - 70_000, 70_000);
      await honest.ask('post', EXPOSED, opcode, REGION_BYTES - 70_000, 70_000, 0);
    }
    const address = usual.address + BigInt(REGION_BYTES - CHUNK_BYTES);
    for (let count = 0; count < 600; count++) {
      const offset = channel.send(...junkLike(random, { ...usual, address, psn: random.below(qp.psn + 6) })) ?? 0;
      if (random.below(4) === 0)
        channel.outbound.bytes.writeUInt32LE(random.awkward(), offset + 8 + 4 * random.below(14));
      if (count % 20 === 0) await eventually(() => channel.read() && channel.outbound.unread < CHUNK_BYTES);
    }
    await expectUnharmed(REGION_BYTES);
    // Now the cursors, the bells and both rings.
    for (let count = 0; count < 200; count++) {
      random.bytes(8).copy(channel.shared, random.pick([0, 128, ...CHANNEL.bells, CHANNEL.done[0]]));
      channel.ring();
    }
    await honest.ask('post', EXPOSED, Opcode.RDMA_WRITE, 0, REGION_BYTES, 0);
    channel.shared.fill(random.bytes(61));
    channel.ring();
    await expectUnharmed(REGION_BYTES);
  });

  /** Keeps the ring full of `send`'s packets, and gives the bytes of the responses. */
  async function flood(
    { channel }: Intruder,
    send: (responseBytes: number) => boolean,
    goesOn: (responseBytes: number) => boolean,
  ) {
    let responseBytes = 0;
    for (; goesOn(responseBytes); await nextTurn()) {
      for (let count = 0; count < 1000 && send(responseBytes); count++);
      for (const { payloadBytes } of channel.read()) responseBytes += payloadBytes;
    }
    return responseBytes;
  }

  it.each([false, true])('serves its other connections through a flood (polling: %s)', async (polling) => {
    const intruder = await intrude({ polling });
    const { channel, request } = intruder;
    let isOver = false;
    const send = () => {
      if (intruder.qp.psn % 100 === 0) channel.ring();
      return (
        request({ type: Type.WRITE }, Buffer.alloc(4096)) &&
        request({ type: Type.READ, psn: 1, messageBytes: CHUNK_BYTES })
      );
    };
    const flooding = flood(intruder, send, () => !isOver);
    try {
      for (let count = 0; count < 5; count++) await round();
    } finally {
      isOver = true;
    }
    expect(await flooding).toBeGreaterThan(0);
    await intruder.expectUnharmed(4096);
  });

  it.each([false, true])(
    'serves them while a ring never ends, and leaves it when it is withdrawn (polling: %s)',
    async (polling) => {
      const { channel, expectUnharmed } = await intrude({ polling });
      channel.outbound.makeEndless();
      const ringing = setInterval(() => channel.ring(), 1);
      onTestFinished(() => clearInterval(ringing));
      await eventually(() => channel.outbound.cursor > 4 * MiB);
      await expectUnharmed();
      await setDirect(false);
      await eventually(() => channel.isAbandoned);
      await expectUnharmed();
    },
  );

  it('is held up only on that QP by a peer that stops, and can destroy it', async () => {
    const { device, channel, request, expectUnharmed } = await intrude();
    for (let count = 0; count < 8; count++) await honest.ask('post', EXPOSED, Opcode.RDMA_WRITE, 0, REGION_BYTES, 0);
    for (let count = 0; count < 100; count++) request({ type: Type.READ, messageBytes: CHUNK_BYTES });
    await expectUnharmed();
    await setDirect(false);
    await expectUnharmed();
    expect(await honest.ask('completions', EXPOSED)).toEqual([]);
    await honest.newQp(EXPOSED);
    expect(channel.isAbandoned).toBe(false);
    device.close();
    await expectUnharmed();
  });

  it('takes the response that a peer wrote just before it closed its doorbell', async () => {
    const { channel, usual, next, expectUnharmed } = await intrude();
    await honest.ask('post', EXPOSED, Opcode.RDMA_READ, 0, 4, 0);
    await next(Type.READ);
    // More than the extension that a response earns, and no wake-up.
    channel.outbound.write({ type: Type.VOID }, Buffer.alloc(4096));
    channel.outbound.write({ ...usual, type: Type.RESPONSE }, Buffer.from('last'));
    channel.close();
    await eventually(
      async () => (await honest.memory()).toString('latin1', regionStart(EXPOSED), regionStart(EXPOSED) + 4) === 'last',
      10_000,
    );
    expect(await honest.ask('await', EXPOSED)).toEqual([Status.SUCCESS]);
    await expectUnharmed(4);
  });

  describe('after a withdrawal', () => {
    /** Floods until the honest end leaves, or has honoured far too much. */
    async function floodWithdrawn(intruder: Intruder, send: (responseBytes: number) => boolean) {
      const { channel } = intruder;
      await setDirect(false);
      // Any verb that enters the session reads the board.
      await honest.ask('receive', EXPOSED, 0, 0);
      return flood(intruder, send, (bytes) => !channel.isAbandoned && channel.outbound.position + bytes < 64 * MiB);
    }

    it.each([false, true])('takes at most 1 MiB more of WRITEs (padded with false responses: %s)', async (padded) => {
      const intruder = await intrude();
      const { channel, usual, request, next } = intruder;
      await honest.ask('post', EXPOSED, Opcode.RDMA_READ, 0, 4, 0);
      await next(Type.READ);
      const page = Buffer.alloc(4096);
      await floodWithdrawn(intruder, () => {
        if (padded && channel.send({ ...usual, type: Type.RESPONSE, sourceQpn: 0 }, Buffer.alloc(8192)) === undefined)
          return false;
        page.writeUInt32LE(intruder.qp.psn);
        return request({ type: Type.WRITE }, page);
      });
      const honoured = (await intruder.expectUnharmed(page.length)).readUInt32LE();
      expect(honoured).toBeGreaterThan(2);
      expect(honoured * page.length).toBeLessThanOrEqual(MiB);
      expect(channel.isAbandoned).toBe(true);
    });

    it('answers at most 16 MiB more of READs', async () => {
      const intruder = await intrude();
      const { request } = intruder;
      // A few at a time, or the responder would turn most of them away.
      const send = (responseBytes: number) =>
        intruder.qp.psn < responseBytes / CHUNK_BYTES + 6 && request({ type: Type.READ, messageBytes: CHUNK_BYTES });
      const bytes = await floodWithdrawn(intruder, send);
      expect(bytes).toBeGreaterThan(0);
      expect(bytes).toBeLessThanOrEqual(16 * MiB);
      await intruder.expectUnharmed();
    });
  });
});
