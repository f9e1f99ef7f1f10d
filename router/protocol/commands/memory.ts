/** Commands of `mapped` memory: codes 128 to 159. Sizes and offsets are in pages of 4096 bytes. */
import { array, struct, u32 } from '../layout.js';
import { command } from './command.js';

export const memoryConstants = {
  /** For one process. */
  MAX_ARENAS: 64,
  /** 1 TiB. */
  MAX_ARENA_PAGES: 2 ** 28,
  EXTENTS_PER_COMMAND: 16,
} as const;

const arenaPages = u32({ min: 1, max: memoryConstants.MAX_ARENA_PAGES });
const extent = struct('extent', { arena: u32(), firstPage: u32(), pages: u32() });

/** A sealed file of `wantedPages`, or of `leastPages` where the quota is short. It lasts as long as the connection. */
export const createArena = command('createArena', {
  code: 128,
  request: { leastPages: arenaPages, wantedPages: arenaPages },
  reply: { arena: u32(), pages: u32() },
  descriptors: ['memory'],
});

/** Appends to a backing, or starts one if `backing` is zero. The registration that names it uses it up. */
export const addExtents = command('addExtents', {
  code: 129,
  request: {
    backing: u32(),
    count: u32({ min: 1, max: memoryConstants.EXTENTS_PER_COMMAND }),
    extents: array(extent, memoryConstants.EXTENTS_PER_COMMAND),
  },
  reply: { backing: u32() },
});

/** On the NIC path: a socket on which the process sends a file of its own before each `adoptFile`. */
export const openFileInbox = command('openFileInbox', { code: 130, request: {}, reply: {}, descriptors: ['inbox'] });

/** Extents can then name the file as they do an arena. */
export const adoptFile = command('adoptFile', { code: 131, request: {}, reply: { arena: u32() } });

/** A region that uses the file keeps its pages, but can no longer be registered again. */
export const closeFile = command('closeFile', { code: 132, request: { arena: u32() }, reply: {} });

export const memoryCommands = [createArena, addExtents, openFileInbox, adoptFile, closeFile];
