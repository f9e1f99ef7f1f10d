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

// With the session's lock, which keeps the count in step with the board when a new router brings a new one.
static void count_leased(struct vw_session *session, int64_t regions, int64_t bytes) {
    session->leased[REGIONS] += regions;
    session->leased[BYTES] += bytes;
}

void vw_return_allowance(struct vw_session *session, uint32_t regions, uint64_t bytes) {
    vw_spin_lock(&session->lock);
    __atomic_fetch_add(&session->port->board.spare[REGIONS], regions, __ATOMIC_RELAXED);
    __atomic_fetch_add(&session->port->board.spare[BYTES], (int64_t)bytes, __ATOMIC_RELAXED);
    count_leased(session, -(int64_t)regions, -(int64_t)bytes);
    vw_spin_unlock(&session->lock);
}

static bool draw_from_board(struct vw_session *session, uint32_t regions, uint64_t bytes) {
    int64_t *spare = session->port->board.spare;
    vw_spin_lock(&session->lock);
    const bool has_regions = draw(&spare[REGIONS], regions);
    const bool has_both = has_regions && draw(&spare[BYTES], (int64_t)bytes);
    if (has_both) {
        count_leased(session, regions, (int64_t)bytes);
    } else if (has_regions) {
        __atomic_fetch_add(&spare[REGIONS], regions, __ATOMIC_RELAXED);
    }
    vw_spin_unlock(&session->lock);
    return has_both;
}

int vw_draw_allowance(struct ibv_context *context, const char *verb, uint32_t regions, uint64_t bytes) {
    struct vw_session *session = vw_session_of(context);
    if (draw_from_board(session, regions, bytes)) {
        return 0;
    }
    const struct vw_lease_regions_request request = {.bytes = bytes, .regions = regions};
    struct vw_lease_regions_reply reply;
    const int error = VW_QUERY(context, verb, VW_CMD_LEASE_REGIONS, &request, &reply);
    if (error == 0) {
        vw_spin_lock(&session->lock);
        count_leased(session, regions, (int64_t)bytes);
        vw_spin_unlock(&session->lock);
    }
    return error;
}
