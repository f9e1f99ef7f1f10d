#include "verbs/keys.h"

#include <sys/syscall.h>
#include <unistd.h>

enum { REGIONS, BYTES };

uint32_t vw_new_key(struct vw_session *session) {
    for (;;) {
        while (session->random_words_left == 0 &&
               syscall(SYS_getrandom, session->random_words, sizeof session->random_words, 0) !=
                   sizeof session->random_words) {
        }
        session->random_words_left =
            (session->random_words_left != 0 ? session->random_words_left : VW_COUNT(session->random_words)) - 1;
        const uint32_t key = session->random_words[session->random_words_left];
        if (key >> 8 != 0 && key >> 8 != 0xffffff && vw_keys_at(&session->transport.keys, key) == NULL) {
            return key;
        }
    }
}

// The router takes back what is spare when another process needs it, so each word changes atomically.
static bool draw(int64_t *spare, int64_t amount) {
    int64_t seen = __atomic_load_n(spare, __ATOMIC_RELAXED);
    while (seen >= amount &&
           !__atomic_compare_exchange_n(spare, &seen, seen - amount, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
    return seen >= amount;
}

void vw_return_allowance(struct vw_session *session, uint32_t regions, uint64_t bytes) {
    __atomic_fetch_add(&session->port->board.spare[REGIONS], regions, __ATOMIC_RELAXED);
    __atomic_fetch_add(&session->port->board.spare[BYTES], (int64_t)bytes, __ATOMIC_RELAXED);
}

int vw_draw_allowance(struct ibv_context *context, const char *verb, uint32_t regions, uint64_t bytes) {
    int64_t *spare = vw_session_of(context)->port->board.spare;
    if (draw(&spare[REGIONS], regions)) {
        if (draw(&spare[BYTES], (int64_t)bytes)) {
            return 0;
        }
        vw_return_allowance(vw_session_of(context), regions, 0);
    }
    const struct vw_lease_regions_request request = {.bytes = bytes, .regions = regions};
    struct vw_lease_regions_reply reply;
    return VW_QUERY(context, verb, VW_CMD_LEASE_REGIONS, &request, &reply);
}
