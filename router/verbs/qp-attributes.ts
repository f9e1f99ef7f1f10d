/** The attributes of `ibv_modify_qp`: which mask bit sets which, and what values each may have. */
import type { QpAttributes } from '../clients/commands/verbs.js';
import { snakeCase } from '../clients/layout.js';
import { Refusal } from '../clients/refusal.js';
import type { QpChange } from '../engine/addon.js';
import { Access, Mtu, QpMask } from './constants.js';
import { type DeviceLimits, PORT_NUMBER } from './limits.js';

type Numeric<T> = { [Name in keyof T]-?: NonNullable<T[Name]> extends number ? Name : never }[keyof T];

interface Attribute {
  name: Numeric<QpAttributes>;
  bit: number;
  /** The engine's name for it, if the engine needs it. */
  change?: Numeric<QpChange>;
  least?: number;
  most?: number | ((limits: DeviceLimits) => number);
  /** As on hardware, other bits are dropped. */
  keep?: number;
}

const BITS_24 = 0xffffff;
const REMOTE_ACCESS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;
const readDepth = (limits: DeviceLimits): number => limits.maxReadAtomic;

const ATTRIBUTES: readonly Attribute[] = [
  { name: 'qpAccessFlags', bit: QpMask.ACCESS_FLAGS, change: 'access', keep: REMOTE_ACCESS },
  { name: 'pkeyIndex', bit: QpMask.PKEY_INDEX, most: 0 },
  { name: 'portNum', bit: QpMask.PORT, least: PORT_NUMBER, most: PORT_NUMBER },
  { name: 'qkey', bit: QpMask.QKEY, change: 'qkey' },
  { name: 'pathMtu', bit: QpMask.PATH_MTU, change: 'pathMtu', least: Mtu[256], most: Mtu[4096] },
  { name: 'timeout', bit: QpMask.TIMEOUT, change: 'timeout', most: 31 },
  { name: 'retryCnt', bit: QpMask.RETRY_CNT, change: 'retryCount', most: 7 },
  { name: 'rnrRetry', bit: QpMask.RNR_RETRY, change: 'rnrRetry', most: 7 },
  { name: 'rqPsn', bit: QpMask.RQ_PSN, change: 'receivePsn', keep: BITS_24 },
  { name: 'sqPsn', bit: QpMask.SQ_PSN, change: 'sendPsn', keep: BITS_24 },
  { name: 'maxRdAtomic', bit: QpMask.MAX_QP_RD_ATOMIC, change: 'maxReadAtomic', most: readDepth },
  { name: 'maxDestRdAtomic', bit: QpMask.MAX_DEST_RD_ATOMIC, change: 'maxDestReadAtomic', most: readDepth },
  { name: 'minRnrTimer', bit: QpMask.MIN_RNR_TIMER, change: 'minRnrTimer', most: 31 },
  { name: 'destQpNum', bit: QpMask.DEST_QPN, change: 'destinationQpn', most: BITS_24 },
];

/** Checks the masked attributes, and gives them as `ibv_query_qp` will report them and as the engine takes them. */
export function selectAttributes(
  given: QpAttributes,
  mask: number,
  limits: DeviceLimits,
): { values: Partial<QpAttributes>; change: QpChange } {
  const values: Partial<QpAttributes> = mask & QpMask.AV ? { ahAttr: given.ahAttr } : {};
  const change: QpChange = {};
  for (const { name, bit, keep, least = 0, ...attribute } of ATTRIBUTES) {
    if (!(mask & bit)) continue;
    const value = keep === undefined ? given[name] : given[name] & keep;
    const most = (typeof attribute.most === 'function' ? attribute.most(limits) : attribute.most) ?? value;
    if (value < least || value > most) {
      const range = least === most ? `${least}` : `${least} to ${most}`;
      throw new Refusal('EINVAL', 'bad_attribute', `${snakeCase(name)} is ${value}; use ${range}`);
    }
    values[name] = value;
    if (attribute.change) change[attribute.change] = value;
  }
  return { values, change };
}
