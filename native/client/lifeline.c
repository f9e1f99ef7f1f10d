#include "client/lifeline.h"

#include <string.h>
#include <unistd.h>

#include "client/greeting.h"
#include "client/wire.h"

enum { NOTICE_S = 10 };

static int lifeline = -1;
static struct vw_open_lifeline_reply held_terms;

void vw_lifeline_hold(int fd, const struct vw_open_lifeline_reply *terms) {
    held_terms = *terms;
    lifeline = fd;
}

void vw_lifeline_close(void) {
    const int fd = __atomic_exchange_n(&lifeline, -1, __ATOMIC_RELAXED);
    if (fd >= 0) {
        close(fd);
    }
}

bool vw_lifeline_is_held(void) {
    return lifeline >= 0;
}

const uint8_t *vw_lifeline_token(void) {
    return held_terms.token;
}

bool vw_lifeline_await(uint32_t *waited_s) {
    if (*waited_s >= held_terms.patience_seconds) {
        vw_expect_no_router();
        return false;
    }
    if (vw_becomes_readable(lifeline, 1000)) {
        uint8_t words[64];
        const ssize_t count = read(lifeline, words, sizeof words);
        return count > 0 && memchr(words, VW_LIFELINE_DISMISSED, (size_t)count) == NULL;
    }
    if (++*waited_s == NOTICE_S) {
        vw_explain("the router at %s has gone; waiting up to %u s for the next", vw_router_path(),
                   held_terms.patience_seconds);
    }
    return true;
}

void vw_lifeline_cut(void) {
    const uint8_t word = VW_LIFELINE_DISMISSED;
    const ssize_t ignored = write(lifeline, &word, sizeof word);
    (void)ignored;
}
