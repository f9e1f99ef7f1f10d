import type { NicDescription, Real } from '../engine/nic.js';
import type { DeviceLimits } from '../verbs/limits.js';
import type { HostPort } from './addressing.js';

/** An open device of the host, and the port of it that the router uses. */
export interface HostDevice {
  handle: Real<'device'>;
  eventFd: number;
  description: NicDescription;
  port: HostPort;
  limits: DeviceLimits;
  hasUc: boolean;
  /** -1 if it has none. */
  numaNode: number;
}
