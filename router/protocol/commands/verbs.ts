/**
 * Verbs commands: codes 16 to 55. Enumerations, flags and masks have the values of <infiniband/verbs.h>.
 * A handle is never zero, is unique in its connection whatever its kind, and works only in its own context.
 */
import { bool, bytes, struct, u8, u16, u32, u64, type ValueOf } from '../layout.js';
import { command } from './command.js';

const inContext = true;

const addressVector = struct('address_vector', {
  dgid: bytes(16),
  flowLabel: u32(),
  dlid: u16(),
  sgidIndex: u8(),
  hopLimit: u8(),
  trafficClass: u8(),
  sl: u8(),
  srcPathBits: u8(),
  staticRate: u8(),
  isGlobal: bool(),
  portNum: u8(),
});

const qpCapacity = struct('qp_capacity', {
  maxSendWr: u32(),
  maxRecvWr: u32(),
  maxSendSge: u32(),
  maxRecvSge: u32(),
  maxInlineData: u32(),
});

/** What the router or a device needs of `ibv_qp_attr`. The library keeps the rest, and checks the transition. */
export const qpAttributes = struct('qp_attributes', {
  qpState: u32({ max: 6 }),
  pathMtu: u32(),
  rqPsn: u32(),
  sqPsn: u32(),
  destQpNum: u32({ max: 0xffffff }),
  qpAccessFlags: u32(),
  ahAttr: addressVector,
  maxRdAtomic: u8(),
  maxDestRdAtomic: u8(),
  minRnrTimer: u8({ max: 31 }),
  timeout: u8({ max: 31 }),
  retryCnt: u8({ max: 7 }),
  rnrRetry: u8({ max: 7 }),
});

export type AddressVector = ValueOf<typeof addressVector>;
export type QpCapacity = ValueOf<typeof qpCapacity>;
export type QpAttributes = ValueOf<typeof qpAttributes>;

export const queryDevice = command('queryDevice', {
  code: 16,
  request: { device: u32() },
  reply: {
    maxMrSize: u64(),
    maxQp: u32(),
    maxQpWr: u32(),
    maxSge: u32(),
    maxInlineData: u32(),
    maxCq: u32(),
    maxCqe: u32(),
    maxMr: u32(),
    maxMw: u32(),
    maxPd: u32(),
    maxAh: u32(),
    maxSrq: u32(),
    maxSrqWr: u32(),
    maxSrqSge: u32(),
    maxQpRdAtom: u32(),
    maxMcastGrp: u32(),
    maxMcastQpAttach: u32(),
    deviceCapFlags: u32(),
    hasAtomics: u32(),
  },
});

export const queryPort = command('queryPort', {
  code: 17,
  request: { portNum: u32(), device: u32() },
  reply: {
    state: u32(),
    activeMtu: u32(),
    gidTblLen: u32(),
    maxMsgSz: u32(),
    activeWidth: u32(),
    activeSpeed: u32(),
    megabits: u32(),
  },
});

/** An unused index below `gidTblLen` gives a GID of zeros. Every GID is RoCE v2. */
export const queryGid = command('queryGid', {
  code: 18,
  request: { portNum: u32(), index: u32() },
  reply: { gid: bytes(16) },
});

export const allocPd = command('allocPd', {
  code: 19,
  inContext,
  request: {},
  reply: { pd: u32() },
});
export const deallocPd = command('deallocPd', {
  code: 20,
  inContext,
  request: { pd: u32() },
  reply: {},
});

/** For `staged` memory, when the allowance on the board does not cover a registration. It may refill that too. */
export const leaseRegions = command('leaseRegions', {
  code: 27,
  request: { bytes: u64(), regions: u32() },
  reply: {},
});

/** This and the next two: for `mapped` memory. */
export const regMr = command('regMr', {
  code: 21,
  inContext,
  request: {
    address: u64(),
    length: u64(),
    iova: u64(),
    pd: u32(),
    access: u32(),
    /** The library's choice, which a device overrules. */
    key: u32(),
    /** From `addExtents`, for a new range of `mapped` memory; else zero. */
    backing: u32(),
  },
  reply: { mr: u32(), lkey: u32(), rkey: u32() },
});

