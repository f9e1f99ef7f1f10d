/** `mapped` memory: the sealed files that a process moves its registered pages into, and the extents of its regions. */
import { close, closeSync, openSync } from 'node:fs';
import { promisify } from 'node:util';
import type { Addon, Engine, Extent } from '../engine/addon.js';
import {
  addExtents,
  adoptFile,
  closeFile,
  createArena,
  memoryConstants,
  openFileInbox,
} from '../protocol/commands/memory.js';
import { Refusal } from '../protocol/refusal.js';
import type { Client } from '../sessions/client.js';
import type { CommandTable } from '../sessions/table.js';
import { SharedFiles } from './shared-files.js';

export const PAGE_BYTES = 4096;
export const MAX_EXTENTS = 1024;

export interface Arena {
  /** The engine's name for it. */
  id: number;
  pages: number;
  /** Kept only on the NIC path. */
  fd: number | undefined;
  /** It is the process's own file, which no quota has counted yet. */
  isShared?: true;
}

/** Whole pages. */
export interface ArenaExtent {
  arena: Arena;
  offset: number;
  length: number;
}

function badExtents(message: string): Refusal {
  return new Refusal('EINVAL', 'bad_extents', message);
}

function unknownBacking(backing: number): Refusal {
  return badExtents(`backing ${backing} is used up or belongs to another process`);
}

class ProcessMemory {
  readonly files: SharedFiles;
  readonly #arenas: Arena[] = [];
  /** Each extent here counts as a mapping, which bounds what a client can leave unused. */
  readonly #backings = new Map<number, ArenaExtent[]>();
  readonly #client: Client;
  readonly #addon: Addon;
  readonly #engine: Engine;

