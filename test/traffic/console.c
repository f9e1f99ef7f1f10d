#include "console.h"
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

void trade_cards(void *cards, size_t length) {
    printf("card ");
    print_hex(cards, length);
    char text[2 * length + 1];
    for (ssize_t got = 0, more; (size_t)got < sizeof text; got += more)
        CHECK((more = read(0, text + got, sizeof text - got)) > 0);
    parse_hex(text, cards, length);
}

bool is_told_to_stop(void) {
    return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0) != 0;
}

struct ibv_wc completed(const struct peer *peer) {
    struct ibv_wc completion = next_completion(peer->cq);
    if (completion.status == IBV_WC_SUCCESS)
        return completion;
    printf("failed: %s\n", ibv_wc_status_str(completion.status));
    _exit(3);
}

void report(uint64_t rounds, uint64_t bytes) {
    static double last;
    if (seconds_now() - last < 0.02)
        return;
    last = seconds_now();
    printf("rounds %lu bytes %lu\n", rounds, bytes);
}

void conclude(uint64_t rounds, bool is_requester) {
    printf("total %lu\n", rounds);
    // The responder stays until told, so that its last acknowledgement gets out.
    if (!is_requester)
        CHECK(read(0, &(char){0}, 1) >= 0);
}
