/** The QP state machine, with the attributes that each transition requires and allows (IBTA vol. 1, Modify Queue Pair). */
import { Refusal } from '../clients/refusal.js';
import { QpMask, type QpStateName, type QpTypeName } from './constants.js';

type ByType = Readonly<Record<QpTypeName, number>>;
interface Transition {
  required?: ByType;
  optional?: ByType;
}

const M = QpMask;
const PORT = M.PKEY_INDEX | M.PORT;
const MIGRATION = M.ALT_PATH | M.PATH_MIG_STATE;
const PATH = M.AV | M.PATH_MTU | M.DEST_QPN | M.RQ_PSN;
const RETRIES = M.TIMEOUT | M.RETRY_CNT | M.RNR_RETRY | M.MAX_QP_RD_ATOMIC;

const initAttributes: ByType = { UD: PORT | M.QKEY, UC: PORT | M.ACCESS_FLAGS, RC: PORT | M.ACCESS_FLAGS };
const runningAttributes: ByType = {
  UD: M.CUR_STATE | M.QKEY,
  UC: M.CUR_STATE | M.ACCESS_FLAGS | MIGRATION,
  RC: M.CUR_STATE | M.ACCESS_FLAGS | MIGRATION | M.MIN_RNR_TIMER,
};
const notify = M.EN_SQD_ASYNC_NOTIFY;

const transitions: Partial<Record<`${QpStateName}>${QpStateName}`, Transition>> = {
  'RESET>INIT': { required: initAttributes },
  'INIT>INIT': { optional: initAttributes },
  'INIT>RTR': {
    required: { UD: 0, UC: PATH, RC: PATH | M.MAX_DEST_RD_ATOMIC | M.MIN_RNR_TIMER },
    optional: {
      UD: M.PKEY_INDEX | M.QKEY,
      UC: M.ALT_PATH | M.ACCESS_FLAGS | M.PKEY_INDEX,
      RC: M.ALT_PATH | M.ACCESS_FLAGS | M.PKEY_INDEX,
    },
  },
  'RTR>RTS': { required: { UD: M.SQ_PSN, UC: M.SQ_PSN, RC: M.SQ_PSN | RETRIES }, optional: runningAttributes },
  'RTS>RTS': { optional: runningAttributes },
  'RTS>SQD': { optional: { UD: notify, UC: notify, RC: notify } },
  'SQD>RTS': { optional: runningAttributes },
  'SQD>SQD': {
    optional: {
      UD: M.PKEY_INDEX | M.QKEY,
      UC: M.AV | M.ACCESS_FLAGS | M.PKEY_INDEX | MIGRATION,
      RC: PORT | M.AV | RETRIES | M.MAX_DEST_RD_ATOMIC | M.ACCESS_FLAGS | M.MIN_RNR_TIMER | MIGRATION,
    },
  },
  'SQE>RTS': { optional: { UD: M.CUR_STATE | M.QKEY, UC: M.CUR_STATE | M.ACCESS_FLAGS, RC: 0 } },
};

function maskNames(mask: number): string {
  const names: string[] = [];
  let rest = mask;
  for (const [name, bit] of Object.entries(QpMask)) {
    if (mask & bit) names.push(`IBV_QP_${name}`);
    rest &= ~bit;
  }
  if (rest !== 0) names.push(`0x${(rest >>> 0).toString(16)}`);
  return names.join(', ');
}

function findTransition(from: QpStateName, to: QpStateName): Transition | undefined {
  if (to === 'RESET' || (to === 'ERR' && from !== 'RESET')) return {};
  return transitions[`${from}>${to}`];
}

/** Throws the refusal that explains why `ibv_modify_qp` may not make this change. */
export function checkTransition(type: QpTypeName, from: QpStateName, to: QpStateName, mask: number): void {
  const transition = findTransition(from, to);
  if (!transition) {
    const cure = from === 'ERR' ? 'move it to RESET first' : 'the order is RESET, INIT, RTR, RTS';
    throw new Refusal('EINVAL', 'bad_transition', `a QP cannot go from ${from} to ${to}; ${cure}`);
  }
  const required = transition.required?.[type] ?? 0;
  const allowed = M.STATE | required | (transition.optional?.[type] ?? 0);
  const step = `${from} to ${to} on a ${type} QP`.replace('a RC', 'an RC');
  if (required & ~mask) {
    throw new Refusal('EINVAL', 'bad_mask', `${step} needs ${maskNames(required & ~mask)}; add that to attr_mask`);
  }
  if (mask & M.RATE_LIMIT) {
    throw new Refusal('EOPNOTSUPP', 'unsupported', "a QP has no rate limit; set the tenant's qos.rateLimit", {
      quiet: true,
    });
  }
  if (mask & ~allowed) {
    const extra = maskNames(mask & ~allowed);
    throw new Refusal('EINVAL', 'bad_mask', `${step} does not take ${extra}; leave that out of attr_mask`);
  }
  if (mask & MIGRATION) {
    throw new Refusal('EOPNOTSUPP', 'unsupported', 'the device has one path; leave out the alternate one');
  }
}
