/** Keeps a sysfs tree in each attachment's directory. Containers mount it read-only. */
import { chmodSync, existsSync, linkSync, readdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Logger } from 'pino';
import { identityOfDevice } from '../../src/common/devices.js';
import { messageOf } from '../../src/common/errors.js';
import { makeOpenDirectory } from '../../src/common/releases.js';
import type { Attachment, Endpoint, Registry } from '../registry/registry.js';
import type { DevicePlace } from '../verbs/limits.js';
import { LIVE_COUNTERS } from './counter-files.js';
import {
  addressFiles,
  DRIVER,
  deviceFiles,
  portStateFiles,
  primaryInterfaceOf,
  type SysfsFiles,
} from './sysfs-files.js';

/** The container's user must read the tree whatever our umask is. */
function writeReadable(path: string, text: string): void {
  writeFileSync(path, `${text}\n`);
  chmodSync(path, 0o644);
}

/** Files with equal contents share an inode, since each would take a page of a tmpfs. */
function writeOnce(root: string, files: SysfsFiles): void {
  const firstWith = new Map<string, string>();
  for (const [name, text] of files) {
    const path = join(root, name);
    makeOpenDirectory(dirname(path));
    const twin = firstWith.get(text);
    if (twin) linkSync(twin, path);
    else writeReadable(path, text);
    firstWith.set(text, path);
  }
}

function replace(root: string, files: SysfsFiles, scratch: string): void {
  for (const [name, text] of files) {
    makeOpenDirectory(dirname(join(root, name)));
    writeReadable(scratch, text);
    renameSync(scratch, join(root, name));
  }
}

function replaceAddresses(root: string, endpoint: Endpoint, scratch: string): void {
  replace(root, addressFiles(endpoint), scratch);
  const interfaces = join(root, 'infiniband', endpoint.deviceName, 'device/net');
  for (const name of readdirSync(interfaces)) {
    if (name !== primaryInterfaceOf(endpoint)) rmSync(join(interfaces, name), { recursive: true });
  }
}

export interface DeviceState {
  place: DevicePlace;
  isDown: boolean;
}

/** `endpoint` has this device's name and GUID. */
function writeDevice(directory: string, endpoint: Endpoint, { place, isDown }: DeviceState): void {
  const [root, scratch] = [join(directory, 'sys/class'), join(directory, 'sys/.new')];
  const state = portStateFiles(endpoint, isDown);
  const device = join('infiniband', endpoint.deviceName);
  if (existsSync(join(root, device))) {
    replace(root, state, scratch);
    if (endpoint.gidOrder) replaceAddresses(root, endpoint, scratch);
    return;
  }
  // Built aside, so that nobody sees half a device. The device's own directory goes in last.
  rmSync(scratch, { recursive: true, force: true });
  writeOnce(scratch, new Map([...deviceFiles(endpoint, place), ...addressFiles(endpoint), ...state]));
  makeOpenDirectory(join(scratch, device, 'ports/1/hw_counters'));
  // These change in place, so they share no inode.
  for (const name of Object.keys(LIVE_COUNTERS)) writeReadable(join(scratch, device, 'ports/1', name), '0');
  makeOpenDirectory(join(scratch, device, 'device', DRIVER));
  symlinkSync(DRIVER, join(scratch, device, 'device/driver'));
  for (const name of ['infiniband_verbs/abi_version', 'infiniband_verbs/uverbs0', device]) {
    if (!existsSync(join(root, name))) renameSync(join(scratch, name), join(root, name));
  }
  rmSync(scratch, { recursive: true });
}

/** Writes synchronously, so that the tree is there before REST answers or a waiting program wakes. */
export class SysfsTrees {
  readonly #registry: Registry;
  readonly #devicesOf: (endpoint: Endpoint) => DeviceState[];
  readonly #log: Logger;

  /** Construct it before `registry.start`. */
  constructor(registry: Registry, devicesOf: (endpoint: Endpoint) => DeviceState[], log: Logger) {
    this.#devicesOf = devicesOf;
    this.#registry = registry;
    this.#log = log;
    registry.on('attachment-added', (attachment) => attachment.endpoint ?? this.#write(attachment));
    registry.prependListener('attachment-bound', (attachment) => this.#write(attachment));
    registry.prependListener('endpoint-readdressed', (endpoint) => this.update(endpoint));
  }

  update(endpoint: Endpoint): void {
    for (const attachment of this.#registry.attachments(endpoint)) this.#write(attachment);
  }

  #write({ id, directory, endpoint }: Attachment): void {
    try {
      // A pending attachment's container mounts these two, and must see them fill.
      for (const name of ['infiniband', 'infiniband_verbs']) makeOpenDirectory(join(directory, 'sys/class', name));
      if (!endpoint) return;
      for (const [device, state] of this.#devicesOf(endpoint).entries()) {
        writeDevice(directory, { ...endpoint, ...identityOfDevice(endpoint, device) }, state);
      }
    } catch (error) {
      this.#log.warn({ attachment: id, reason: messageOf(error) }, 'cannot write the sysfs tree');
    }
  }
}
