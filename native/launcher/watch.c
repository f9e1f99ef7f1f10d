// verbway-watch RUN_DIR ATTACHMENT PID NODE HOLD_SOCKET ROUTER_SCRIPT NETWORK DIGEST ADDRESS_SCRIPT
//
// Stays behind, small and asleep, for as long as PID lives and the directory ATTACHMENT exists. It decides nothing: it
// has NODE run a script, with RUN_DIR and the attachment's id. An empty argument turns its part off.
//   HOLD_SOCKET     It holds the attachment there, also for the processes that PID leaves behind.
//   ROUTER_SCRIPT   Runs when no router answers.
//   ADDRESS_SCRIPT  Runs in the namespace NETWORK when its addresses no longer have DIGEST, until it succeeds.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "hold.h"
#include "mounts.h"
#include "network.h"
#include "users.h"

enum { RUN_DIR = 1, ATTACHMENT, PID, NODE, HOLD_SOCKET, ROUTER_SCRIPT, NETWORK, DIGEST, ADDRESS_SCRIPT, ARGUMENTS };
enum { RETRY_MS = 100, LOOK_MS = 500, LONGEST_PAUSE_MS = 5000, QUIET_MS = 2 * LONGEST_PAUSE_MS };

// A script costs a Node process, so one that is needed again and again waits longer each time.
struct script {
    char *path;
    pid_t running;
    int64_t ended_at;
    int64_t pause;
};

static char **arguments;
static char *attachment_id;

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Returns whether it was started.
static bool start_if_due(struct script *script) {
    int64_t rested = now_ms() - script->ended_at;
    if (!*script->path || script->running || rested < script->pause)
        return false;
    script->pause = rested > QUIET_MS ? RETRY_MS / 2 : script->pause * 2;
    if (script->pause > LONGEST_PAUSE_MS)
        script->pause = LONGEST_PAUSE_MS;
    script->ended_at = now_ms();
    char *command[] = {arguments[NODE], script->path, arguments[RUN_DIR], attachment_id, NULL};
    return posix_spawn(&script->running, command[0], NULL, NULL, command, environ) == 0;
}

// Returns whether it has just failed.
static bool reap(struct script *script) {
    int status = 0;
    if (!script->running || waitpid(script->running, &status, WNOHANG) == 0)
        return false;
    script->running = 0;
    script->ended_at = now_ms();
    return status != 0;
}

struct addresses {
    int changes;
    struct script script;
    uint64_t reported;
    bool stale;
};

static void follow_addresses(struct addresses *addresses) {
    char message[64];
    bool changed = false;
    while (recv(addresses->changes, message, sizeof message, 0) >= 0 || errno == ENOBUFS)
        changed = true;
    addresses->stale |= reap(&addresses->script);
    // The script reads for itself, and may see a change that is undone before we look.
    if (changed && (addresses->script.running || list_addresses(NULL) != addresses->reported))
        addresses->stale = true;
    if (!addresses->stale)
        return;
    uint64_t digest = list_addresses(NULL);
    if (start_if_due(&addresses->script)) {
        addresses->reported = digest;
        addresses->stale = false;
    }
}

static bool is_needed(struct user *user) {
    if (access(arguments[ATTACHMENT], F_OK) != 0 && errno == ENOENT)
        return false;
    if (!*arguments[PID] || !has_ended(user))
        return true;
    return *arguments[HOLD_SOCKET] && find_next_user(user, arguments[ATTACHMENT]);
}

static void watch(struct user user, struct addresses addresses) {
    struct script router = {.path = arguments[ROUTER_SCRIPT], .ended_at = -QUIET_MS};
    int hold = HOLD_NO_ROUTER;
    for (;;) {
        reap(&router);
        bool seeking = *arguments[HOLD_SOCKET] && hold < 0;
        // Before `is_needed`: the router frees an attachment at once only if it has been held.
        if (seeking)
            hold = hold_attachment(arguments[HOLD_SOCKET], attachment_id);
        if (hold == HOLD_NO_ATTACHMENT || !is_needed(&user))
            return;
        if (seeking && hold < 0)
            start_if_due(&router);
        if (addresses.changes >= 0)
            follow_addresses(&addresses);

        struct pollfd events[] = {{hold, POLLIN, 0}, {user.descriptor, POLLIN, 0}, {addresses.changes, POLLIN, 0}};
        bool busy = (seeking && hold < 0) || router.running || addresses.stale || addresses.script.running;
        int idle_ms = user.descriptor < 0 ? LOOK_MS : -1;
        if (poll(events, 3, busy ? RETRY_MS : idle_ms) > 0 && events[0].revents) {
            close(hold);
            hold = HOLD_NO_ROUTER;
        }
    }
}

// No signal for the job may reach us, and nobody who reads its output may wait for us.
static void leave_caller(void) {
    if (require(fork(), "start", "verbway-watch") > 0)
        _exit(0);
    setsid();
    require(chdir("/"), "enter", "/");
    int null = require(open("/dev/null", O_RDWR | O_CLOEXEC), "open", "/dev/null");
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        dup2(null, stream);
}

int main(int count, char **given) {
    if (count != ARGUMENTS || !strchr(given[ATTACHMENT], '/')) {
        (void)fputs("verbway-watch is started by `verbway run` and `verbway cdi`\n", stderr);
        return EXIT_SETUP_FAILED;
    }
    arguments = given;
    attachment_id = strrchr(given[ATTACHMENT], '/') + 1;
    struct addresses addresses = {.changes = -1, .script = {.path = given[ADDRESS_SCRIPT], .ended_at = -QUIET_MS}};
    if (*given[NETWORK]) {
        enter_network(given[NETWORK]);
        addresses.changes = subscribe_to_addresses();
        addresses.reported = strtoull(given[DIGEST], NULL, 16);
        addresses.stale = addresses.changes >= 0 && list_addresses(NULL) != addresses.reported;
    }
    struct user user = *given[PID] ? user_of((pid_t)strtol(given[PID], NULL, 10)) : (struct user){.descriptor = -1};
    leave_caller();
    watch(user, addresses);
    return 0;
}
