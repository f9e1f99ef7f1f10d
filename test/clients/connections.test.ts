import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { PROTOCOL_VERSION } from '../../router/protocol/commands/command.js';
import { allCommands } from '../../router/protocol/commands/index.js';
import { hello, openContext, openRings, queryEndpoint } from '../../router/protocol/commands/session.js';
import { destroyQp, queryGid, queryPort } from '../../router/protocol/commands/verbs.js';
import { ipOfGid } from '../../src/common/addresses.js';
import { eventually, needs, Router } from '../support/index.js';
import { testScope } from '../support/vitest.js';
import { closing, expectRefusal, routerFixture } from './fixture.js';
import { CHUNK_BYTES, Lane, Type } from './raw-abi.js';
import { HELLO, packetOf, RawClient } from './raw-client.js';
import { attach, connectedPair, RawDevice } from './raw-device.js';

describe.runIf(needs('userns'))('a connection', () => {
  const fixture = routerFixture({ args: ['--pending-timeout', '1'] });
  const connect = async () => closing(new RawClient((await fixture.place()).socket));
  const refusalsOf = ({ place }: RawDevice) => fixture.router.api('GET', `/v1/endpoints/${place.endpoint.id}/refusals`);

  it('settles on the newest version that both ends speak', async () => {
    const { version } = await (await connect()).call(hello, { ...HELLO, newestVersion: 99 });
    expect(version).toBe(PROTOCOL_VERSION);
  });

  it.each([
    ['a newer library', packetOf(hello, { ...HELLO, oldestVersion: 98, newestVersion: 99 }), /98 to 99.*upgrade/],
    ['a version 1 library', packetOf(hello, { ...HELLO, oldestVersion: 1, newestVersion: 1 }), /restart the program/],
    ['another protocol', packetOf(hello, { ...HELLO, magic: 1 }), /not a Verbway handshake/],
    ['a command before hello', packetOf(queryEndpoint, {}), /must be hello/],
  ])('tells %s why, and hangs up', async (_, packet, explanation) => {
    const client = await connect();
    expect((await client.exchange(packet))?.explanation).toMatch(explanation);
    await eventually(() => client.ended);
  });

  it('refuses what the table lacks, wrong sizes and stray bytes, and goes on', async () => {
    const { client } = await fixture.open();
    const good = packetOf(queryPort, { portNum: 1 }, 0, 77);
    const unknown = Buffer.from(good).fill(0xee, 0, 2);
    expect(await client.exchange(unknown)).toMatchObject({ errno: 'EOPNOTSUPP', tag: 77 });
    const padded = packetOf(openRings, {}).fill(1, 8);
    for (const bad of [good.subarray(0, -1), Buffer.concat([good, good]), padded, packetOf(queryPort, {}, 1)]) {
      expect((await client.exchange(bad))?.errno).toBe('EINVAL');
    }
    expect(await client.exchange(good)).toMatchObject({ errno: undefined, tag: 77 });
  });

  it('has a handler for every command in the header', async () => {
    const { client } = await fixture.open();
    for (const command of allCommands) {
      const answer = await client.exchange(packetOf(command, {}).subarray(0, 8));
      expect(answer?.explanation).toMatch(`${command.name} takes`);
    }
  });

  it.each([7, 4097])('is ended by a packet of %i bytes', async (size) => {
    const device = await fixture.open();
    expect(await device.client.exchange(Buffer.alloc(size, 1))).toBeUndefined();
    await fixture.holds(device.place.endpoint.tenant, {});
    expect(await refusalsOf(device)).toMatchObject([{ reason: 'malformed_command' }]);
  });

  it('needs rings before a context, and gets them once', async () => {
    const client = closing(await RawClient.greeted((await fixture.place()).socket));
    await expectRefusal(client.call(openContext, {}), 'EINVAL', /openRings must come before/);
    await expectRefusal((await fixture.open()).call(openRings, {}), 'EINVAL', /already/);
  });

  it('gets its identity from the attachment', async () => {
    const device = await fixture.open(await attach(fixture.router, await fixture.tenant(), '10.1.2.3', 'fd00::9'));
    const { gidTblLen } = await device.call(queryPort, { portNum: 1 });
    const gids = [];
    for (let index = 0; index < gidTblLen - 1; index++)
      gids.push((await device.call(queryGid, { portNum: 1, index })).gid);
    expect(gids.map(ipOfGid)).toEqual([...Array(4).fill('10.1.2.3'), 'fd00::9']);
    const unused = await device.call(queryGid, { portNum: 1, index: gidTblLen - 1 });
    expect([...unused.gid]).toEqual(Array(16).fill(0));
    await expectRefusal(device.call(queryGid, { portNum: 1, index: gidTblLen }), 'EINVAL');
  });

  it('waits, for a bounded time, until a pending attachment is bound', async () => {
    const pending = await fixture.router.api('POST', '/v1/attachments', {});
    const client = closing(await RawClient.greeted(pending.socket));
    await expectRefusal(client.call(queryEndpoint, {}), 'ETIMEDOUT', /within 1 s/);
    const endpoint = { tenant: await fixture.tenant(), deviceName: 'late0' };
    const binding = fixture.router.api('PUT', `/v1/attachments/${pending.id}/binding`, { endpoint });
    expect((await eventually(() => client.call(queryEndpoint, {}))).deviceName).toBe('late0');
    await binding;
  });

  it('frees all that it owned when it goes, even in the middle of a command', async () => {
    const [first, second] = await fixture.openTwo();
    const [qp] = await connectedPair(first, second);
    await first.beBusy(qp);
    await first.takeChannel(await eventually(() => first.rings.channels[0] ?? false));
    first.transport.post(qp, Type.WRITE, 70_000, second.key);
    const unfinished = first.call(destroyQp, { qp: qp.qp }).catch(() => {});
    first.close();
    second.close();
    await unfinished;
    await fixture.holds(first.place.endpoint.tenant, {});
    expect(fixture.router.log).not.toMatch(/"level":"error"/);
  });

  it.each([
    [Lane.REQUESTS, { type: Type.WRITE, payloadBytes: CHUNK_BYTES + 1 }],
    [Lane.ANSWERS, { type: 0, payloadBytes: 1 }],
    [Lane.DATAGRAMS, { type: Type.WRAP }],
  ])('is ended, alone, when its lane %i has %o', async (lane, header) => {
    const [corrupt, bystander] = await fixture.openTwo();
    corrupt.rings.send(lane, header);
    await eventually(() => corrupt.client.ended);
    expect(await refusalsOf(corrupt)).toMatchObject([{ reason: 'rings_failed' }]);
    expect((await bystander.createQp()).qpNum).toBeGreaterThan(1);
  });

  it.each(['endpoints', 'tenants'])('is ended when its entry in %s is deleted', async (collection) => {
    const { client, place } = await fixture.open();
    const name = collection === 'tenants' ? place.endpoint.tenant : place.endpoint.id;
    await fixture.router.api('DELETE', `/v1/${collection}/${name}`);
    await eventually(() => client.ended);
    expect(existsSync(place.socket)).toBe(false);
  });

  it('is refused while the router drains, but one that is open stays', async () => {
    const device = await fixture.open();
    await fixture.router.api('PUT', '/v1/drain', { draining: true });
    try {
      await expectRefusal(RawClient.greeted(device.place.socket), 'EAGAIN', /draining/);
      await device.createQp();
    } finally {
      await fixture.router.api('PUT', '/v1/drain', { draining: false });
    }
    await fixture.open(device.place);
  });
});

describe.runIf(needs('userns'))('the router process', () => {
  it('ends cleanly on SIGTERM, serves the same attachments afterwards, and can exit when idle', async () => {
    const router = await Router.start(testScope(), { args: ['--exit-when-idle'] });
    const place = await attach(router, 'blue', '10.0.0.1');
    const device = closing(await RawDevice.open(place));
    await connectedPair(device, device);
    await router.program.stop();
    expect(router.program.status).toBe(0);
    expect(router.log).not.toMatch(/"level":"error"/);
    expect(existsSync(join(router.runDir, 'api.sock'))).toBe(false);
    await eventually(() => device.client.ended);

    await router.launch();
    closing(await RawDevice.open(place));
    await router.api('DELETE', `/v1/attachments/${place.id}`);
    await router.program.succeeded();
    expect(router.log).toMatch(/"reason":"idle"/);
  });
});
