export type Configuration = 'staged' | 'mapped' | 'nic';

const TOO_LARGE = 'Too large for the emulated guest.';
const OTHER_STATUS = 'Soft-RoCE fails both sides too, but with IBV_WC_LOC_QP_OP_ERR at the receiver.';
const STAGING_ONLY = 'It looks for deadlock in the staging rings, which a NIC does not use, with much traffic.';
const NO_RESIZING = 'The NIC path resizes no SRQ, and does not advertise it.';
const NO_UD_ON_SRQ = 'It puts a UD QP on an SRQ, which the NIC path refuses.';
const NO_WINDOWS = 'The NIC path has no memory windows, and does not advertise them.';
const ACKS_ARE_THE_DEVICES = Object.fromEntries(
  ['enters_the_error_state', 'resets_its_qp', 'destroys_its_qp', 'exits'].map((parting) => [
    `a_send_succeeds_if_its_receiver_at_once_${parting}`,
    "The device acknowledges, with no help from the library's thread.",
  ]),
);
const NO_XRC = Object.fromEntries(
  [
    'xrc_carries_every_operation',
    'an_xrc_target_serves_the_srqs_of_two_processes_in_order',
    'an_xrc_target_outlives_its_creator_while_another_process_holds_it',
    'an_xrc_srq_that_has_gone_fails_only_what_is_sent_to_it',
    'an_xrc_target_reaches_no_srq_of_another_domain',
    'a_refused_xrc_request_fails_the_target_which_works_again_after_a_reset',
    'xrc_domains_open_and_close_as_the_kernels_do',
  ].map((name) => [name, 'The NIC path has no XRC, and does not advertise it.']),
);
const MAPPED = {
  a_shared_mapping_registers: 'Replacing shared pages would end their sharing, so such a range is refused.',
  a_range_unmapped_since_registration_gives_an_error_and_no_crash:
    'As on hardware, the region keeps its pages, so the transfers succeed.',
};

/** Slow, and smaller cases take the same ways, so only some set-ups run them. */
export const LARGE_CASES = [
  'a_region_of_5_gib_is_reached_at_both_ends_and_across_4_gib',
  'a_message_of_1_gib_arrives_whole',
  'a_hundred_thousand_small_regions_exist_at_once',
];

/** The cases that a configuration does not run, each with the reason. */
export const EXCEPTIONS: Record<Configuration, Record<string, string>> = {
  staged: {},
  mapped: MAPPED,
  nic: {
    ...MAPPED,
    ...ACKS_ARE_THE_DEVICES,
    ...NO_XRC,
    ...Object.fromEntries(LARGE_CASES.map((name) => [name, TOO_LARGE])),
    keys_follow_no_pattern: "The keys are the device's.",
    a_type_1_window_opens_its_range_only: NO_WINDOWS,
    a_freed_window_is_closed: NO_WINDOWS,
    a_type_2_window_closes_on_local_invalidate: NO_WINDOWS,
    a_type_2_window_closes_on_send_with_invalidate: NO_WINDOWS,
    a_type_2_window_serves_its_own_qp_only: NO_WINDOWS,
    a_type_2_window_outlasts_a_local_invalidate_on_another_qp: NO_WINDOWS,
    a_type_2_window_outlasts_a_send_with_invalidate_to_another_qp: NO_WINDOWS,
    a_refused_write_with_immediate_fails_the_receive_that_it_would_have_used: "The receive's status is the device's.",
    a_send_completes_before_the_receive_of_its_answer: "The order between a QP's two queues is the device's.",
    uc_sends_to_a_stopped_process_do_not_hold_up_their_sender: STAGING_ONLY,
    a_write_that_ends_past_the_region_lands_nothing_and_tells_the_target: 'Soft-RoCE raises no event at a responder.',
    a_send_longer_than_the_receive_fails_on_both_sides: OTHER_STATUS,
    a_receive_with_a_wrong_lkey_fails_on_both_sides: OTHER_STATUS,
    atomics_are_atomic_against_the_target_cpu: "A device's atomics are atomic only among themselves (IBV_ATOMIC_HCA).",
    the_last_byte_lands_last_with_no_call_by_the_target: "The order of bytes within a packet is the device's.",
    a_cq_armed_for_solicited_ignores_the_rest: 'A real completion does not say whether it was solicited.',
    a_stopped_target_breaks_no_connection_and_holds_up_no_other_qp: STAGING_ONLY,
    a_stopped_reader_holds_up_no_other_qp_of_its_target: STAGING_ONLY,
    qps_that_wait_for_receives_hold_up_no_other: STAGING_ONLY,
    both_ends_read_and_write_at_once_without_polling: STAGING_ONLY,
    random_sequences_match_the_reference_when_sends_race_their_receives:
      'Soft-RoCE hangs on this after an RNR retry, also when the case runs directly on it.',
    a_datagram_longer_than_a_shared_receive_is_dropped_and_leaves_it_for_the_next: NO_UD_ON_SRQ,
    destroying_an_unknown_handle_gives_enoent: NO_UD_ON_SRQ,
    an_srq_grows: NO_RESIZING,
    an_srq_keeps_its_limit_within_its_size: NO_RESIZING,
  },
};
