/** One of the host's RDMA ports, through its failures and returns. */
import { EventEmitter } from 'node:events';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import type { RouterConfig } from '../../src/common/config.js';
import { cpuList } from '../../src/common/config-values.js';
import { messageOf } from '../../src/common/errors.js';
import { loadAddon, type Watcher } from '../engine/addon.js';
import { DeviceEvent, type NicCalls, type NicEvent } from '../engine/nic.js';
import { PortEvent } from '../protocol/constants.js';
import type { Marks } from './addressing.js';
import type { HostDevice } from './device-model.js';
import { listDevices, openHostDevice } from './host-device.js';
import { checkPresent, choosePort, type PortChoice } from './host-port.js';

const REOPEN_MS = 2000;
const PORT_EVENTS: readonly number[] = [
  ...Object.values(PortEvent),
  DeviceEvent.GID_CHANGE,
  DeviceEvent.LID_CHANGE,
  DeviceEvent.PKEY_CHANGE,
];

export type RailConfig = Pick<
  RouterConfig,
  'device' | 'gidIndex' | 'partition' | 'rdmaDscp' | 'serviceLevel' | 'busyPoll'
>;

/** A tenant with no DSCP of its own has the router's. */
export function marksOf({ rdmaDscp = 0, serviceLevel = 0 }: RailConfig, tenantDscp = 0): Marks {
  return { dscp: tenantDscp || rdmaDscp, serviceLevel };
}

/** Whether the engine may run on a CPU of the device's NUMA node. A device that does not say is near. */
async function isNear({ description }: HostDevice, { busyPoll }: RailConfig): Promise<boolean> {
  try {
    const local = cpuList(await readFile(join(description.sysfsPath, 'device/local_cpulist'), 'utf8'), 'sysfs');
    const allowed = /^Cpus_allowed_list:(.*)/m.exec(await readFile('/proc/self/status', 'utf8'))?.[1];
    return (busyPoll ?? cpuList(allowed, 'status')).some((cpu) => local.includes(cpu));
  } catch {
    return true;
  }
}

interface RailEvents {
  /** `trouble` has come or gone, or the port's address has changed. */
  changed: [];
  /** The device has failed, with all that was made on it. */
  lost: [];
  /** About a QP, a CQ or an SRQ. */
  event: [NicEvent];
}

export class Rail extends EventEmitter<RailEvents> {
  /** `NAME` or `NAME:PORT`. */
  readonly name: string;
  /** While it is open, also with its port down. */
  device: HostDevice | undefined;
  /** Why it carries nothing now. */
  trouble: string | undefined = 'it has not been opened';
  isNear = true;
  readonly #calls: NicCalls;
  readonly #config: RailConfig;
  readonly #log: Logger;
  readonly #deviceName: string;
  readonly #choice: PortChoice;
  #watcher: Watcher | undefined;
  #timer: NodeJS.Timeout | undefined;
  #lastStep: Promise<unknown> = Promise.resolve();
  #closed = false;

  constructor(name: string, calls: NicCalls, config: RailConfig, log: Logger) {
    super();
    const [deviceName = '', number] = name.split(':');
    this.name = name;
    this.#calls = calls;
    this.#config = config;
    this.#log = log.child({ device: name });
    this.#deviceName = deviceName;
    this.#choice = { number, gidIndex: config.gidIndex, partition: config.partition };
  }

  get working(): HostDevice | undefined {
    return this.trouble === undefined ? this.device : undefined;
  }

  async open(): Promise<void> {
    checkPresent(await listDevices(this.#calls), this.#deviceName);
    const device = await openHostDevice(this.#calls, this.#deviceName, this.#choice, marksOf(this.#config));
    this.isNear = await isNear(device, this.#config);
    this.device = device;
    this.#watcher = loadAddon().watch(device.eventFd, () => {
      for (const event of this.#calls.takeEvents(device.handle)) if (this.device === device) this.#take(event, device);
    });
    const { number, address } = device.port;
    const { index: gidIndex, gid } = address.gids?.[0] ?? {};
    this.#log.info({ number, gidIndex, gid, maxInlineData: device.limits.maxInlineData }, 'an RDMA port is in use');
    this.#setTrouble(undefined);
  }

  /** Tries `open` until it succeeds. */
  awaitReturn(trouble: string): void {
    this.#setTrouble(trouble);
    if (this.#closed) return;
    const reopen = (): Promise<void> => this.open().catch((error: unknown) => this.awaitReturn(messageOf(error)));
    this.#timer = setTimeout(() => this.#inTurn(reopen), REOPEN_MS).unref();
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#timer);
    await this.#lastStep;
    await this.#letGo();
  }

  #take(event: NicEvent, device: HostDevice): void {
    if (event.type === DeviceEvent.DEVICE_FATAL) {
      void this.#letGo();
      this.awaitReturn('the RDMA device has failed');
      this.emit('lost');
    } else if (!PORT_EVENTS.includes(event.type)) {
      this.emit('event', event);
    } else if (event.subject === device.port.number) {
      this.#inTurn(() => this.#lookAtPort(device));
    }
  }

  async #lookAtPort(device: HostDevice): Promise<void> {
    let trouble: string | undefined;
    try {
      const choice = { ...this.#choice, number: String(device.port.number) };
      device.port = choosePort(this.#deviceName, await this.#calls.describe(device.handle), choice);
    } catch (error) {
      trouble = messageOf(error);
    }
    if (this.device === device) this.#setTrouble(trouble);
  }

  #setTrouble(trouble: string | undefined): void {
    if (trouble !== undefined && trouble === this.trouble) return;
    if (trouble !== undefined) this.#log.warn(trouble);
    this.trouble = trouble;
    this.emit('changed');
  }

  #inTurn(step: () => Promise<void>): void {
    if (!this.#closed) this.#lastStep = this.#lastStep.then(step);
  }

  async #letGo(): Promise<void> {
    const { device } = this;
    this.#watcher?.close();
    this.device = this.#watcher = undefined;
    if (device) await this.#calls.release(device.handle);
  }
}

/** Those that `--device` names, of which one must work now; with no name, the first device that does. */
export async function openRails(calls: NicCalls, config: RailConfig, log: Logger): Promise<Rail[]> {
  const present = await listDevices(calls);
  checkPresent(present);
  const rails = [...new Set(config.device ?? present.sort())].map((name) => new Rail(name, calls, config, log));
  const failures = new Map<Rail, unknown>();
  for (const rail of rails) {
    await rail.open().catch((error: unknown) => failures.set(rail, error));
    if (!config.device && rail.working) return [rail];
  }
  if (failures.size === rails.length) throw [...failures.values()][0];
  for (const [rail, error] of failures) rail.awaitReturn(messageOf(error));
  return rails;
}