/** `flags` are IBV_REREG_MR_*. A refusal leaves the region as it was. */
export const reregMr = command('reregMr', {
  code: 22,
  inContext,
  request: {
    address: u64(),
    length: u64(),
    iova: u64(),
    mr: u32(),
    flags: u32({ min: 1, flags: 0b111 }),
    pd: u32(),
    access: u32(),
    /** From `addExtents`, for a new range of `mapped` memory; else zero. */
    backing: u32(),
  },
  reply: { lkey: u32(), rkey: u32() },
});

export const deregMr = command('deregMr', {
  code: 23,
  inContext,
  request: { mr: u32() },
  reply: {},
});

export const allocMw = command('allocMw', {
  code: 24,
  inContext,
  request: { pd: u32(), type: u32({ oneOf: [1, 2] }) },
  reply: { mw: u32() },
});

export const deallocMw = command('deallocMw', {
  code: 25,
  inContext,
  request: { mw: u32() },
  reply: {},
});

export const createCq = command('createCq', {
  code: 26,
  inContext,
  request: {},
  reply: { cq: u32() },
});

export const destroyCq = command('destroyCq', {
  code: 28,
  inContext,
  request: { cq: u32() },
  reply: {},
});

export const createSrq = command('createSrq', {
  code: 29,
  inContext,
  request: { pd: u32(), maxWr: u32({ min: 1 }), maxSge: u32() },
  reply: { srq: u32(), maxWr: u32(), maxSge: u32() },
});

export const destroySrq = command('destroySrq', {
  code: 32,
  inContext,
  request: { srq: u32() },
  reply: {},
});

/** `srq` is zero for a QP with a receive queue of its own. */
export const createQp = command('createQp', {
  code: 33,
  inContext,
  request: {
    pd: u32(),
    sendCq: u32(),
    recvCq: u32(),
    srq: u32(),
    qpType: u32(),
    cap: qpCapacity,
  },
  reply: { qp: u32(), qpNum: u32(), slot: u32(), cap: qpCapacity },
});

/** Only for a change that gives or takes a route, or that a real QP or the switch must follow. */
export const modifyQp = command('modifyQp', {
  code: 34,
  inContext,
  request: { qp: u32(), mask: u32(), epoch: u8(), attr: qpAttributes },
  reply: {},
});

/** A device need not say that a responder has failed, so `ibv_query_qp` has it asked. */
export const checkQp = command('checkQp', {
  code: 35,
  inContext,
  request: { qp: u32() },
  reply: {},
});

export const destroyQp = command('destroyQp', {
  code: 36,
  inContext,
  request: { qp: u32() },
  reply: {},
});

export const createAh = command('createAh', {
  code: 37,
  inContext,
  request: { pd: u32(), attr: addressVector },
  reply: { ah: u32() },
});

export const destroyAh = command('destroyAh', {
  code: 38,
  inContext,
  request: { ah: u32() },
  reply: {},
});

export const attachMulticast = command('attachMulticast', {
  code: 39,
  inContext,
  request: { qp: u32(), gid: bytes(16) },
  reply: {},
});

export const detachMulticast = command('detachMulticast', {
  code: 40,
  inContext,
  request: { qp: u32(), gid: bytes(16) },
  reply: {},
});

export const verbsCommands = [
  queryDevice,
  queryPort,
  queryGid,
  allocPd,
  deallocPd,
  leaseRegions,
  regMr,
  reregMr,
  deregMr,
  allocMw,
  deallocMw,
  createCq,
  destroyCq,
  createSrq,
  destroySrq,
  createQp,
  modifyQp,
  checkQp,
  destroyQp,
  createAh,
  destroyAh,
  attachMulticast,
  detachMulticast,
];
