/** Commands of a connection as a whole: codes 1 to 15. */
import { bytes, text, u8, u32, u64 } from '../layout.js';
import { command } from './command.js';

export const MemoryMode = { staged: 0, mapped: 1 } as const;
export const DataPath = { soft: 0, nic: 1 } as const;

/** The first command, and the only one whose layout holds in every version. It never waits. */
export const hello = command('hello', {
  code: 1,
  request: { magic: u32(), oldestVersion: u32(), newestVersion: u32() },
  reply: { version: u32() },
});

/** Like every later command, this waits while the attachment is pending, for a bounded time. */
export const queryEndpoint = command('queryEndpoint', {
  code: 2,
  request: {},
  reply: {
    deviceName: text(64),
    /** In network byte order. */
    nodeGuid: bytes(8),
    memoryMode: u8(),
    dataPath: u8(),
  },
});

/** Once for a connection, before its first context. */
export const openRings = command('openRings', {
  code: 3,
  request: {},
  reply: { memoryBytes: u64() },
  descriptors: ['memory', 'doorbell'],
});

export const openContext = command('openContext', {
  code: 4,
  request: {},
  reply: { context: u32() },
});

/** Destroys whatever the context still holds. */
export const closeContext = command('closeContext', {
  code: 5,
  inContext: true,
  request: {},
  reply: {},
});

/** For a direct channel that the board shows. Each of its two processes can take it once. */
export const takeChannel = command('takeChannel', {
  code: 6,
  request: { channel: u32() },
  reply: { side: u32() },
  descriptors: ['memory', 'doorbell'],
});

/** The library has unmapped it, or could not take it. */
export const dropChannel = command('dropChannel', {
  code: 7,
  request: { channel: u32() },
  reply: {},
});

export const sessionCommands = [hello, queryEndpoint, openRings, openContext, closeContext, takeChannel, dropChannel];
