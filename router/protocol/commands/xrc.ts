/** XRC commands: codes 56 to 63. An XRC SRQ ends with `destroySrq`, and an initiator is an ordinary QP. */
import { bool, u32, u64 } from '../layout.js';
import { command } from './command.js';
import { qpAttributes } from './verbs.js';

const inContext = true;

/** A shared domain is named by its file's device and inode, among the processes of one endpoint. */
export const openXrcd = command('openXrcd', {
  code: 56,
  inContext,
  request: { device: u64(), inode: u64(), isShared: bool(), creates: bool(), isExclusive: bool() },
  reply: { xrcd: u32() },
});

export const closeXrcd = command('closeXrcd', {
  code: 57,
  inContext,
  request: { xrcd: u32() },
  reply: {},
});

export const createXrcSrq = command('createXrcSrq', {
  code: 58,
  inContext,
  request: { xrcd: u32(), pd: u32(), cq: u32(), maxWr: u32({ min: 1 }), maxSge: u32() },
  reply: { srq: u32(), maxWr: u32(), maxSge: u32(), srqNum: u32() },
});

/** With `qpNum` zero it makes a new one. */
export const openXrcTarget = command('openXrcTarget', {
  code: 59,
  inContext,
  request: { xrcd: u32(), qpNum: u32() },
  reply: { qp: u32(), qpNum: u32() },
});

export const queryXrcTarget = command('queryXrcTarget', {
  code: 60,
  inContext,
  request: { qp: u32() },
  reply: { attr: qpAttributes },
});

/** `attr` is whole, and `mask` says what is new in it. The library has checked the change from the state `from`. */
export const modifyXrcTarget = command('modifyXrcTarget', {
  code: 61,
  inContext,
  request: { qp: u32(), from: u32(), mask: u32(), attr: qpAttributes },
  reply: {},
});

export const closeXrcTarget = command('closeXrcTarget', {
  code: 62,
  inContext,
  request: { qp: u32() },
  reply: {},
});

export const xrcCommands = [
  openXrcd,
  closeXrcd,
  createXrcSrq,
  openXrcTarget,
  queryXrcTarget,
  modifyXrcTarget,
  closeXrcTarget,
];
