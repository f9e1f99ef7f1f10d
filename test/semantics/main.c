// usage: semantics list | requester [direct] | responder [direct]
// Reads lines of "CASE SOCKET [FOREIGN_CARD]", runs each case in a child, and prints "ended SOCKET STATUS".
// With `direct`, each new connection prints "awaits QP_NUMBER", and the case goes on when an empty line comes in.
#include "harness.h"
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { MOST_CASES = 256, CASE_SECONDS = 150 };

static struct {
    const char *name;
    void (*body)(void);
} cases[MOST_CASES];
static size_t case_count;
static int other_end;
bool requester;
bool awaits_channels;
struct card foreign_card;

void register_case(const char *name, void (*body)(void)) {
    CHECK(case_count < MOST_CASES);
    cases[case_count].name = name;
    cases[case_count++].body = body;
}

void trade(void *bytes, size_t length) {
    if (TEMP_FAILURE_RETRY(send(other_end, bytes, length, MSG_NOSIGNAL)) != (ssize_t)length ||
        TEMP_FAILURE_RETRY(recv(other_end, bytes, length, 0)) != (ssize_t)length)
        FAIL("the other end gave up");
}

static void find_other_end(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    CHECK(snprintf(address.sun_path, sizeof address.sun_path, "%s", path) < (int)sizeof address.sun_path);
    other_end = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (requester) {
        while (connect(other_end, (struct sockaddr *)&address, sizeof address) != 0)
            usleep(500);
        return;
    }
    int listener = other_end;
    OK(bind(listener, (struct sockaddr *)&address, sizeof address));
    OK(listen(listener, 1));
    CHECK((other_end = accept(listener, NULL, NULL)) >= 0);
    close(listener);
}

static _Noreturn void run_case(const char *name, const char *path) {
    alarm(CASE_SECONDS);
    find_other_end(path);
    for (size_t index = 0; index < case_count; index++) {
        if (strcmp(cases[index].name, name) != 0)
            continue;
        cases[index].body();
        meet();
        _exit(0);
    }
    FAIL("no case %s", name);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    awaits_channels = argc > 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (strcmp(argv[1], "list") == 0) {
        for (size_t index = 0; index < case_count; index++)
            puts(cases[index].name);
        return 0;
    }
    requester = strcmp(argv[1], "requester") == 0;
    for (char line[512], name[128], path[128], card[128]; fgets(line, sizeof line, stdin);) {
        if (sscanf(line, "%127s %127s %127s", name, path, card) == 3)
            parse_card(card, &foreign_card);
        pid_t child = fork();
        if (child == 0)
            run_case(name, path);
        printf("ended %s %d\n", path, outcome_of(child));
    }
    return 0;
}
