import { randomBytes } from 'node:crypto';
import { lstat, mkdir, readdir, readFile, readlink, rename, rm, symlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import Type from 'typebox';
import { errnoOf } from '../../src/common/errors.js';
import { validate } from '../../src/common/validate.js';

const SLOT_NAME = /slot-[0-9a-f]{24}/;
const VIEW_SUFFIX = '.view';
const NOWHERE = 'not-attached-yet';
const CHECKPOINT_FILE = 'kubelet_internal_checkpoint';

const Entry = Type.Object({ PodUID: Type.String(), ResourceName: Type.String(), AllocResp: Type.String() });
const Checkpoint = Type.Object({
  Data: Type.Object({ PodDeviceEntries: Type.Union([Type.Array(Entry), Type.Null()]) }),
});

/**
 * A slot is what one Allocate call hands out: a randomly named link, which the runtime follows to an attachment each
 * time it creates the container. kubelet remembers the name for good, while the attachment can be made or replaced
 * later. While the link leads nowhere the container cannot be created, and kubelet tries again. A second link leads
 * to the view of /sys/class that suits the pod.
 */
export class Slots {
  constructor(private readonly directory: string) {}

  pathOf(slot: string): string {
    return join(this.directory, slot);
  }

  viewOf(slot: string): string {
    return this.pathOf(slot + VIEW_SUFFIX);
  }

  async create(): Promise<string> {
    const slot = `slot-${randomBytes(12).toString('hex')}`;
    await this.point(slot, NOWHERE, NOWHERE);
    return slot;
  }

  async point(slot: string, attachment: string, view: string): Promise<void> {
    await this.#link(this.viewOf(slot), view);
    await this.#link(this.pathOf(slot), attachment);
  }

  async #link(path: string, target: string): Promise<void> {
    if ((await readlink(path).catch(() => undefined)) === target) return;
    // Whoever can list the links can reach every pod's socket.
    await mkdir(this.directory, { recursive: true, mode: 0o700 });
    const scratch = `${path}.${randomBytes(4).toString('hex')}`;
    await symlink(target, scratch);
    // A runtime makes a directory where it finds nothing, as after a reboot.
    if ((await lstat(path).catch(() => undefined))?.isDirectory()) await rm(path, { recursive: true });
    await rename(scratch, path);
  }

  async list(): Promise<string[]> {
    const names = (await readdir(this.directory).catch(unlessMissing)) ?? [];
    return [...new Set(names.map((name) => basename(name, VIEW_SUFFIX)))];
  }

  async ageMs(slot: string): Promise<number> {
    return Date.now() - ((await lstat(this.pathOf(slot)).catch(unlessMissing))?.mtimeMs ?? 0);
  }

  async remove(slot: string): Promise<void> {
    for (const path of [this.pathOf(slot), this.viewOf(slot)]) await rm(path, { recursive: true, force: true });
  }
}

function unlessMissing(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT') throw error;
  return undefined;
}

/**
 * The UID of each slot's pod. Allocate does not name the pod, and the PodResources API leaves out init containers
 * and knows only device ids, which are reused. kubelet's checkpoint has our own reply beside the UID.
 */
export async function readSlotOwners(pluginDirectory: string, resourceName: string): Promise<Map<string, string>> {
  const text = await readFile(join(pluginDirectory, CHECKPOINT_FILE), 'utf8').catch(unlessMissing);
  const entries = text ? validate(Checkpoint, JSON.parse(text), CHECKPOINT_FILE).Data.PodDeviceEntries : [];
  const owners = new Map<string, string>();
  for (const { PodUID, ResourceName, AllocResp } of entries ?? []) {
    const slot = SLOT_NAME.exec(Buffer.from(AllocResp, 'base64').toString('latin1'))?.[0];
    if (slot && ResourceName === resourceName) owners.set(slot, PodUID);
  }
  return owners;
}
