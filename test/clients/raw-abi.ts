/** The offsets and codes of native/abi; abi.test.ts holds them in step. */
import { struct, u8, u32, u64, type ValueOf } from '../../router/protocol/layout.js';

export const CHUNK_BYTES = 65536;
export const MAX_CHANNELS = 64;
export const MULTICAST_QPN = 0xffffff;
export const ENVELOPE_BYTES = 40;

export const Type = {
  WRAP: 1,
  VOID: 2,
  SEND: 8,
  WRITE: 9,
  READ: 10,
  COMPARE_SWAP: 11,
  FETCH_ADD: 12,
  DATAGRAM: 13,
  ACK: 16,
  RESPONSE: 17,
  NAK: 18,
  FAILED: 32,
  POST_RECEIVE: 33,
  EVENT: 48,
  RECEIVED: 49,
  HALTED: 50,
  DIRECT: 51,
};
export const Flag = { WITH_IMMEDIATE: 1, UNRELIABLE: 8, WHOLE_WORD: 16, BY_REFERENCE: 64, SERVED: 128 };
export const Nak = { SEQUENCE: 1, INVALID: 3, ACCESS: 4, LOST: 6, CREDIT: 7, RESEND: 8, AWAY: 9, STATUS: 10 };
export const Lane = { REQUESTS: 0, ANSWERS: 1, DATAGRAMS: 2 };

export const Opcode = { RDMA_WRITE: 0, SEND: 2, RDMA_READ: 4 };
export const Status = { SUCCESS: 0, LOC_PROT_ERR: 4, BAD_RESP_ERR: 7 };
export const EventType = { QP_FATAL: 1, PORT_ACTIVE: 9, PORT_ERR: 10 };

export const packetHeader = struct('packet', {
  payloadBytes: u32(),
  type: u8(),
  flags: u8(),
  code: u8(),
  epoch: u8(),
  sourceQpn: u32(),
  destinationQpn: u32(),
  psn: u32(),
  messageBytes: u32(),
  offset: u32(),
  key: u32(),
  address: u64(),
  immediate: u32(),
  served: u32(),
});
export type Header = ValueOf<typeof packetHeader>;
export type Packet = Header & { payload: Buffer };

export const sge = struct('sge', { address: u64(), length: u32(), key: u32() });
export const grant = struct('direct', { slot: u32(), channel: u32(), peerEpoch: u32() });

export interface RingPlace {
  start: number;
  size: number;
  cursor: number;
}

const RINGS = 4096 + (1 << 18);
export const LANES: RingPlace[] = [
  { start: RINGS, size: 1 << 20, cursor: 0 },
  { start: RINGS + (1 << 20), size: 1 << 20, cursor: 128 },
  { start: RINGS + (2 << 20), size: 128 << 10, cursor: 256 },
];
export const INBOUND: RingPlace = { start: LANES[2].start + LANES[2].size, size: 2 << 20, cursor: 384 };
export const PORT_BYTES = INBOUND.start + INBOUND.size;
/** Members of `struct vw_port`. */
export const PORT = { engine_bell: 512, library_bell: 640, library_cpu: 768, counters: 896, board: 1152 };
/** Members of its board, from the start of the port. */
export const BOARD = { generation: 1152, channels: 1160, spare: 1536, qps: 1664 };
export const STATUS_ACCESS_SHIFT = 3;

/** Each has an entry for side 0 and for side 1. A ring is the one that the side reads. */
export const CHANNEL = {
  rings: [0, 1].map((side): RingPlace => ({ start: 4096 + side * (512 << 10), size: 512 << 10, cursor: side * 128 })),
  bells: [256, 384],
  done: [512, 516],
};
export const CHANNEL_BYTES = 4096 + (1 << 20);
