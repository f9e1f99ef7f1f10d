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
  maxMulticastMembers: 256,
  /** Beside the tenant's quota. */
  maxObjects: { qps: Infinity, mrs: Infinity, pds: Infinity, srqs: Infinity, mws: Infinity },
  capabilities: Object.values(DeviceCap).reduce((all, flag) => all | flag, 0),
};
export type DeviceLimits = typeof SOFT_DEVICE_LIMITS;

export const PORT_NUMBER = 1;

/** Programs find limits by asking for too much, so only the router's log hears of it. */
export function checkLimit(name: string, value: number | bigint, most: number): void {
  if (value <= most) return;
  throw new Refusal('EINVAL', 'over_device_limit', `${name} is ${value}; the device's most is ${most}`, {
    quiet: true,
  });
}

export function checkPort(portNum: number, options?: { quiet: boolean }): void {
  if (portNum === PORT_NUMBER) return;
  throw new Refusal('EINVAL', 'bad_port', `the device has no port ${portNum}; use port ${PORT_NUMBER}`, options);
}
