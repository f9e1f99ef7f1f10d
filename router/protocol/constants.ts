/** The values of <infiniband/verbs.h> that commands carry. */

export const QpType = { RC: 2, UC: 3, UD: 4, XRC_SEND: 9 } as const;
export type QpTypeName = keyof typeof QpType;

export const QpState = { RESET: 0, INIT: 1, RTR: 2, RTS: 3, SQD: 4, SQE: 5, ERR: 6 } as const;
export type QpStateName = keyof typeof QpState;

export const QpMask = {
  ACCESS_FLAGS: 1 << 3,
  AV: 1 << 7,
  PATH_MTU: 1 << 8,
  TIMEOUT: 1 << 9,
  RETRY_CNT: 1 << 10,
  RNR_RETRY: 1 << 11,
  RQ_PSN: 1 << 12,
  MAX_QP_RD_ATOMIC: 1 << 13,
  MIN_RNR_TIMER: 1 << 15,
  SQ_PSN: 1 << 16,
  MAX_DEST_RD_ATOMIC: 1 << 17,
  DEST_QPN: 1 << 20,
} as const;

export const Access = {
  LOCAL_WRITE: 1 << 0,
  REMOTE_WRITE: 1 << 1,
  REMOTE_READ: 1 << 2,
  REMOTE_ATOMIC: 1 << 3,
  MW_BIND: 1 << 4,
  ZERO_BASED: 1 << 5,
  ON_DEMAND: 1 << 6,
  HUGETLB: 1 << 7,
} as const;
/** Hints such as IBV_ACCESS_RELAXED_ORDERING, which a device may ignore. */
export const OPTIONAL_ACCESS = 0x3ff00000;

export const Rereg = { TRANSLATION: 1 << 0, PD: 1 << 1, ACCESS: 1 << 2 } as const;
export const PortState = { DOWN: 1, ACTIVE: 4 } as const;
export const PortEvent = { ACTIVE: 9, ERR: 10 } as const;
export const GID_CHANGE_EVENT = 18;
/** `SILENT_FAILURE` is VW_SILENT_FAILURE of native/abi/packet.h. */
export const QpEvent = { FATAL: 1, SILENT_FAILURE: 0xff } as const;
export const Mtu = { 256: 1, 512: 2, 1024: 3, 2048: 4, 4096: 5 } as const;

export const DeviceCap = {
  CURR_QP_STATE_MOD: 1 << 7,
  PORT_ACTIVE_EVENT: 1 << 10,
  SYS_IMAGE_GUID: 1 << 11,
  RC_RNR_NAK_GEN: 1 << 12,
  SRQ_RESIZE: 1 << 13,
  MEM_WINDOW: 1 << 17,
  XRC: 1 << 20,
  MEM_MGT_EXTENSIONS: 1 << 21,
  MEM_WINDOW_TYPE_2B: 1 << 24,
} as const;

/** The name of `value` in one of the tables above. */
export function nameOf<Name extends string>(table: Readonly<Record<Name, number>>, value: number): Name | undefined {
  return (Object.keys(table) as Name[]).find((name) => table[name] === value);
}
