/** The host's RDMA device: opening it, what it can do, and its failures in words. */
import { readFileSync } from 'node:fs';
import { errnoOf, messageOf, VerbwayError } from '../../src/common/errors.js';
import type { NicCalls, NicDescription, Real, RealSending } from '../engine/nic.js';
import { DeviceCap, QpType } from '../protocol/constants.js';
import { type Errno, Refusal } from '../protocol/refusal.js';
import { type DeviceLimits, SOFT_DEVICE_LIMITS } from '../verbs/limits.js';
import { candidateDevices, choosePort, type HostPort, type PortChoice } from './host-port.js';
import { refuseInlineReceive, turnOffInlineReceive } from './inline-receive.js';

/** As in native/abi/device.h. What a deeper virtual send queue holds beyond this waits in the library. */
const REAL_SEND_DEPTH = 512;
const SPARE_PACKETS = 4;
const SOFT_ROCE_VENDOR = 0xffffff;
const INLINE_SIZES = [1024, 828, 512, 256, 220, 128, 96, 64, 32];
const CAP_IPC_LOCK = 1n << 14n;

export interface HostDevice {
  handle: Real<'device'>;
  eventFd: number;
  description: NicDescription;
  port: HostPort;
  limits: DeviceLimits;
}

/** How the engine drives a real QP whose virtual send queue has this depth. */
export function sendingOn({ description, limits }: HostDevice, maxSendWr: number): RealSending {
  return {
    realSendDepth: Math.min(maxSendWr + SPARE_PACKETS, REAL_SEND_DEPTH),
    maxMessageBytes: limits.maxMessageBytes,
    reorders: description.vendorId === SOFT_ROCE_VENDOR,
  };
}

/** Undefined when this process may lock any amount. */
export function lockableBytes(): number | undefined {
  const capabilities = /^CapEff:\s*(\w+)/m.exec(readFileSync('/proc/self/status', 'utf8'))?.[1] ?? '0';
  const limit = /^Max locked memory\s+(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1];
  return BigInt(`0x${capabilities}`) & CAP_IPC_LOCK || limit === undefined ? undefined : Number(limit);
}

function memlockAdvice(code: string | undefined): string {
  const limit = code === 'ENOMEM' || code === 'EPERM' ? lockableBytes() : undefined;
  if (limit === undefined) return '';
  return `; the router may lock only ${limit} bytes: raise its memlock limit (ulimit -l, LimitMEMLOCK=infinity)`;
}

/** Turns the device's failure into a refusal. The text names the call, and nothing of the host. */
export async function onDevice<T>(call: Promise<T>): Promise<T> {
  try {
    return await call;
  } catch (error) {
    const code = errnoOf(error);
    const known: readonly Errno[] = ['EINVAL', 'ENOMEM', 'EOPNOTSUPP', 'EPERM', 'ENETUNREACH', 'ETIMEDOUT'];
    const errno = known.find((name) => name === code) ?? 'EIO';
    throw new Refusal(errno, 'device_refused', `the host's device refused ${messageOf(error)}${memlockAdvice(code)}`);
  }
}

/** No query gives the inline size, so QPs are made until one is accepted. */
async function probeInline(calls: NicCalls, device: Real<'device'>): Promise<number> {
  const made: Real[] = [];
  try {
    const { handle: pd } = await calls.allocatePd(device);
    made.push(pd);
    const { handle: cq } = await calls.createCq(device, 2);
    made.push(cq);
    const small = { pd, cq, srq: undefined, type: QpType.RC, maxSendWr: 1, maxRecvWr: 1, maxSendSge: 1, maxRecvSge: 1 };
    for (const maxInlineData of INLINE_SIZES) {
      const qp = await calls.createQp({ ...small, maxInlineData }).catch(() => undefined);
      if (!qp) continue;
      made.push(qp.handle);
      return maxInlineData;
    }
    made.push((await calls.createQp({ ...small, maxInlineData: 0 })).handle);
    return 0;
  } finally {
    await Promise.all(made.map((object) => calls.release(object)));
  }
}

function limitsOf(device: NicDescription, port: HostPort, maxInlineData: number): DeviceLimits {
  const soft = SOFT_DEVICE_LIMITS;
  const absent =
    DeviceCap.SRQ_RESIZE | DeviceCap.MEM_WINDOW | DeviceCap.MEM_WINDOW_TYPE_2B | DeviceCap.MEM_MGT_EXTENSIONS;
  const hasSrq = device.maxSrq > 0;
  return {
    ...soft,
    maxMrSize: Math.min(soft.maxMrSize, device.maxMrSize),
    maxMessageBytes: Math.min(soft.maxMessageBytes, device.ports[port.number - 1]?.maxMessageBytes ?? 0),
    // One real CQ must hold all that a QP can complete.
    maxQueueDepth: Math.min(soft.maxQueueDepth, device.maxQpWr, device.maxCqe - REAL_SEND_DEPTH),
    maxSge: Math.min(soft.maxSge, device.maxSge),
    maxSrqDepth: hasSrq ? Math.min(soft.maxSrqDepth, device.maxSrqWr, device.maxCqe - REAL_SEND_DEPTH) : 0,
    maxSrqSge: Math.min(soft.maxSrqSge, device.maxSrqSge),
    maxInlineData,
    maxReadAtomic: Math.min(soft.maxReadAtomic, device.maxReadAtomic),
    maxObjects: { qps: device.maxQp, mrs: device.maxMr, pds: device.maxPd, srqs: device.maxSrq, mws: 0 },
    capabilities: soft.capabilities & ~absent,
  };
}

function startFailure(error: unknown, what: string): VerbwayError {
  if (error instanceof VerbwayError) return error;
  const code = errnoOf(error);
  const advice =
    code === 'ELIBACC'
      ? "; install the host's libibverbs, version 32 or later, and its providers"
      : code === 'EACCES' || code === 'ENOENT'
        ? '; the router needs read and write access to /dev/infiniband/uverbs*'
        : memlockAdvice(code);
  return new VerbwayError('unavailable', `--backend verbs: ${what}: ${messageOf(error)}${advice}`, { cause: error });
}

async function openNamed(calls: NicCalls, name: string, choice: PortChoice): Promise<HostDevice> {
  const { handle, eventFd } = await calls.open(name);
  try {
    const description = await calls.describe(handle);
    refuseInlineReceive(name, description);
    const port = choosePort(name, description, choice);
    return {
      handle,
      eventFd,
      description,
      port,
      limits: limitsOf(description, port, await probeInline(calls, handle)),
    };
  } catch (error) {
    await calls.release(handle);
    throw error;
  }
}

/** Opens the device that was asked for, or else the first that is usable. */
export async function openHostDevice(calls: NicCalls, choice: PortChoice): Promise<HostDevice> {
  turnOffInlineReceive();
  const present = await calls.deviceNames().catch((error: unknown) => {
    // ENOSYS is a kernel with no RDMA support loaded.
    if (errnoOf(error) === 'ENOSYS') return [];
    throw startFailure(error, 'cannot list RDMA devices');
  });
  let firstFailure: VerbwayError | undefined;
  for (const name of candidateDevices(present, choice)) {
    try {
      return await openNamed(calls, name, choice);
    } catch (error) {
      firstFailure ??= startFailure(error, `cannot use ${name}`);
    }
  }
  throw firstFailure;
}
