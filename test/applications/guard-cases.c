// Guarded accesses and range checks, and how their fault handlers share the signals with a program's.
#include "memory/guard.h"
#include "memory/range.h"
#include "peer.h"
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

extern bool vw_has_fast_strings __attribute__((weak)); // x86-64 chooses between two copies by it.

static size_t page;
static uint8_t *forbidden; // Follows a page that is read-only, which follows one that is writable.

static uint8_t *map(size_t length, int protection) {
    return mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void copies_are_exact(void) {
    enum { LONGEST = 1100, MARGIN = 32 };
    uint8_t from[LONGEST + MARGIN];
    uint8_t to[LONGEST + 2 * MARGIN];
    for (size_t length = 0; length <= LONGEST; length++) {
        for (size_t shift = 1; shift < 17; shift += 5) {
            fill_pattern(from + shift / 2, length, length);
            memset(to, 0xee, sizeof to);
            CHECK(vw_guarded_copy(to + shift, from + shift / 2, length));
            CHECK(has_pattern(to + shift, length, length));
            CHECK(is_filled(to, shift, 0xee) && is_filled(to + shift + length, MARGIN, 0xee));
        }
    }
}

static void faults_are_reported(void) {
    uint8_t bytes[2048] = {0};
    for (size_t length = 1; length <= sizeof bytes; length += length / 4 + 1) {
        CHECK(vw_guarded_copy(bytes, forbidden - length, length));
        CHECK(!vw_guarded_copy(bytes, forbidden - length + 1, length));
        CHECK(vw_guarded_copy(forbidden - page - length, bytes, length));
        CHECK(!vw_guarded_copy(forbidden - page - length + 1, bytes, length));
    }
    uint64_t word = 5;
    uint64_t original;
    CHECK(vw_guarded_fetch_add(&word, 2, &original) && original == 5 && word == 7);
    CHECK(vw_guarded_compare_swap(&word, 6, 1, &original) && original == 7 && word == 7);
    CHECK(vw_guarded_compare_swap(&word, 7, 1, &original) && original == 7 && word == 1);
    CHECK(!vw_guarded_fetch_add(forbidden, 1, &original) && !vw_guarded_compare_swap(forbidden, 0, 1, &original));
    const uint8_t *past_the_end = mmap(NULL, page, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    CHECK(!vw_guarded_copy(bytes, past_the_end, 1));
}

static void ranges_are_checked(void) {
    CHECK(vw_range_accessible(forbidden - 2 * page, 2 * page, false));
    CHECK(!vw_range_accessible(forbidden - 2 * page, 2 * page + 1, false));
    CHECK(!vw_range_accessible(forbidden - 2 * page, page + 1, true));
    CHECK(!vw_range_accessible(forbidden - 2 * page, SIZE_MAX, false));
    const size_t length = 64 << 20;
    uint8_t *large = map(length, PROT_READ | PROT_WRITE);
    CHECK(vw_range_accessible(large, length, true));
    OK(mprotect(large + length / 2, page, PROT_READ));
    CHECK(vw_range_accessible(large, length, false) && !vw_range_accessible(large, length, true));
    OK(munmap(large + length - page, page));
    CHECK(!vw_range_accessible(large, length, false));
}

static struct sigaction displaced;

static void exit_with_7(int signal) {
    (void)signal;
    _exit(7);
}

static void chain_to_displaced(int signal, siginfo_t *info, void *context) {
    displaced.sa_sigaction(signal, info, context);
}

static int status_of_a_real_fault(void) {
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        _exit(*(volatile uint8_t *)forbidden);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void other_faults_reach_the_program(void) {
    CHECK_EQ(status_of_a_real_fault(), -SIGSEGV);
    signal(SIGSEGV, exit_with_7);
    vw_guard_install();
    CHECK(!vw_guarded_touch(forbidden));
    CHECK_EQ(status_of_a_real_fault(), 7);
    OK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = chain_to_displaced, .sa_flags = SA_SIGINFO}, &displaced));
    vw_guard_install();
    CHECK(!vw_guarded_touch(forbidden));
    CHECK_EQ(status_of_a_real_fault(), 7);
}

int main(void) {
    page = (size_t)getpagesize();
    forbidden = map(3 * page, PROT_READ | PROT_WRITE) + 2 * page;
    OK(mprotect(forbidden - page, page, PROT_READ));
    OK(mprotect(forbidden, page, PROT_NONE));
    vw_guard_install();
    copies_are_exact();
    faults_are_reported();
    if (&vw_has_fast_strings != NULL) {
        vw_has_fast_strings = !vw_has_fast_strings;
        copies_are_exact();
        faults_are_reported();
    }
    ranges_are_checked();
    other_faults_reach_the_program();
    puts("ok");
    return 0;
}
