/** Everything that the generated header holds. Codes: session 1-15, verbs 16-63, rdma_cm 64-127, memory 128-159. */

import type { Struct } from '../layout.js';
import { CM_INCOMING_ID_BIT, cmCommands, cmEvent } from './cm.js';
import {
  type Command,
  MAX_EXPLANATION_BYTES,
  MAX_PACKET_BYTES,
  MAX_QUEUED_COMMANDS,
  MAX_REPLY_DESCRIPTORS,
  OLDEST_PROTOCOL_VERSION,
  POSTED_TAG,
  PROTOCOL_MAGIC,
  PROTOCOL_VERSION,
} from './command.js';
import { memoryCommands, memoryConstants } from './memory.js';
import { DataPath, declaration, Lifeline, MemoryMode, sessionCommands } from './session.js';
import { verbsCommands } from './verbs.js';
import { xrcCommands } from './xrc.js';

export const allCommands: readonly Command[] = [
  ...sessionCommands,
  ...verbsCommands,
  ...xrcCommands,
  ...cmCommands,
  ...memoryCommands,
];

/** Records that travel outside commands. */
export const sharedStructs: readonly Struct<unknown>[] = [cmEvent, declaration];

/** `NAME` becomes `VW_NAME`. */
export const sharedConstants: Readonly<Record<string, number>> = {
  PROTOCOL_MAGIC,
  OLDEST_PROTOCOL_VERSION,
  PROTOCOL_VERSION,
  MAX_PACKET_BYTES,
  MAX_EXPLANATION_BYTES,
  MAX_REPLY_DESCRIPTORS,
  MAX_QUEUED_COMMANDS,
  POSTED_TAG,
  CM_INCOMING_ID_BIT,
  ...memoryConstants,
};

/** `memoryMode: { staged }` becomes `enum vw_memory_mode { VW_MEMORY_MODE_STAGED }`. */
export const sharedEnums: Readonly<Record<string, Readonly<Record<string, number>>>> = {
  memoryMode: MemoryMode,
  dataPath: DataPath,
  lifeline: Lifeline,
};
