import { beforeAll, describe, expect, it } from 'vitest';
import { attachMulticast, createAh, detachMulticast } from '../../router/protocol/commands/verbs.js';
import { gidOf } from '../../src/common/addresses.js';
import { Cluster } from '../support/cluster.js';
import { eventually, needs, type Router } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { closing } from './fixture.js';
import { ENVELOPE_BYTES, EventType, MULTICAST_QPN, Type } from './raw-abi.js';
import { attach, connectedPair, RawDevice, vectorTo } from './raw-device.js';

const GROUP = '239.1.2.3';
const gid = Buffer.from(gidOf(GROUP));

describe.runIf(needs('userns', 'etcd'))('between two hosts', () => {
  const scope = suiteScope();
  let routers: Router[];
  beforeAll(async () => {
    ({ routers } = await Cluster.start(scope, 2));
  });

  async function open(host: number, tenant: string, ip: string) {
    return closing(await RawDevice.open(await attach(routers[host], tenant, ip)));
  }

  async function member(device: RawDevice) {
    const { qp } = await device.connect(await device.createQp('UD'));
    await device.call(attachMulticast, { qp, gid });
    return qp;
  }

  /** Datagrams may be lost while the link comes up, so this sends until `hearer` has one. */
  async function sendUntilHeard(sender: RawDevice, hearer: RawDevice, text: string) {
    const qp = await sender.connect(await sender.createQp('UD'));
    const { ah } = await sender.call(createAh, { pd: sender.pd, attr: vectorTo(GROUP) });
    await eventually(() => {
      sender.transport.request(
        qp,
        { type: Type.DATAGRAM, offset: ah, destinationQpn: MULTICAST_QPN },
        Buffer.from(text),
      );
      return hearer.transport.serve().length > 0;
    });
    expect(hearer.transport.packets[0].payload.toString('latin1', ENVELOPE_BYTES)).toBe(text);
  }

  it('a group reaches its members, and a restarted router learns of them', async () => {
    const [hearer, leaver] = [await open(0, 'groups', '10.0.0.1'), await open(0, 'groups', '10.0.0.2')];
    await member(hearer);
    await leaver.call(detachMulticast, { qp: await member(leaver), gid });
    await sendUntilHeard(await open(1, 'groups', '10.0.0.3'), hearer, 'first');
    expect(leaver.transport.serve()).toEqual([]);

    await routers[1].program.stop();
    await member(leaver);
    await routers[1].launch();
    await sendUntilHeard(await open(1, 'groups', '10.0.0.4'), leaver, 'second');
  });

  it('both ends of a connection are cut when the tenants stop being peers', async () => {
    await routers[0].api('PUT', '/v1/tenants/left', { peers: ['right'] });
    await routers[1].api('PUT', '/v1/tenants/right', { peers: ['left'] });
    const devices = [await open(0, 'left', '10.1.0.1'), await open(1, 'right', '10.1.0.2')];
    const qps = await connectedPair(devices[0], devices[1]);
    await routers[0].api('PUT', '/v1/tenants/left', {});
    for (const [index, { transport }] of devices.entries()) {
      expect(await transport.next({ type: Type.EVENT })).toMatchObject({
        code: EventType.QP_FATAL,
        destinationQpn: qps[index].qpNum,
      });
    }
  });
});
