/** Commands of a connection as a whole: codes 1 to 15. */
import { bytes, struct, text, u8, u16, u32, u64 } from '../layout.js';
import { command } from './command.js';

export const MemoryMode = { staged: 0, mapped: 1 } as const;
export const DataPath = { soft: 0, nic: 1 } as const;

/** What a router writes to a process's lifeline. */
export const Lifeline = { ready: 1, dismissed: 2 } as const;
export const TOKEN_BYTES = 16;
const DECLARATION_BYTES = 4000;

/** The first command, and the only one whose layout holds in every version. It never waits. */
export const hello = command('hello', {
  code: 1,
  request: { magic: u32(), oldestVersion: u32(), newestVersion: u32() },
  reply: { version: u32() },
});

/** Like every later command, this waits while the attachment is pending, for a bounded time. */
export const queryEndpoint = command('queryEndpoint', {
  code: 2,
  request: { device: u8() },
  reply: {
    deviceName: text(64),
    /** In network byte order. */
    nodeGuid: bytes(8),
    memoryMode: u8(),
    dataPath: u8(),
    deviceCount: u8(),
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
  request: { device: u8() },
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

/** Asks to be kept over a restart of the router, for as long as the process holds the descriptor. */
export const openLifeline = command('openLifeline', {
  code: 8,
  request: {},
  reply: { token: bytes(TOKEN_BYTES), patienceSeconds: u32() },
  descriptors: ['lifeline'],
});

/** In place of `hello`, to the next router. `openRings`, `declare`, `leaseRegions` and `finishReturn` follow. */
export const helloAgain = command('helloAgain', {
  code: 9,
  request: { magic: u32(), version: u32(), token: bytes(TOKEN_BYTES) },
  reply: { version: u32() },
});

/** An earlier command, whose request follows. `handle` is what it created, or zero. */
export const declaration = struct('declaration', {
  command: u16(),
  requestBytes: u16(),
  context: u32(),
  handle: u32(),
});

/** Serves each as if it had come by itself. Objects come in the order of their handles, and get those again. */
export const declare = command('declare', {
  code: 10,
  request: { length: u32({ max: DECLARATION_BYTES }), declarations: bytes(DECLARATION_BYTES) },
  reply: {},
});

/** What has not been declared is gone. */
export const finishReturn = command('finishReturn', { code: 11, request: {}, reply: {} });

export const sessionCommands = [
  hello,
  queryEndpoint,
  openRings,
  openContext,
  closeContext,
  takeChannel,
  dropChannel,
  openLifeline,
  helloAgain,
  declare,
  finishReturn,
];
