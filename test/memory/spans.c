// The tree of watched ranges, against a search of them all.
#include "memory/unmapping/spans.h"
#include "peer.h"

enum { SPANS = 200, ADDRESSES = 2000, ROUNDS = 20000 };

static struct vw_span spans[SPANS];
static bool is_present[SPANS];
static int visits[SPANS];

static struct vw_addresses random_addresses(void) {
    const uintptr_t start = random() % ADDRESSES;
    return (struct vw_addresses){start, start + 1 + random() % (random() % 16 ? 8 : 200)};
}

static void count_visit(struct vw_span *span, struct vw_addresses addresses) {
    (void)addresses;
    visits[span - spans]++;
}

int main(void) {
    struct vw_span *root = NULL;
    for (int round = 0; round < ROUNDS; round++) {
        const long chosen = random() % SPANS;
        vw_spans_remove(&root, &spans[chosen]);
        if ((is_present[chosen] = random() % 2)) {
            spans[chosen] = (struct vw_span){.addresses = random_addresses(), .priority = random()};
            vw_spans_insert(&root, &spans[chosen]);
        }
        const struct vw_addresses asked = random_addresses();
        memset(visits, 0, sizeof visits);
        vw_spans_visit(root, asked, count_visit);
        bool any = false;
        for (int i = 0; i < SPANS; i++) {
            CHECK_EQ(visits[i],
                     is_present[i] && spans[i].addresses.start < asked.end && asked.start < spans[i].addresses.end);
            any |= visits[i];
        }
        CHECK_EQ(vw_spans_visit(root, asked, NULL), any);
    }
    return 0;
}
