import { fstatSync, ftruncateSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { dropChannel } from '../../router/protocol/commands/session.js';
import { eventually, needs } from '../support/index.js';
import { expectRefusal, routerFixture } from './fixture.js';
import { CHANNEL_BYTES, grant, MAX_CHANNELS, PORT_BYTES, Type } from './raw-abi.js';
import { connectedPair, type RawDevice, usageOf } from './raw-device.js';

describe.runIf(needs('userns'))('a direct channel', () => {
  const fixture = routerFixture();
  const put = (path: string, body: object) => fixture.router.api('PUT', `/v1/${path}`, body);
  const tenantOf = ({ place }: RawDevice) => place.endpoint.tenant;

  async function talk(one: RawDevice, other: RawDevice) {
    const qps = await connectedPair(one, other);
    await one.beBusy(qps[0]);
    return qps;
  }

  async function offeredTo({ rings }: RawDevice, count = 1) {
    await eventually(() => rings.channels.length === count);
    return rings.channels[0];
  }

  /** The router hears of busy pairs in order, so it has then decided on the earlier ones. */
  async function decided() {
    const [one, other] = await fixture.openTwo();
    await talk(one, other);
    await offeredTo(one);
  }

  async function channelsChargedTo(tenant: string) {
    const { sharedBytes, clients } = await usageOf(fixture.router, tenant);
    return (sharedBytes - clients * PORT_BYTES) / CHANNEL_BYTES;
  }

  it('can be taken by its two processes alone, once each', async () => {
    const pair = await fixture.openTwo();
    const qps = await talk(pair[0], pair[1]);
    const id = await offeredTo(pair[0]);
    for (const stranger of [await fixture.open(pair[0].place), await fixture.open()]) {
      await expectRefusal(stranger.takeChannel(id), 'ENOENT');
      await stranger.call(dropChannel, { channel: id });
      expect(stranger.rings.channels).toEqual([]);
    }
    const ends = [];
    for (const device of pair) {
      ends.push(await device.takeChannel(id));
      await expectRefusal(device.takeChannel(id), 'ENOENT');
    }
    for (const [index, end] of ends.entries()) {
      const { payload, sourceQpn } = await pair[index].transport.next({ type: Type.DIRECT });
      expect([grant.read(payload, 0, 'grant').channel, sourceQpn]).toEqual([id, qps[1 - index].qpNum]);
      end.send({ type: Type.SEND }, Buffer.from(`from ${index}`));
      expect(ends[1 - index].read().map((packet) => `${packet.payload}`)).toEqual([`from ${index}`]);
      for (const size of [0, 2 * CHANNEL_BYTES]) expect(() => ftruncateSync(end.memoryFd, size)).toThrow(/EPERM/);
      expect(fstatSync(end.memoryFd).size).toBe(CHANNEL_BYTES);
    }
  });

  it('is never made between tenants, within a process or for `mapped` memory', async () => {
    const [ours, theirs] = [await fixture.tenant(), await fixture.tenant()];
    await Promise.all([put(`tenants/${ours}`, { peers: [theirs] }), put(`tenants/${theirs}`, { peers: [ours] })]);
    const device = await fixture.open(await fixture.place(ours));
    const foreign = await fixture.open(await fixture.place(theirs, '10.0.0.2'));
    const mapped = await fixture.openMapped(ours, '10.0.0.3');
    for (const other of [foreign, device, mapped]) await Promise.all([talk(device, other), talk(other, device)]);
    await decided();
    expect([device, foreign, mapped].flatMap(({ rings }) => rings.channels)).toEqual([]);
  });

  it.each([
    ['tenants/TENANT', { direct: false }],
    ['tenants/TENANT/qos', { rateLimit: '100Gbps' }],
    ['tenants/TENANT/qos', { messageRate: 1_000_000 }],
    ['endpoints/ENDPOINT/qos', { rateLimit: '100Gbps' }],
    ['endpoints/ENDPOINT/faults', { delayMicroseconds: 1 }],
    ['endpoints/ENDPOINT/faults', { datagramLoss: 0.5 }],
  ])('is withheld, and withdrawn, while %s has %o', async (pattern, setting) => {
    const pair = await fixture.openTwo();
    const path = pattern.replace('TENANT', tenantOf(pair[1])).replace('ENDPOINT', pair[1].place.endpoint.id);
    await put(path, setting);
    await talk(pair[0], pair[1]);
    await decided();
    expect(pair.flatMap(({ rings }) => rings.channels)).toEqual([]);

    await put(path, {});
    const id = await offeredTo(pair[0]);
    await pair[0].takeChannel(id);
    await put(path, setting);
    expect(pair.flatMap(({ rings }) => rings.channels)).toEqual([]);
    await expectRefusal(pair[1].takeChannel(id), 'ENOENT');
  });

  it(`is one of at most ${MAX_CHANNELS} for a process`, async () => {
    const hub = await fixture.open();
    const spokes = [];
    for (let count = 0; count <= MAX_CHANNELS; count++) {
      spokes.push(await fixture.open(hub.place));
      await talk(hub, spokes[count]);
    }
    await decided();
    expect(spokes.map(({ rings }) => rings.channels.length)).toEqual([...Array(MAX_CHANNELS).fill(1), 0]);
    expect(await channelsChargedTo(tenantOf(hub))).toBe(MAX_CHANNELS);
    await hub.call(dropChannel, { channel: hub.rings.channels[0] });
    await offeredTo(spokes[MAX_CHANNELS]);
  });

  it.each([
    ['dropped it', (device: RawDevice, channel: number) => device.call(dropChannel, { channel })],
    ['gone', (device: RawDevice) => device.close()],
  ])('is charged to sharedBytes until both have %s', async (_, leave) => {
    const [one, other] = await fixture.openTwo();
    const tenant = tenantOf(await fixture.open(one.place));
    await talk(one, other);
    const id = await offeredTo(one);
    await Promise.all([one.takeChannel(id), other.takeChannel(id)]);
    expect(await channelsChargedTo(tenant)).toBe(1);
    await leave(one, id);
    await offeredTo(other, 0);
    await eventually(async () => expect(await channelsChargedTo(tenant)).toBe(1));
    await leave(other, id);
    await eventually(async () => expect(await channelsChargedTo(tenant)).toBe(0));
  });

  it('never takes a tenant beyond half its quota', async () => {
    const half = 4 * PORT_BYTES + 3 * CHANNEL_BYTES;
    const tenant = await fixture.tenant({ quota: { sharedBytes: 2 * half - 2 } });
    const hub = await fixture.open(await fixture.place(tenant));
    const spokes = await Promise.all([1, 2, 3].map(() => fixture.open(hub.place)));
    for (const spoke of spokes) await talk(hub, spoke);
    await decided();
    expect([hub.rings.channels.length, await channelsChargedTo(tenant)]).toEqual([2, 2]);
    await put(`tenants/${tenant}`, { quota: { sharedBytes: 2 * half } });
    await offeredTo(hub, 3);
  });
});
