import { beforeAll, describe, expect, it } from 'vitest';
import { attachMulticast, createAh, detachMulticast } from '../../router/protocol/commands/verbs.js';
import { gidOf } from '../../src/common/addresses.js';
import { Cluster } from '../support/cluster.js';
import { eventually, needs, type Router } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { closing } from './fixture.js';
import { attach, connectedPair, QKEY, RawDevice, vectorTo } from './raw-device.js';
import { EventType, Opcode } from './raw-rings.js';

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
    const { qp, qpNum } = await device.connect(await device.createQp('UD'));
    await device.call(attachMulticast, { qp, gid });
    device.rings.postReceive(qpNum, [device.sge(0, 100)]);
    return qp;
  }

  /** Datagrams may be lost while the link comes up, so this sends until `hearer` has one. */
  async function sendUntilHeard(sender: RawDevice, hearer: RawDevice, text: string) {
    const { qpNum } = await sender.connect(await sender.createQp('UD'));
    const { ah } = await sender.call(createAh, { pd: sender.pd, attr: vectorTo(GROUP) });
    const sges = [sender.sge(0, sender.rings.memory.write(text))];
    await eventually(async () => {
      sender.rings.postSend({ qpn: qpNum, opcode: Opcode.SEND, sges, datagram: { ah, qpn: 0xffffff, qkey: QKEY } });
      await sender.rings.completion(hearer.rings);
      hearer.rings.serve();
      return hearer.rings.completions.length > 0;
    });
    expect(hearer.rings.memory.toString('latin1', 40, 40 + text.length)).toBe(text);
  }

  it('a group reaches its members, and a restarted router learns of them', async () => {
    const [hearer, leaver] = [await open(0, 'groups', '10.0.0.1'), await open(0, 'groups', '10.0.0.2')];
    await member(hearer);
    await leaver.call(detachMulticast, { qp: await member(leaver), gid });
    await sendUntilHeard(await open(1, 'groups', '10.0.0.3'), hearer, 'first');
    leaver.rings.serve();
    expect(leaver.rings.completions).toEqual([]);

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
    for (const [index, { rings }] of devices.entries()) {
      expect(await rings.event()).toEqual({ type: EventType.QP_FATAL, object: qps[index].qpNum });
    }
  });
});
