import { describe, expect, it } from 'vitest';
import { closeContext, openContext } from '../../router/protocol/commands/session.js';
import * as verbs from '../../router/protocol/commands/verbs.js';
import { Access, QpMask as M, Mtu, QpState, Rereg, SrqMask } from '../../router/protocol/constants.js';
import { gidOf } from '../../src/common/addresses.js';
import { needs } from '../support/index.js';
import { expectRefusal, routerFixture } from './fixture.js';
import { connectedPair, INIT_MASK, QKEY, RawDevice, RTR_MASK, usageOf, vectorTo } from './raw-device.js';
import { BASE, EventType, Opcode, SHARED_BYTES, Status } from './raw-rings.js';

const group = Buffer.from(gidOf('239.1.2.3'));

describe.runIf(needs('userns'))('verbs commands', () => {
  const fixture = routerFixture();
  const stateOf = async (device: RawDevice, qp: number) => (await device.call(verbs.queryQp, { qp })).attr.qpState;

  describe('handles', () => {
    it('work only in their own context, for their own kind, until destroyed', async () => {
      const device = await fixture.open();
      const { context: other } = await device.call(openContext, {});
      await expectRefusal(device.client.call(verbs.deregMr, { mr: device.mr }, other), 'EINVAL', /another context/);
      await expectRefusal(device.call(verbs.deregMr, { mr: device.cq }), 'EINVAL');
      await device.call(verbs.deregMr, { mr: device.mr });
      await expectRefusal(device.call(verbs.deregMr, { mr: device.mr }), 'EINVAL');
      const stranger = await fixture.open(device.place);
      await expectRefusal(stranger.client.call(verbs.allocPd, {}, other), 'EINVAL', /another process/);
    });

    it('stay while in use, and all go with their context', async () => {
      const device = await fixture.open();
      const { pd, cq } = device;
      const { srq } = await device.call(verbs.createSrq, { pd, maxWr: 4, maxSge: 1 });
      const { qp } = await device.createQp('UD', srq);
      await device.call(verbs.attachMulticast, { qp, gid: group });
      await device.call(verbs.allocMw, { pd, type: 1 });
      await device.call(verbs.createAh, { pd, attr: vectorTo(device.ip) });
      await expectRefusal(device.call(verbs.deallocPd, { pd }), 'EBUSY', /5 user/);
      await expectRefusal(device.call(verbs.destroyCq, { cq }), 'EBUSY');
      await expectRefusal(device.call(verbs.destroySrq, { srq }), 'EBUSY');
      await expectRefusal(device.call(verbs.destroyQp, { qp }), 'EBUSY', /multicast/);
      await device.whileServing(device.call(closeContext, {}));
      const left = await usageOf(fixture.router, device.place.endpoint.tenant);
      expect(Object.keys(left).sort()).toEqual(['clients', 'descriptors', 'mappings', 'sharedBytes']);
    });
  });

  describe('memory', () => {
    it('has keys that do not follow one another', async () => {
      const device = await fixture.open();
      const keys = [];
      for (let count = 0; count < 200; count++) keys.push((await device.register()).rkey);
      expect(new Set(keys.map((key) => key >>> 8)).size).toBe(200);
      expect(new Set(keys.map((key, index) => key - (keys[index - 1] ?? 0))).size).toBeGreaterThan(190);
    });

    it.each([
      [{ access: Access.REMOTE_WRITE }, 'EINVAL', /IBV_ACCESS_LOCAL_WRITE/],
      [{ access: 1 << 12 }, 'EINVAL', /unknown access/],
      [{ access: Access.ON_DEMAND }, 'EOPNOTSUPP', /^$/],
      [{ address: 2n ** 64n - 8n }, 'EINVAL', /wraps/],
      [{ iova: 2n ** 64n - 8n }, 'EINVAL', /wraps/],
      [{ length: 2n ** 63n }, 'EINVAL', /^$/],
    ])('refuses %o', async (change, errno, explanation) => {
      const device = await fixture.open();
      await expectRefusal(device.call(verbs.regMr, { pd: device.pd, length: 16n, ...change }), errno, explanation);
    });

    it('moves its charge and its PD on re-registration, or nothing', async () => {
      const tenant = await fixture.tenant({ quota: { registeredBytes: '1MiB' } });
      const device = await fixture.open(await fixture.place(tenant));
      const { pd } = await device.call(verbs.allocPd, {});
      const change = { mr: device.mr, flags: Rereg.TRANSLATION | Rereg.PD, pd, address: 4096n };
      await expectRefusal(device.call(verbs.reregMr, { ...change, length: 2n ** 20n + 1n }), 'ENOMEM');
      await expectRefusal(device.call(verbs.deallocPd, { pd: device.pd }), 'EBUSY');
      await device.call(verbs.reregMr, { ...change, length: 100n });
      expect(await usageOf(fixture.router, tenant)).toMatchObject({ mrs: 1, registeredBytes: 100 });
      await device.call(verbs.deallocPd, { pd: device.pd });
      await expectRefusal(device.call(verbs.deallocPd, { pd }), 'EBUSY');
    });
  });

  describe('a QP', () => {
    const rtr = { qpState: QpState.RTR, pathMtu: Mtu[1024], destQpNum: 5, ahAttr: vectorTo('10.0.0.1') };

    it.each([
      ['a skipped state', M.STATE, { qpState: QpState.RTS }, 'EINVAL', /from INIT to RTS/],
      ['no state', M.STATE, { qpState: 9 }, 'EINVAL', /not a state/],
      ['a missing attribute', RTR_MASK & ~M.DEST_QPN, {}, 'EINVAL', /needs IBV_QP_DEST_QPN/],
      ['an extra attribute', RTR_MASK | M.QKEY, {}, 'EINVAL', /does not take IBV_QP_QKEY/],
      ['an alternate path', RTR_MASK | M.ALT_PATH, {}, 'EOPNOTSUPP', /one path/],
      ['a bad MTU', RTR_MASK, { pathMtu: 6 }, 'EINVAL', /path_mtu is 6; use 1 to 5/],
      ['too many reads', RTR_MASK, { maxDestRdAtomic: 17 }, 'EINVAL', /use 0 to 16/],
      ['no GRH', RTR_MASK, { ahAttr: { portNum: 1 } }, 'EINVAL', /no GRH given.*pass a GID index/],
      ['an empty GID index', RTR_MASK, { ahAttr: { ...rtr.ahAttr, sgidIndex: 4 } }, 'EINVAL', /use 0 to 3/],
      ['an unknown address', RTR_MASK, { ahAttr: vectorTo('10.9.9.9') }, 'EHOSTUNREACH', /10\.9\.9\.9/],
      ['a multicast address', RTR_MASK, { ahAttr: vectorTo('ff0e::1') }, 'EINVAL', /only a UD QP/],
    ])('explains %s, and stays as it was', async (_, mask, change, errno, explanation) => {
      const device = await fixture.open();
      const raw = await device.createQp();
      await device.toInit(raw);
      const { qp } = raw;
      await expectRefusal(device.call(verbs.modifyQp, { qp, mask, attr: { ...rtr, ...change } }), errno, explanation);
      expect(await stateOf(device, qp)).toBe(QpState.INIT);
      await device.call(verbs.modifyQp, { qp, mask: RTR_MASK, attr: rtr });
      expect((await device.call(verbs.queryQp, { qp })).attr).toMatchObject(rtr);
    });

    it('goes through SQD, ERR and RESET, and starts afresh', async () => {
      const device = await fixture.open();
      const [raw] = await connectedPair(device, device);
      const { qp } = raw;
      const moveTo = (qpState: number, mask: number = M.STATE) =>
        device.whileServing(device.call(verbs.modifyQp, { qp, mask, attr: { qpState, portNum: 1 } }));
      for (const state of [QpState.SQD, QpState.RTS, QpState.ERR]) {
        await moveTo(state);
        expect(await stateOf(device, qp)).toBe(state);
      }
      await expectRefusal(moveTo(QpState.INIT, INIT_MASK), 'EINVAL', /RESET first/);
      await moveTo(QpState.RESET);
      expect((await device.call(verbs.queryQp, { qp })).attr.destQpNum).toBe(0);
      await device.connect(raw);
    });

    it('has no more capacity than the device reports', async () => {
      const device = await fixture.open();
      const { maxQpWr, maxSge, maxInlineData } = await device.call(verbs.queryDevice, {});
      const most = { maxSendWr: maxQpWr, maxRecvWr: maxQpWr, maxSendSge: maxSge, maxRecvSge: maxSge, maxInlineData };
      const create = (cap: object) =>
        device.call(verbs.createQp, { pd: device.pd, sendCq: device.cq, recvCq: device.cq, qpType: 2, cap });
      expect((await create(most)).cap).toEqual(most);
      for (const [name, value] of Object.entries(most)) await expectRefusal(create({ [name]: value + 1 }), 'EINVAL');
    });
  });

  it('resizes an SRQ and arms its limit', async () => {
    const device = await fixture.open();
    const { srq } = await device.call(verbs.createSrq, { pd: device.pd, maxWr: 4, maxSge: 2 });
    await expectRefusal(device.call(verbs.modifySrq, { srq, mask: SrqMask.LIMIT, srqLimit: 5 }), 'EINVAL');
    await device.call(verbs.modifySrq, { srq, mask: SrqMask.LIMIT | SrqMask.MAX_WR, maxWr: 8, srqLimit: 5 });
    await expectRefusal(device.call(verbs.modifySrq, { srq, mask: SrqMask.MAX_WR, maxWr: 4 }), 'EINVAL', /shrink/);
    expect(await device.call(verbs.querySrq, { srq })).toMatchObject({ maxWr: 8, maxSge: 2, srqLimit: 5 });
  });

  it.each([
    ['contexts', 1, (device: RawDevice) => device.call(openContext, {})],
    ['qps', 0, (device: RawDevice) => device.createQp()],
    ['cqs', 1, (device: RawDevice) => device.call(verbs.createCq, { cqe: 1 })],
    ['mrs', 1, (device: RawDevice) => device.register()],
    ['registeredBytes', 1 << 18, (device: RawDevice) => device.register(0, 1)],
    ['sharedBytes', SHARED_BYTES, async (device: RawDevice) => (await RawDevice.open(device.place)).close()],
  ])('names quota.%s when it is reached, until it is raised', async (name, limit, takeMore) => {
    const tenant = await fixture.tenant({ quota: { [name]: limit } });
    const device = await fixture.open(await fixture.place(tenant));
    await expectRefusal(takeMore(device), 'ENOMEM', new RegExp(`quota\\.${name}`));
    await fixture.router.api('PUT', `/v1/tenants/${tenant}`, {});
    await takeMore(device);
  });

  describe('between tenants', () => {
    /** The sender has the bytes "hello" at the start of its memory. */
    async function peers() {
      const [ours, theirs] = [await fixture.tenant(), await fixture.tenant()];
      const setPeers = (tenant: string, ...names: string[]) =>
        fixture.router.api('PUT', `/v1/tenants/${tenant}`, { peers: names });
      await Promise.all([setPeers(ours, theirs), setPeers(theirs, ours)]);
      const sender = await fixture.open(await fixture.place(ours, '10.0.0.1'));
      const receiver = await fixture.open(await fixture.place(theirs, '10.0.0.2'));
      sender.rings.memory.write('hello');
      return { sender, receiver, part: () => setPeers(theirs), rejoin: () => setPeers(theirs, ours) };
    }

    it('cuts connections, and only those, when they stop being peers', async () => {
      const { sender, receiver, part } = await peers();
      const [ours, theirs] = await connectedPair(sender, receiver);
      const [internal] = await connectedPair(sender, sender);
      const target = { rkey: receiver.key, remoteAddress: BigInt(BASE) };
      const write = { qpn: ours.qpNum, opcode: Opcode.RDMA_WRITE, sges: [sender.sge(0, 5)], ...target };
      sender.rings.postSend(write);
      expect((await sender.rings.completion(receiver.rings)).status).toBe(Status.SUCCESS);
      expect(receiver.rings.memory.toString('latin1', 0, 5)).toBe('hello');

      await part();
      expect(await sender.rings.event()).toEqual({ type: EventType.QP_FATAL, object: ours.qpNum });
      expect(await receiver.rings.event()).toEqual({ type: EventType.QP_FATAL, object: theirs.qpNum });
      sender.rings.postSend(write);
      expect((await sender.rings.completion()).status).toBe(Status.WR_FLUSH_ERR);
      expect(await stateOf(sender, internal.qp)).toBe(QpState.RTS);
      await expectRefusal(sender.connect(await sender.createQp(), receiver.ip), 'EHOSTUNREACH', /peers/);
    });

    it('drops datagrams while they are not peers', async () => {
      const { sender, receiver, part, rejoin } = await peers();
      const [ours, theirs] = await connectedPair(sender, receiver, 'UD');
      const { ah } = await sender.call(verbs.createAh, { pd: sender.pd, attr: vectorTo(receiver.ip) });
      receiver.rings.postReceive(theirs.qpNum, [receiver.sge(0, 100)]);
      const send = async (length: number) => {
        // REST may answer before the engine has the new policy; a query waits its turn behind that.
        await stateOf(sender, ours.qp);
        const datagram = { ah, qpn: theirs.qpNum, qkey: QKEY };
        sender.rings.postSend({ qpn: ours.qpNum, opcode: Opcode.SEND, sges: [sender.sge(0, length)], datagram });
        await sender.rings.completion(receiver.rings);
      };
      await part();
      await send(1);
      await rejoin();
      await send(5);
      expect((await receiver.rings.completion()).byteLength).toBe(40 + 5);
    });

    it('keeps a multicast group to its own tenant', async () => {
      const { sender, receiver: outsider } = await peers();
      const member = await fixture.open(await fixture.place(sender.place.endpoint.tenant, '10.0.0.3'));
      for (const device of [member, outsider]) {
        const { qp, qpNum } = await device.connect(await device.createQp('UD'));
        await device.call(verbs.attachMulticast, { qp, gid: group });
        device.rings.postReceive(qpNum, [device.sge(0, 100)]);
      }
      // The outsider sends last, so it would have heard the sender first.
      for (const [device, hearer, length] of [[sender, member, 5] as const, [outsider, outsider, 1] as const]) {
        const { qpNum } = await device.connect(await device.createQp('UD'));
        const { ah } = await device.call(verbs.createAh, { pd: device.pd, attr: vectorTo('239.1.2.3') });
        const datagram = { ah, qpn: 0xffffff, qkey: QKEY };
        device.rings.postSend({ qpn: qpNum, opcode: Opcode.SEND, sges: [device.sge(0, length)], datagram });
        let heard = await hearer.rings.completion(device.rings);
        if (heard.qpn === qpNum) heard = await hearer.rings.completion();
        expect(heard.byteLength).toBe(40 + length);
      }
      expect(member.rings.memory.toString('latin1', 40, 45)).toBe('hello');
    });
  });

  describe('injected faults', () => {
    it('put a chosen QP into error', async () => {
      const [first, second] = await fixture.openTwo();
      const [ours, theirs] = await connectedPair(first, second);
      const path = `/v1/endpoints/${first.place.endpoint.id}/qps`;
      const peer = { address: second.ip, qpNum: theirs.qpNum, endpoint: second.place.endpoint.id };
      expect(await fixture.router.api('GET', path)).toMatchObject([{ qpNum: ours.qpNum, state: 'RTS', peer }]);
      expect((await fixture.router.request('POST', `${path}/${theirs.qpNum}/error`)).status).toBe(404);
      await fixture.router.api('POST', `${path}/${ours.qpNum}/error`);
      expect(await first.rings.event()).toEqual({ type: EventType.QP_FATAL, object: ours.qpNum });
      expect([await stateOf(first, ours.qp), await stateOf(second, theirs.qp)]).toEqual([QpState.ERR, QpState.RTS]);
    });

    it('take the port down and up, with the events', async () => {
      const device = await fixture.open();
      for (const [portDown, type, state] of [
        [true, EventType.PORT_ERR, 1],
        [false, EventType.PORT_ACTIVE, 4],
      ]) {
        await fixture.router.api('PUT', `/v1/endpoints/${device.place.endpoint.id}/faults`, { portDown });
        expect(await device.rings.event()).toEqual({ type, object: 1 });
        expect((await device.call(verbs.queryPort, { portNum: 1 })).state).toBe(state);
      }
    });
  });
});
