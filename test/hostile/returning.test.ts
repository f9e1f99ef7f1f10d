/** A tenant that lies while it returns to a restarted router. */
import { closeSync } from 'node:fs';
import { beforeAll, describe, expect, it } from 'vitest';
import { cmBind, cmOpen, cmReopen, PortSpace } from '../../router/protocol/commands/cm.js';
import {
  type Command,
  PROTOCOL_MAGIC,
  PROTOCOL_VERSION,
  requestHeader,
} from '../../router/protocol/commands/command.js';
import {
  declaration,
  declare,
  finishReturn,
  helloAgain,
  openContext,
  openLifeline,
  openRings,
} from '../../router/protocol/commands/session.js';
import { allocPd, createCq, createQp, leaseRegions, modifyQp } from '../../router/protocol/commands/verbs.js';
import { QpState, QpType } from '../../router/protocol/constants.js';
import { gidOf } from '../../src/common/addresses.js';
import { expectRefusal } from '../clients/fixture.js';
import { packetOf, RawClient, type Some } from '../clients/raw-client.js';
import { attach, type Place, RawDevice, type RawQp, RTR_MASK, usageOf, vectorTo } from '../clients/raw-device.js';
import { restart } from '../restarts/restart.js';
import { eventually, needs, qpsOf, Router } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { Random } from './random.js';

const BINDING = { portSpace: PortSpace.tcp, local: { ip: Buffer.from(gidOf('0.0.0.0')), port: 4420 } };

interface Process {
  device: RawDevice;
  qp: RawQp;
  token: Buffer;
}

function declared<Request>(command: Command<Request>, request: Some<NoInfer<Request>>, context = 0, handle = 0) {
  const body = packetOf(command, request).subarray(requestHeader.size);
  const head = Buffer.alloc(declaration.size);
  declaration.write(head, 0, { command: command.code, requestBytes: body.length, context, handle });
  return Buffer.concat([head, body]);
}

function send(client: RawClient, ...parts: Buffer[]) {
  const declarations = Buffer.concat(parts);
  return client.call(declare, { length: declarations.length, declarations });
}

const qpOf = ({ context, pd, cq }: RawDevice, handle: number) =>
  declared(createQp, { pd, sendCq: cq, recvCq: cq, qpType: QpType.RC }, context, handle);

const routeOf = ({ device, qp }: Process, ip: string, destQpNum: number) =>
  declared(
    modifyQp,
    { qp: qp.qp, mask: RTR_MASK, attr: { qpState: QpState.RTR, ahAttr: vectorTo(ip), destQpNum } },
    device.context,
  );

