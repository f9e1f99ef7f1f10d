/** The engine's counters, as native/addon/watching.cpp lays them out. Endpoints and tenants with only zeros are left out. */

export interface Counters {
  /** The endpoints' keys, and for each a row of `figures`. */
  keys: BigUint64Array;
  figures: Float64Array;
  /** Pairs of a tenant's number and the seconds for which it was throttled. */
  throttling: Float64Array;
}

export interface ThreadCounters extends Counters {
  /** Time spent on work, and CPU time including spinning. */
  busySeconds: number;
  cpuSeconds: number;
}

/** `enum ibv_wc_status`, in order. */
export const STATUS_NAMES = `success loc_len_err loc_qp_op_err loc_eec_op_err loc_prot_err wr_flush_err mw_bind_err
  bad_resp_err loc_access_err rem_inv_req_err rem_access_err rem_op_err retry_exc_err rnr_retry_exc_err
  loc_rdd_viol_err rem_inv_rd_req_err rem_abort_err inv_eecn_err inv_eec_state_err fatal_err resp_timeout_err
  general_err`.split(/\s+/);

/** The first columns of a row. The error completions of each status follow. */
export const Column = {
  tenant: 0,
  throttledSeconds: 1,
  bytesPosted: 2,
  operationsPosted: 3,
  bytesReceived: 4,
  datagramsDropped: 5,
  retransmissions: 6,
  errors: 7,
} as const;

export function rowOf({ figures }: Counters, index: number): Float64Array {
  const length = Column.errors + STATUS_NAMES.length;
  return figures.subarray(index * length, (index + 1) * length);
}
