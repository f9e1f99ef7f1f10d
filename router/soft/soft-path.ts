import {
  type DataPlane,
  type Placed,
  type PlacedQp,
  type QpSpec,
  type RegionSettings,
  UNPLACED,
} from '../verbs/data-plane.js';
import { SOFT_DEVICE_LIMITS, SOFT_DEVICE_PLACE } from '../verbs/limits.js';
import { RandomIds } from './random-ids.js';
import { SoftRegion } from './region.js';
import { RoutedQp, type Switching } from './route.js';

/** The data plane of the switch and the direct channels. */
export class SoftPath implements DataPlane {
  readonly limits = SOFT_DEVICE_LIMITS;
  readonly place = SOFT_DEVICE_PLACE;
  readonly hasMemoryWindows = true;
  readonly portDown = false;
  /** The NIC path claims its own here too. 0 and 1 are the management QPs, and 0xffffff means multicast. */
  readonly qpNumbers = new RandomIds(2, 0xfffffe);
  readonly #qps = new Map<number, RoutedQp>();
  readonly #switching: Switching;

  constructor(switching: Switching) {
    this.#switching = switching;
  }

  async addDomain(): Promise<Placed> {
    return UNPLACED;
  }

  addRegion(settings: RegionSettings, key: number, deviceKey?: number): Promise<SoftRegion> {
    return SoftRegion.add(this.#switching.engine, settings, key, deviceKey);
  }

  async addSharedQueue(): Promise<Placed> {
    return UNPLACED;
  }

  async addQp(spec: QpSpec): Promise<PlacedQp> {
    const qpNum = spec.qpNum ?? this.qpNumbers.take();
    return this.addNumberedQp(spec, qpNum, () => this.qpNumbers.release(qpNum));
  }

  /** For a number that the caller holds until `onRelease`. */
  addNumberedQp(spec: QpSpec, qpNum: number, onRelease: () => void | Promise<void>): PlacedQp {
    const qp = new RoutedQp(this.#switching, spec, qpNum, () => {
      this.#qps.delete(qpNum);
      return onRelease();
    });
    this.#qps.set(qpNum, qp);
    return qp;
  }

  /** Two QPs exchange traffic through the switch. */
  qpsAreBusy(ringsId: number, qpNum: number, peerQpNum: number, addressHandle: number): void {
    const [from, to] = [this.#qps.get(qpNum), this.#qps.get(peerQpNum)];
    if (from?.client.rings.id === ringsId && to) this.#switching.channels.offer(from, to, addressHandle);
  }
}
