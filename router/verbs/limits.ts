import { DeviceCap } from '../protocol/constants.js';
import { Refusal } from '../protocol/refusal.js';

/** What one object may be. The data-path figures are those of abi/packet.h. */
export const SOFT_DEVICE_LIMITS = {
  maxMrSize: 2 ** 47,
  maxMessageBytes: 2 ** 30,
  maxQueueDepth: 32768,
  maxSge: 32,
  maxSrqDepth: 32768,
  maxSrqSge: 32,
  maxInlineData: 1024,
  maxCqe: 2 ** 22 - 1,
  maxReadAtomic: 16,
  hasAtomics: true,
  maxMulticastMembers: 256,
  /** Beside the tenant's quota. */
  maxObjects: { qps: Infinity, mrs: Infinity, pds: Infinity, srqs: Infinity, mws: Infinity },
  capabilities: Object.values(DeviceCap).reduce((all, flag) => all | flag, 0),
};
export type DeviceLimits = typeof SOFT_DEVICE_LIMITS;

/** What libraries choose and weigh devices by. `width` and `speed` are as in `ibv_port_attr`. */
export interface DevicePlace {
  width: number;
  speed: number;
  numaNode: number;
}
/** 4X EDR, on no NUMA node. */
export const SOFT_DEVICE_PLACE: DevicePlace = { width: 2, speed: 32, numaNode: -1 };

const LANES: Record<number, number> = { 1: 1, 2: 4, 4: 8, 8: 12, 16: 2 };
const LANE_RATES: Record<number, [name: string, gigabits: number]> = {
  1: ['SDR', 2.5],
  2: ['DDR', 5],
  4: ['QDR', 10],
  8: ['FDR10', 10],
  16: ['FDR', 14],
  32: ['EDR', 25],
  64: ['HDR', 50],
  128: ['NDR', 100],
};

/** `text` is as in sysfs. */
export function rateOf({ width, speed }: DevicePlace): { gigabits: number; text: string } {
  const [lanes, [name, perLane]] = [LANES[width] ?? 1, LANE_RATES[speed] ?? ['SDR', 2.5]];
  return { gigabits: lanes * perLane, text: `${lanes * perLane} Gb/sec (${lanes}X ${name})` };
}

export const PORT_NUMBER = 1;

/** Programs find limits by asking for too much, so only the router's log hears of it. */
export function checkLimit(name: string, value: number | bigint, most: number): void {
  if (value <= most) return;
  throw new Refusal('EINVAL', 'over_device_limit', `${name} is ${value}; the device's most is ${most}`, {
    quiet: true,
  });
}

export function checkXrc({ capabilities }: DeviceLimits): void {
  if (capabilities & DeviceCap.XRC) return;
  throw new Refusal('EOPNOTSUPP', 'unsupported', 'the NIC path has no XRC; use dataPath: soft', { quiet: true });
}

export function checkPort(portNum: number, options?: { quiet: boolean }): void {
  if (portNum === PORT_NUMBER) return;
  throw new Refusal('EINVAL', 'bad_port', `the device has no port ${portNum}; use port ${PORT_NUMBER}`, options);
}
