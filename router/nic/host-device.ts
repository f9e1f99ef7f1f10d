/** The host's RDMA device: opening it, what it can do, and its failures in words. */
import { readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf, messageOf, VerbwayError } from '../../src/common/errors.js';
import type { NicCalls, NicDescription, Real, RealSending } from '../engine/nic.js';
import { DeviceCap, QpType } from '../protocol/constants.js';
import { type Errno, Refusal } from '../protocol/refusal.js';
import { type DeviceLimits, SOFT_DEVICE_LIMITS } from '../verbs/limits.js';
import type { HostPort, Marks } from './addressing.js';
import type { HostDevice } from './device-model.js';
import { choosePort, type PortChoice, unusable } from './host-port.js';
import { proveNoInlineReceive, refuseInlineReceive, turnOffInlineReceive } from './inline-receive.js';

/** As in native/abi/device.h. What a deeper virtual send queue holds beyond this waits in the library. */
const REAL_SEND_DEPTH = 512;
const SPARE_PACKETS = 4;
const SOFT_ROCE_VENDOR = 0xffffff;
const CAP_IPC_LOCK = 1n << 14n;

/** How the engine drives a real QP whose virtual send queue has this depth. */
export function sendingOn({ description, limits }: HostDevice, maxSendWr: number): RealSending {
  return {
    realSendDepth: Math.min(maxSendWr + SPARE_PACKETS, REAL_SEND_DEPTH),
    maxMessageBytes: limits.maxMessageBytes,
    hasAtomics: limits.hasAtomics,
    reorders: description.vendorId === SOFT_ROCE_VENDOR,
  };
}

/** Undefined when this process may lock any amount. */
export function lockableBytes(): number | undefined {
  const capabilities = /^CapEff:\s*(\w+)/m.exec(readFileSync('/proc/self/status', 'utf8'))?.[1] ?? '0';
  const limit = /^Max locked memory\s+(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1];
  return BigInt(`0x${capabilities}`) & CAP_IPC_LOCK || limit === undefined ? undefined : Number(limit);
}

export function memlockAdvice(code: string | undefined): string {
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

/** No query gives the inline size or says whether there is UC, so QPs are made to see which are accepted. */
async function probeQps(calls: NicCalls, device: Real<'device'>): Promise<{ maxInlineData: number; hasUc: boolean }> {
  const made: Real[] = [];
  try {
    const { handle: pd } = await calls.allocatePd(device);
    made.push(pd);
    const { handle: cq } = await calls.createCq(device, 0, 2);
    made.push(cq);
    const small = { pd, cq, srq: undefined, maxSendWr: 1, maxRecvWr: 1, maxSendSge: 1, maxRecvSge: 1 };
    const accepts = (type: number, maxInlineData: number): Promise<boolean> =>
      calls.createQp({ ...small, type, maxInlineData }).then(
        ({ handle }) => made.push(handle) > 0,
        () => false,
      );
    let [maxInlineData, refused] = [0, SOFT_DEVICE_LIMITS.maxInlineData + 1];
    while (refused - maxInlineData > 1) {
      const middle = (maxInlineData + refused) >> 1;
      if (await accepts(QpType.RC, middle)) maxInlineData = middle;
      else refused = middle;
    }
    return { maxInlineData, hasUc: await accepts(QpType.UC, 0) };
  } finally {
    await Promise.all(made.map((object) => calls.release(object)));
  }
}

function limitsOf(device: NicDescription, port: HostPort, maxInlineData: number): DeviceLimits {
  const soft = SOFT_DEVICE_LIMITS;
  const absent =
    DeviceCap.XRC |
    DeviceCap.SRQ_RESIZE |
    DeviceCap.MEM_WINDOW |
    DeviceCap.MEM_WINDOW_TYPE_2B |
    DeviceCap.MEM_MGT_EXTENSIONS;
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
    hasAtomics: device.hasAtomics,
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
  return unusable(`${what}: ${messageOf(error)}${advice}`, error);
}

export function listDevices(calls: NicCalls): Promise<string[]> {
  turnOffInlineReceive();
  return calls.deviceNames().catch((error: unknown) => {
    // ENOSYS is a kernel with no RDMA support loaded.
    if (errnoOf(error) === 'ENOSYS') return [];
    throw startFailure(error, 'cannot list RDMA devices');
  });
}

/** For one that `listDevices` has given. It is tried with real traffic first. */
export async function openHostDevice(
  calls: NicCalls,
  name: string,
  choice: PortChoice,
  marks: Marks,
): Promise<HostDevice> {
  let handle: Real<'device'> | undefined;
  try {
    const opened = await calls.open(name);
    handle = opened.handle;
    const description = await calls.describe(handle);
    refuseInlineReceive(name, description);
    const port = choosePort(name, description, choice);
    const { maxInlineData, hasUc } = await probeQps(calls, handle);
    const numaNode = await readFile(join(description.sysfsPath, 'device/numa_node'), 'utf8').then(Number, () => -1);
    const device = {
      ...opened,
      description,
      port,
      limits: limitsOf(description, port, maxInlineData),
      hasUc,
      numaNode,
    };
    await proveNoInlineReceive(calls, device, marks);
    return device;
  } catch (error) {
    if (handle) await calls.release(handle);
    throw startFailure(error, `cannot use ${name}`);
  }
}