describe.runIf(needs('userns'))('a hostile tenant that returns', () => {
  const scope = suiteScope();
  let router: Router;
  let stranger: Process;
  let neighbour: Process;
  let liar: Process;
  let greedy: Process;
  let babbler: Process;

  async function open(place: Place): Promise<Process> {
    const device = await RawDevice.open(place);
    const { token, fds } = await device.call(openLifeline, {});
    scope.defer(() => [device.close(), closeSync(fds[0])]);
    return { device, qp: await device.createQp(), token };
  }

  async function helloAs(socket: string, token: Buffer, version = PROTOCOL_VERSION) {
    const client = new RawClient(socket);
    scope.defer(() => client.close());
    await client.call(helloAgain, { magic: PROTOCOL_MAGIC, version, token });
    return client;
  }

  /** Declares all but its QP. */
  async function comeBack({ device, token }: Process) {
    const client = await helloAs(device.place.socket, token);
    for (const fd of (await client.call(openRings, {})).fds) scope.defer(() => closeSync(fd));
    const { context, pd, cq } = device;
    await send(
      client,
      declared(openContext, {}, 0, context),
      declared(allocPd, {}, context, pd),
      declared(createCq, {}, context, cq),
    );
    return client;
  }

  beforeAll(async () => {
    router = await Router.start(scope);
    await router.api('PUT', '/v1/tenants/greedy', { quota: { qps: 1, mrs: 4 } });
    stranger = await open(await attach(router, 'stranger', '10.0.0.9'));
    const shared = await attach(router, 'liar', '10.0.0.1');
    [neighbour, liar] = [await open(shared), await open(shared)];
    greedy = await open(await attach(router, 'greedy', '10.0.0.1'));
    babbler = await open(await attach(router, 'babbler', '10.0.0.1'));
    for (const fd of (await neighbour.device.call(cmOpen, {})).fds) scope.defer(() => closeSync(fd));
    await neighbour.device.call(cmBind, { id: 1, binding: BINDING });
    await restart(router, 'SIGTERM');
  });

  it("is not known by a guessed token, by another endpoint's, or in a version that it never spoke", async () => {
    const { socket } = liar.device.place;
    await expectRefusal(helloAs(socket, Buffer.alloc(16, 1)), 'ESTALE', /no record/);
    await expectRefusal(helloAs(socket, stranger.token), 'ESTALE', /no record/);
    await expectRefusal(helloAs(socket, liar.token, PROTOCOL_VERSION + 1), 'EPROTONOSUPPORT');
    const newcomer = await RawClient.greeted(socket);
    await expectRefusal(send(newcomer, declared(openContext, {}, 0, 1)), 'EINVAL', /not returning/);
    newcomer.close();
  });

  it("gets no other process's QP number or port, and no route that a first request would not", async () => {
    const client = await comeBack(liar);
    await expectRefusal(helloAs(liar.device.place.socket, liar.token), 'ESTALE');
    await send(client, qpOf(liar.device, liar.qp.qp), routeOf(liar, stranger.device.ip, stranger.qp.qpNum));
    await expectRefusal(send(client, qpOf(liar.device, liar.qp.qp)), 'EINVAL', /out of order/);
    await send(client, qpOf(liar.device, 1000));
    await expectRefusal(client.call(cmReopen, {}), 'EINVAL');
    for (const fd of (await client.call(cmOpen, {})).fds) scope.defer(() => closeSync(fd));
    await expectRefusal(client.call(cmReopen, { received: 5n }), 'EINVAL');
    await expectRefusal(client.call(cmBind, { id: 1, binding: BINDING }), 'EADDRNOTAVAIL');
    await client.call(finishReturn, {});

    const qps = await qpsOf(router, 'liar');
    expect(qps.map((qp) => 'peer' in qp)).toEqual([false, false]);
    expect(qps.map(({ qpNum }) => qpNum)).toContain(liar.qp.qpNum);
    await send(await comeBack(neighbour), qpOf(neighbour.device, neighbour.qp.qp));
    expect((await qpsOf(router, 'liar')).map(({ qpNum }) => qpNum)).toContain(neighbour.qp.qpNum);
  });

  it('gets no more quota than it had', async () => {
    expect(await usageOf(router, 'greedy')).toMatchObject({ clients: 1, qps: 1 });
    const client = await comeBack(greedy);
    await send(client, qpOf(greedy.device, greedy.qp.qp));
    await expectRefusal(send(client, qpOf(greedy.device, 1000)), 'ENOMEM');
    await expectRefusal(client.call(leaseRegions, { regions: 5, bytes: 1n }), 'ENOMEM');
    await client.call(finishReturn, {});
    expect(await usageOf(router, 'greedy')).toMatchObject({ qps: 1 });
  });

  it('leaves nothing behind by declaring junk', async () => {
    const client = await comeBack(babbler);
    const random = new Random(9);
    const honest = Buffer.concat([qpOf(babbler.device, 1000), routeOf(babbler, '10.0.0.1', 2)]);
    await expectRefusal(send(client, declared(openRings, {})), 'EINVAL', /cannot be declared/);
    for (let round = 0; round < 300; round++) {
      const junk = Buffer.from(honest.subarray(0, round % 3 === 0 ? random.below(honest.length) : undefined));
      if (junk.length >= declaration.size) junk.writeUInt32LE(1000 + round, 8);
      for (let flips = 0; flips < 2; flips++) junk[random.below(honest.length)] = random.below(64);
      await send(client, junk).catch((error) => expect(error.errno).not.toMatch(/closed|EIO/));
    }
    client.close();
    await eventually(async () => expect(await usageOf(router, 'babbler')).toEqual({}));
    expect(router.log).not.toContain('"level":"error"');
  });
});
