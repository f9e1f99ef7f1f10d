export type Configuration = 'staged' | 'mapped' | 'two hosts' | 'nic';

const SAME_AS_ONE_HOST = 'Slow, and nothing in it depends on where the peer is.';

/** The cases that a configuration does not run, each with the reason. */
export const EXCEPTIONS: Record<Configuration, Record<string, string>> = {
  staged: {},
  mapped: {
    a_shared_mapping_registers: 'Replacing shared pages would end their sharing, so such a range is refused.',
    a_range_unmapped_since_registration_gives_an_error_and_no_crash:
      'As on hardware, the region keeps its pages, so the transfers succeed.',
  },
  'two hosts': {
    a_region_of_5_gib_is_reached_at_both_ends_and_across_4_gib: SAME_AS_ONE_HOST,
    a_hundred_thousand_small_regions_exist_at_once: SAME_AS_ONE_HOST,
  },
  nic: {},
};
