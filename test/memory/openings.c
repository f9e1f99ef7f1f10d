// usage: openings ROUNDS
// Each round patches glibc and restores it. Closing waits for the library's thread, so it hangs if that one is stuck.
#include "peer.h"
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    CHECK(argc == 2);
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        alarm(PATIENCE_SECONDS);
        OK(ibv_close_device(open_first_device()));
    }
    return 0;
}
