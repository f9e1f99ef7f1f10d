import { ipOfGid } from '../../src/common/addresses.js';
import { OUTSIDE } from '../cm/outside.js';
import { QpEvent } from '../protocol/constants.js';
import type { PlacedQp } from '../verbs/data-plane.js';
import type { OutsideGateway } from './gateway.js';
import type { RealQp } from './real-qp.js';

/** A real QP, as its virtual one sees it. */
export function placeQp(
  real: RealQp,
  release: () => Promise<void>,
  gateway: Pick<OutsideGateway, 'passageFor'> | undefined,
): PlacedQp {
  return {
    qpNum: real.qpn,
    path: 'nic',
    checkConnection: (change) => real.checkConnection(change),
    connect: (change, target) => real.modify(change, target),
    findOutside(change) {
      const ip = ipOfGid(change.attr.ahAttr.dgid);
      const passage = gateway?.passageFor(real, ip, change.attr.destQpNum);
      const peer = { tenant: OUTSIDE, endpointId: OUTSIDE, host: OUTSIDE, ip, local: undefined };
      return (
        passage && { target: { ...peer, sourceIp: passage.sourceIp }, connect: () => real.modify(change, passage) }
      );
    },
    modify: (change) => real.modify(change),
    reset: (epoch) => real.reset(epoch),
    check: () => real.check(),
    fail() {
      void real.fail(QpEvent.FATAL);
      return true;
    },
    // Its library flushes it only once the real one has stopped.
    stop: () => void real.sever(),
    deactivate: () => real.destroy(),
    release,
  };
}
