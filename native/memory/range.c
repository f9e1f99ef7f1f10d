#include "memory/range.h"

#include "client/spinlock.h"
#include "memory/guard.h"
#include "memory/mappings.h"

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

// Touching pages is quicker than reading the process's map, but commits them to memory.
enum { MOST_BYTES_TOUCHED = 1 << 20 };

static bool touch_pages(uintptr_t start, uintptr_t end, bool writable) {
    const uintptr_t page_size = (uintptr_t)getpagesize();
    sigset_t faults;
    sigset_t saved;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    sigaddset(&faults, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &faults, &saved);
    bool accessible = true;
    for (uintptr_t at = start; accessible && at < end; at = (at | (page_size - 1)) + 1) {
        char byte;
        accessible = writable ? vw_guarded_touch((void *)at) : vw_guarded_copy(&byte, (void *)at, 1);
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return accessible;
}

struct permitted {
    int protection;
    uintptr_t end; // Of the unbroken run that has it.
};

static int extend(const struct vw_mapping *mapping, void *argument) {
    struct permitted *run = argument;
    if (mapping->start != run->end || !(mapping->protection & run->protection)) {
        return -1;
    }
    run->end = mapping->end;
    return 0;
}

// Where the map can only be read as text, which is slow, the latest answers are kept.
enum { REMEMBERED = 16 };

static _Atomic bool expects_notes;
static _Atomic uint64_t changes = 1;
static struct vw_spinlock answers_lock; // Nobody waits for it.
static unsigned next_answer;
static struct answer {
    uint64_t changes; // Before the map was read.
    uintptr_t start;
    struct permitted run;
} answers[REMEMBERED];

void vw_range_expect_notes(bool expects) {
    changes++;
    expects_notes = expects;
}

void vw_range_note_change(void) {
    changes++;
}

static bool is_remembered(uintptr_t start, uintptr_t end, int protection) {
    for (const struct answer *answer = answers; answer != answers + REMEMBERED; answer++) {
        if (answer->changes == changes && answer->run.protection == protection && answer->start <= start &&
            end <= answer->run.end) {
            return true;
        }
    }
    return false;
}

// Returns how far from `start` the map shows unbroken permission, up to `end`.
static uintptr_t permitted_until(uintptr_t start, uintptr_t end, int protection) {
    const bool remembers = expects_notes && vw_mappings_come_as_text() && vw_spin_try_lock(&answers_lock);
    struct answer answer = {changes, start, {protection, end}};
    if (!remembers || !is_remembered(start, end, protection)) {
        answer.run.end = start;
        (void)vw_visit_mappings(start, end, extend, &answer.run);
        if (remembers) {
            answers[next_answer++ % REMEMBERED] = answer;
        }
    }
    if (remembers) {
        vw_spin_unlock(&answers_lock);
    }
    return answer.run.end;
}

bool vw_range_accessible(void *address, size_t length, bool writable) {
    uintptr_t start = (uintptr_t)address;
    const uintptr_t end = start + length;
    if (end < start) {
        return false;
    }
    if (length > MOST_BYTES_TOUCHED) {
        // The map may be missing, or change while it is read, so only a touch says "no".
        start = permitted_until(start, end, writable ? PROT_WRITE : PROT_READ);
    }
    return start >= end || touch_pages(start, end, writable);
}