  constructor(client: Client, addon: Addon, engine: Engine) {
    this.#client = client;
    this.#addon = addon;
    this.#engine = engine;
    this.files = new SharedFiles(client, addon);
    client.onClose(() => {
      for (const backing of [...this.#backings.keys()]) this.take(backing);
    });
  }

  /** The caller owns the descriptor. */
  async createArena(leastPages: number, wantedPages: number): Promise<{ arena: number; pages: number; fd: number }> {
    const client = this.#client;
    if (this.#arenas.length === memoryConstants.MAX_ARENAS) {
      throw new Refusal('ENOMEM', 'too_many_arenas', 'this process has all the arenas it may; register less memory');
    }
    const free = client.account.room('sharedBytes');
    // Spare room never takes more than half of what the tenant's other processes could still use.
    const pages = Math.max(leastPages, Math.min(wantedPages, Math.floor(free / 2 / PAGE_BYTES)));
    const charge = { sharedBytes: pages * PAGE_BYTES, mappings: 1, descriptors: 2 };
    client.account.take(charge);

    const arena: Arena = { id: 0, pages, fd: undefined };
    const release = async (): Promise<void> => {
      // The last reference frees the pages, which takes time; so it is dropped off the event loop.
      if (arena.fd !== undefined) await promisify(close)(arena.fd);
      if (arena.id !== 0) this.#engine.releaseArena(arena.id);
      client.account.give(charge);
    };
    let fd: number | undefined;
    try {
      fd = this.#addon.sealedMemory('verbway-arena', charge.sharedBytes);
      if (client.endpoint.dataPath === 'nic') arena.fd = openSync(`/proc/self/fd/${fd}`, 'r+');
      arena.id = await this.#engine.mapArena(fd, charge.sharedBytes);
    } catch (error) {
      if (fd !== undefined) closeSync(fd);
      await release();
      throw error;
    }
    client.onClose(release);
    return { arena: this.#arenas.push(arena), pages, fd };
  }

  /** A refusal drops the backing. */
  append(backing: number, given: { arena: number; firstPage: number; pages: number }[]): number {
    const extents = backing === 0 ? [] : this.take(backing);
    for (const { arena: number, firstPage, pages } of given) {
      const arena = this.#arenas[number - 1] ?? this.files.get(number);
      if (!arena || pages === 0 || firstPage + pages > arena.pages) {
        throw badExtents(`pages ${firstPage} to ${firstPage + pages} are not in this process's arena ${number}`);
      }
      extents.push({ arena, offset: firstPage * PAGE_BYTES, length: pages * PAGE_BYTES });
    }
    if (extents.length > MAX_EXTENTS) {
      const message = `earlier regions cut the range into over ${MAX_EXTENTS} extents; register the large region first`;
      throw new Refusal('ENOMEM', 'too_many_extents', message);
    }
    const handle = backing || this.#client.newHandle();
    this.#client.account.take({ mappings: extents.length });
    this.#backings.set(handle, extents);
    return handle;
  }

  take(backing: number): ArenaExtent[] {
    const extents = this.#backings.get(backing);
    if (!extents) throw unknownBacking(backing);
    this.#backings.delete(backing);
    this.#client.account.give({ mappings: extents.length });
    return extents;
  }
}

const memories = new WeakMap<Client, ProcessMemory>();

/** Undefined until its first arena command. */
function memoryOf(client: Client): ProcessMemory | undefined {
  if (client.endpoint.memory === 'mapped') return memories.get(client);
  throw new Refusal('EOPNOTSUPP', 'not_mapped', 'this endpoint has `staged` memory, and so no arenas');
}

/** Uses up a backing, which must be exactly the pages of the range. An empty range has none. */
export function takeBacking(client: Client, backing: number, address: bigint, length: bigint): ArenaExtent[] {
  const memory = memoryOf(client);
  if (backing === 0 && length === 0n) return [];
  if (!memory) throw unknownBacking(backing);
  const extents = memory.take(backing);
  const spanned = Math.ceil((pageOffset(address) + Number(length)) / PAGE_BYTES) * PAGE_BYTES;
  if (length === 0n || extents.reduce((sum, extent) => sum + extent.length, 0) !== spanned) {
    throw badExtents('the extents are not the pages of the region');
  }
  return extents;
}

export function pageOffset(address: bigint): number {
  return Number(address % BigInt(PAGE_BYTES));
}

/**
 * A region of several extents needs a mapping for each, to make it contiguous in the router. Pinning fills a shared
 * file's holes at the router's cost.
 */
export function chargeFor(extents: readonly ArenaExtent[]): { mappings: number; sharedBytes: number } {
  const sharedBytes = extents.reduce((sum, { arena, length }) => sum + (arena.isShared ? length : 0), 0);
  return { mappings: extents.length > 1 ? extents.length : 0, sharedBytes };
}

/** The same extents, cut to the region's own bytes. */
export function trimExtents(extents: readonly ArenaExtent[], address: bigint, length: bigint): Extent[] {
  let remaining = Number(length);
  return extents.map((extent, index) => {
    const skip = index === 0 ? pageOffset(address) : 0;
    const used = Math.min(extent.length - skip, remaining);
    remaining -= used;
    return { arena: extent.arena.id, offset: extent.offset + skip, length: used };
  });
}

export function addArenaCommands(table: CommandTable, addon: Addon, engine: Engine): void {
  const open = (client: Client): ProcessMemory => {
    const memory = memoryOf(client) ?? new ProcessMemory(client, addon, engine);
    memories.set(client, memory);
    return memory;
  };
  table.add(createArena, async ({ leastPages, wantedPages }, call) => {
    const { fd, ...reply } = await open(call.client).createArena(leastPages, wantedPages);
    call.sendDescriptor(fd);
    return reply;
  });
  table.add(openFileInbox, (_, call) => call.sendDescriptor(open(call.client).files.openInbox()));
  table.add(adoptFile, (_, { client }) => ({ arena: open(client).files.adopt() }));
  table.add(closeFile, ({ arena }, { client }) => open(client).files.close(arena));
  table.add(addExtents, ({ backing, count, extents }, { client }) => ({
    backing: open(client).append(backing, extents.slice(0, count)),
  }));
}
