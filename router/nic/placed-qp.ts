import { QpEvent } from '../protocol/constants.js';
import type { PlacedQp } from '../verbs/data-plane.js';
import type { RealQp } from './real-qp.js';

/** A real QP, as its virtual one sees it. */
export function placeQp(real: RealQp, release: () => Promise<void>): PlacedQp {
  return {
    qpNum: real.qpn,
    path: 'nic',
    checkConnection: (change) => real.checkConnection(change),
    connect: (change, target) => real.modify(change, target),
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
