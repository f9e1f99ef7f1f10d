/** A port's counters in sysfs, under the names that Linux and mlx5 use. */
import type { TrafficTotals } from '../../src/common/report-schemas.js';

const WORD_BYTES = 4;
const MTU_BYTES = 4096;

function errorsOf({ errors }: TrafficTotals, ...statuses: string[]): number {
  return statuses.reduce((sum, status) => sum + (errors[status] ?? 0), 0);
}

/** By path below the port's directory. Nothing is cut into packets of the MTU here, so those are the fewest there could be. */
export const LIVE_COUNTERS: Readonly<Record<string, (totals: TrafficTotals) => number>> = {
  'counters/port_xmit_data': ({ bytesPosted }) => Math.floor(bytesPosted / WORD_BYTES),
  'counters/port_rcv_data': ({ bytesReceived }) => Math.floor(bytesReceived / WORD_BYTES),
  'counters/port_xmit_packets': (totals) =>
    Math.max(totals.operationsPosted, Math.ceil(totals.bytesPosted / MTU_BYTES)),
  'counters/port_rcv_packets': ({ bytesReceived }) => Math.ceil(bytesReceived / MTU_BYTES),
  'counters/port_xmit_wait': ({ throttledSeconds }) => Math.floor(throttledSeconds * 1e6),
  'hw_counters/out_of_buffer': ({ datagramsDropped }) => datagramsDropped,
  'hw_counters/roce_adp_retrans': ({ retransmissions }) => retransmissions,
  'hw_counters/req_transport_retries_exceeded': (totals) => errorsOf(totals, 'retry_exc_err'),
  'hw_counters/req_rnr_retries_exceeded': (totals) => errorsOf(totals, 'rnr_retry_exc_err'),
  'hw_counters/req_remote_access_errors': (totals) => errorsOf(totals, 'rem_access_err'),
  'hw_counters/req_remote_invalid_request': (totals) => errorsOf(totals, 'rem_inv_req_err'),
};

/** Faults of a cable or a switch, which this port does not have. Health checks read them. */
export const ZERO_COUNTERS: readonly string[] = [
  ...['symbol_error', 'link_error_recovery', 'link_downed', 'local_link_integrity_errors', 'VL15_dropped'],
  ...['port_rcv_errors', 'port_rcv_remote_physical_errors', 'port_rcv_switch_relay_errors', 'port_xmit_discards'],
  ...['port_xmit_constraint_errors', 'port_rcv_constraint_errors', 'excessive_buffer_overrun_errors'],
].map((name) => `counters/${name}`);
