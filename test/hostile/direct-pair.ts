import type { QpTypeName } from '../../router/protocol/constants.js';
import type { Puppet } from '../clients/puppet.js';
import { CHANNEL, grant, Type } from '../clients/raw-abi.js';
import type { RawDevice } from '../clients/raw-device.js';
import { BASE } from '../clients/raw-transport.js';
import { eventually } from '../support/index.js';

/** Connects a raw client to a new QP of the puppet's first peer, and waits until both have their direct channel. */
export async function directPair(device: RawDevice, honest: Puppet, type: QpTypeName = 'RC') {
  const card = await honest.newQp(0, type);
  const qp = await device.connect(await device.createQp(type), card.ip, card.qpNum);
  await honest.connect(0, { ip: device.ip, qpNum: qp.qpNum, rkey: device.key, address: BASE });
  await device.beBusy(qp);
  const channel = await device.takeChannel(await eventually(() => device.rings.channels[0] ?? false));
  const { peerEpoch } = grant.read((await device.transport.next({ type: Type.DIRECT })).payload, 0, 'grant');
  await eventually(() => channel.shared.readUInt32LE(CHANNEL.bells[1 - channel.side]) !== 0);
  return { card, qp, channel, peerEpoch };
}
