import { describe, expect, it } from 'vitest';
import type { Command } from '../../router/protocol/commands/command.js';
import { closeContext, openContext } from '../../router/protocol/commands/session.js';
import * as verbs from '../../router/protocol/commands/verbs.js';
import { Access, QpState, Rereg } from '../../router/protocol/constants.js';
import { gidOf } from '../../src/common/addresses.js';
import { eventually, needs } from '../support/index.js';
import { expectRefusal, routerFixture } from './fixture.js';
import { ENVELOPE_BYTES, EventType, MULTICAST_QPN, PORT_BYTES, Type } from './raw-abi.js';
import { connectedPair, RawDevice, type RawQp, RTR_MASK, usageOf, vectorTo } from './raw-device.js';

const group = Buffer.from(gidOf('239.1.2.3'));

describe.runIf(needs('userns'))('verbs commands', () => {
  const fixture = routerFixture();
  const nextEvent = ({ transport }: RawDevice) => transport.next({ type: Type.EVENT });
  const fatalFor = ({ qpNum }: RawQp) => ({ code: EventType.QP_FATAL, destinationQpn: qpNum });

  async function stateOf({ place }: RawDevice, { qpNum }: RawQp) {
    const qps: { qpNum: number; state: string }[] = await fixture.router.api(
      'GET',
      `/v1/endpoints/${place.endpoint.id}/qps`,
    );
    return qps.find((qp) => qp.qpNum === qpNum)?.state;
  }

  describe('handles', () => {
    it('work only in their own context, for their own kind, until destroyed', async () => {
      const device = await fixture.openMapped();
      const { context: other } = await device.call(openContext, {});
      await expectRefusal(device.client.call(verbs.deregMr, { mr: device.mr }, other), 'ENOENT', /another context/);
      await expectRefusal(device.call(verbs.deregMr, { mr: device.cq }), 'ENOENT');
      await device.call(verbs.deregMr, { mr: device.mr });
      await expectRefusal(device.call(verbs.deregMr, { mr: device.mr }), 'ENOENT');
      const stranger = await fixture.open(device.place);
      await expectRefusal(stranger.client.call(verbs.allocPd, {}, other), 'EINVAL', /another process/);
    });

    it('that are unknown give ENOENT to a destroy and EINVAL to a use, as in the kernel', async () => {
      const device = await fixture.openMapped();
      const unknown = { pd: 999, mr: 999, mw: 999, cq: 999, srq: 999, qp: 999, ah: 999, maxWr: 1, type: 1 };
      const { deallocPd, deregMr, deallocMw, destroyCq, destroySrq, destroyQp, destroyAh } = verbs;
      for (const command of [deallocPd, deregMr, deallocMw, destroyCq, destroySrq, destroyQp, destroyAh]) {
        await expectRefusal(device.call(command as Command, unknown), 'ENOENT', /999 is destroyed/);
      }
      for (const command of [verbs.allocMw, verbs.createSrq, verbs.createAh, verbs.modifyQp]) {
        await expectRefusal(device.call(command as Command, unknown), 'EINVAL', /999 is destroyed/);
      }
    });

    it('stay while in use, and all go with their context', async () => {
      const device = await fixture.openMapped();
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
      await device.call(closeContext, {});
      const left = await usageOf(fixture.router, device.place.endpoint.tenant);
      expect(Object.keys(left).sort()).toEqual(['clients', 'descriptors', 'mappings', 'sharedBytes']);
    });
  });

  describe('`mapped` memory', () => {
    it('is the only kind that the router registers, and each region has a key of its own', async () => {
      const [staged, mapped] = [await fixture.open(), await fixture.openMapped()];
      await expectRefusal(staged.call(verbs.regMr, { pd: staged.pd }), 'EOPNOTSUPP', /staged/);
      await expectRefusal(mapped.call(verbs.regMr, { pd: mapped.pd, key: mapped.key + 1 }), 'EINVAL', /has that key/);
    });

    it.each([
      [{ access: Access.REMOTE_WRITE }, 'EINVAL', /IBV_ACCESS_LOCAL_WRITE/],
      [{ access: 1 << 12 }, 'EINVAL', /unknown access/],
      [{ access: Access.ON_DEMAND }, 'EOPNOTSUPP', /^$/],
      [{ address: 2n ** 64n - 16n }, 'EINVAL', /wraps/],
      [{ iova: 2n ** 64n - 8n }, 'EINVAL', /wraps/],
      [{ length: 2n ** 63n }, 'EINVAL', /not the pages/],
    ])('refuses %o', async (change, errno, explanation) => {
      const device = await fixture.openMapped();
      const region = { pd: device.pd, length: 16n, key: device.newKey(), backing: await device.backing(16) };
      await expectRefusal(device.call(verbs.regMr, { ...region, ...change }), errno, explanation);
    });

    it('moves its charge and its PD on re-registration, or nothing', async () => {
      const tenant = await fixture.tenant({ quota: { registeredBytes: '256KiB' } });
      const device = await fixture.openMapped(tenant);
      const { pd } = await device.call(verbs.allocPd, {});
      const resize = async (length: number, flags = 0) => {
        const range = { length: BigInt(length), backing: await device.backing(length) };
        return device.call(verbs.reregMr, { mr: device.mr, flags: Rereg.TRANSLATION | flags, pd, ...range });
      };
      await resize(4096);
      const { mr } = await device.register(0, 1);
      await expectRefusal(resize(1 << 18, Rereg.PD), 'ENOMEM');
      await device.call(verbs.deregMr, { mr });
      await expectRefusal(device.call(verbs.deallocPd, { pd: device.pd }), 'EBUSY');
      await resize(100, Rereg.PD);
      expect(await usageOf(fixture.router, tenant)).toMatchObject({ mrs: 1, registeredBytes: 100 });
      await device.call(verbs.deallocPd, { pd: device.pd });
      await expectRefusal(device.call(verbs.deallocPd, { pd }), 'EBUSY');
    });
  });

  describe('a QP', () => {
    const rtr = { qpState: QpState.RTR, destQpNum: 5, ahAttr: vectorTo('10.0.0.1') };

    it.each([
      ['no state', { qpState: 9 }, 'EINVAL', /qpState is 9/],
      ['a QP number of over 24 bits', { destQpNum: 1 << 24 }, 'EINVAL', /destQpNum is 16777216/],
      ['no GRH', { ahAttr: { portNum: 1 } }, 'EINVAL', /no GRH given.*pass a GID index/],
      ['an empty GID index', { ahAttr: { ...rtr.ahAttr, sgidIndex: 4 } }, 'ENODATA', /use 0 to 3/],
      ['an unknown address', { ahAttr: vectorTo('10.9.9.9') }, 'EHOSTUNREACH', /10\.9\.9\.9/],
      ['a multicast address', { ahAttr: vectorTo('ff0e::1') }, 'EINVAL', /only a UD QP/],
    ])('explains %s, and stays as it was', async (_, change, errno, explanation) => {
      const device = await fixture.open();
      const { qp } = await device.createQp();
      const modify = (attr: object) => device.call(verbs.modifyQp, { qp, mask: RTR_MASK, attr });
      const peerOf = async () =>
        (await fixture.router.api('GET', `/v1/endpoints/${device.place.endpoint.id}/qps`))[0].peer;
      await expectRefusal(modify({ ...rtr, ...change }), errno, explanation);
      expect(await peerOf()).toBeUndefined();
      await modify(rtr);
      expect(await peerOf()).toMatchObject({ address: '10.0.0.1', qpNum: 5 });
    });

    it('starts afresh after RESET', async () => {
      const [first, second] = await fixture.openTwo();
      const [ours] = await connectedPair(first, first);
      await first.reset(ours);
      expect(await stateOf(first, ours)).toBe('RESET');
      const theirs = await second.connect(await second.createQp(), first.ip, ours.qpNum);
      await first.connect(ours, second.ip, theirs.qpNum);
      await first.write(ours, second, first.memory.write('again'));
      expect(second.memory.toString('latin1', 0, 5)).toBe('again');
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

  it('gives an SRQ no more capacity than the device reports', async () => {
    const device = await fixture.open();
    const { maxSrqWr: maxWr, maxSrqSge: maxSge } = await device.call(verbs.queryDevice, {});
    const create = (change: object) => device.call(verbs.createSrq, { pd: device.pd, maxWr, maxSge, ...change });
    expect(await create({})).toMatchObject({ maxWr, maxSge });
    for (const change of [{ maxWr: 0 }, { maxWr: maxWr + 1 }, { maxSge: maxSge + 1 }]) {
      await expectRefusal(create(change), 'EINVAL');
    }
  });

  it.each([
    ['contexts', 1, (device: RawDevice) => device.call(openContext, {})],
    ['qps', 0, (device: RawDevice) => device.createQp()],
    ['cqs', 1, (device: RawDevice) => device.call(verbs.createCq, {})],
    ['mrs', 1, (device: RawDevice) => device.register()],
    ['registeredBytes', 1 << 18, (device: RawDevice) => device.register(0, 1)],
    ['sharedBytes', PORT_BYTES, async (device: RawDevice) => (await RawDevice.open(device.place)).close()],
  ])('names quota.%s when it is reached, until it is raised', async (name, limit, takeMore) => {
    const tenant = await fixture.tenant({ quota: { [name]: limit } });
    const device = await fixture.open(await fixture.place(tenant));
    await expectRefusal(takeMore(device), 'ENOMEM', new RegExp(`quota\\.${name}`));
    await fixture.router.api('PUT', `/v1/tenants/${tenant}`, {});
    await takeMore(device);
  });

  describe('between tenants', () => {
    /** Sends `text` in a datagram, and waits until the switch has passed it on or dropped it. */
    async function sendDatagram(device: RawDevice, qp: RawQp, ah: number, destinationQpn: number, text: string) {
      device.transport.request(qp, { type: Type.DATAGRAM, offset: ah, destinationQpn }, Buffer.from(text));
      await device.rings.taken();
    }

    const heardBy = ({ transport }: RawDevice) =>
      transport
        .serve()
        .filter(({ type }) => type === Type.DATAGRAM)
        .map(({ payload }) => payload.toString('latin1', ENVELOPE_BYTES));

    async function peers() {
      const [ours, theirs] = [await fixture.tenant(), await fixture.tenant()];
      const setPeers = (tenant: string, ...names: string[]) =>
        fixture.router.api('PUT', `/v1/tenants/${tenant}`, { peers: names });
      await Promise.all([setPeers(ours, theirs), setPeers(theirs, ours)]);
      const sender = await fixture.open(await fixture.place(ours, '10.0.0.1'));
      const receiver = await fixture.open(await fixture.place(theirs, '10.0.0.2'));
      return { sender, receiver, part: () => setPeers(theirs), rejoin: () => setPeers(theirs, ours) };
    }

    it('cuts connections, and only those, when they stop being peers', async () => {
      const { sender, receiver, part } = await peers();
      const [ours, theirs] = await connectedPair(sender, receiver);
      const [internal] = await connectedPair(sender, sender);
      await sender.write(ours, receiver, sender.memory.write('hello'));

      await part();
      expect(await nextEvent(sender)).toMatchObject(fatalFor(ours));
      expect(await nextEvent(receiver)).toMatchObject(fatalFor(theirs));
      // The library need not heed the event, or even show that its QP has failed.
      await sender.call(verbs.modifyQp, { qp: internal.qp, attr: { qpState: QpState.RTS } });
      sender.transport.post(ours, Type.WRITE, sender.memory.write('later'), receiver.key);
      await sender.rings.taken();
      receiver.transport.serve();
      expect(receiver.memory.toString('latin1', 0, 5)).toBe('hello');
      expect([await stateOf(sender, ours), await stateOf(sender, internal)]).toEqual(['ERR', 'RTS']);
      await sender.write(internal, sender, 5);
      await expectRefusal(sender.connect(await sender.createQp(), receiver.ip), 'EHOSTUNREACH', /peers/);
    });

    it('drops datagrams while they are not peers', async () => {
      const { sender, receiver, part, rejoin } = await peers();
      const [ours, theirs] = await connectedPair(sender, receiver, 'UD');
      const { ah } = await sender.call(verbs.createAh, { pd: sender.pd, attr: vectorTo(receiver.ip) });
      await part();
      // REST may answer before the engine has the new policy; this waits its turn behind that.
      await sender.call(verbs.modifyQp, {
        qp: (await connectedPair(sender, sender))[0].qp,
        attr: { qpState: QpState.RTS },
      });
      await sendDatagram(sender, ours, ah, theirs.qpNum, 'apart');
      await rejoin();
      await eventually(async () => {
        await sendDatagram(sender, ours, ah, theirs.qpNum, 'together');
        return heardBy(receiver).length > 0;
      });
      expect(heardBy(receiver)[0]).toBe('together');
    });

    it('keeps a multicast group to its own tenant', async () => {
      const { sender, receiver: outsider } = await peers();
      const member = await fixture.open(await fixture.place(sender.place.endpoint.tenant, '10.0.0.3'));
      for (const device of [member, outsider]) {
        const { qp } = await device.connect(await device.createQp('UD'));
        await device.call(verbs.attachMulticast, { qp, gid: group });
      }
      for (const [device, text] of [[sender, 'ours'] as const, [outsider, 'theirs'] as const]) {
        const { ah } = await device.call(verbs.createAh, { pd: device.pd, attr: vectorTo('239.1.2.3') });
        await sendDatagram(device, await device.connect(await device.createQp('UD')), ah, MULTICAST_QPN, text);
      }
      expect([heardBy(member), heardBy(outsider)]).toEqual([['ours'], ['theirs']]);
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
      expect(await nextEvent(first)).toMatchObject(fatalFor(ours));
      expect([await stateOf(first, ours), await stateOf(second, theirs)]).toEqual(['ERR', 'RTS']);
    });

    it('take the port down and up, with the events', async () => {
      const device = await fixture.open();
      for (const [portDown, code, state] of [
        [true, EventType.PORT_ERR, 1],
        [false, EventType.PORT_ACTIVE, 4],
      ]) {
        await fixture.router.api('PUT', `/v1/endpoints/${device.place.endpoint.id}/faults`, { portDown });
        expect(await nextEvent(device)).toMatchObject({ code });
        expect((await device.call(verbs.queryPort, { portNum: 1 })).state).toBe(state);
      }
    });
  });
});
