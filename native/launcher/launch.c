// verbway-launch IGNORED OPEN_FILES ATTACHMENT LIBRARIES RUN_DIR [VARIABLE]... -- [VARIABLE]... -- COMMAND...
//
// The last step of `verbway run`: becomes COMMAND, in a mount namespace that has the attachment's device and no
// RUN_DIR, and with the first VARIABLEs. If ATTACHMENT is empty or the mounts fail, it has the second ones instead.
// IGNORED (a hexadecimal set of signals) and OPEN_FILES (a soft limit, or empty) undo what Node has changed.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "mounts.h"
#include "namespace.h"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };
enum { IGNORED = 1, OPEN_FILES, ATTACHMENT, LIBRARIES, RUN_DIR, VARIABLES };

static void restore_signals(unsigned long long ignored) {
    for (int number = 1; number < NSIG; number++)
        (void)signal(number, ignored >> (number - 1) & 1 ? SIG_IGN : SIG_DFL);
}

static void restore_open_files(const char *soft) {
    struct rlimit limit;
    if (*soft && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = strtoull(soft, NULL, 10);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

// Ends the list at its "--", and returns what follows.
static char **cut(char **list) {
    while (*list && strcmp(*list, "--") != 0)
        list++;
    if (!*list)
        return list;
    *list = NULL;
    return list + 1;
}

int main(int count, char **arguments) {
    char **with_mounts = arguments + (count > VARIABLES ? VARIABLES : count);
    char **without_mounts = cut(with_mounts);
    char **command = cut(without_mounts);
    if (count <= VARIABLES || !*command) {
        (void)fputs("verbway-launch is started by `verbway run`\n", stderr);
        return EXIT_SETUP_FAILED;
    }
    restore_signals(strtoull(arguments[IGNORED], NULL, 16));

    char **variables = without_mounts;
    if (*arguments[ATTACHMENT]) {
        const char *failure = enter_device_namespace(
            &(struct device_places){arguments[ATTACHMENT], arguments[LIBRARIES], arguments[RUN_DIR]});
        if (failure) {
            (void)fprintf(stderr,
                          "verbway: running without mounts (%s): %s is not hidden, and the device's sysfs tree and "
                          "node show only through libc calls. Pass --no-mounts to accept this silently.\n",
                          failure, arguments[RUN_DIR]);
        } else {
            variables = with_mounts;
        }
    }
    // A name alone unsets its variable.
    for (; *variables; variables++)
        putenv(*variables);
    restore_open_files(arguments[OPEN_FILES]);

    execvp(command[0], command);
    int error = errno;
    (void)fprintf(stderr, "verbway: cannot run %s: %s\n", command[0], strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
