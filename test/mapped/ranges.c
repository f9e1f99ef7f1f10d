#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include "cases.h"

// Registers the middle of a block, and checks that the bytes around it survive.
static void check_inside(uint8_t *block, size_t length) {
    const size_t margin = 7;
    memset(block, 0x5a, length);
    struct ibv_mr *region = register_range(block + margin, length - 2 * margin);
    CHECK(is_filled(read_remotely(region), region->length, 0x5a));
    check_both_ways(region, length);
    write_remotely(region, 1);
    OK(ibv_dereg_mr(region));
    CHECK(has_pattern(block + margin, length - 2 * margin, 1));
    CHECK(is_filled(block, margin, 0x5a) && is_filled(block + length - margin, margin, 0x5a));
}

static __attribute__((noinline)) void grow_stack(void) {
    uint8_t deep[2 * MIB];
    fill_pattern(deep, sizeof deep, 9);
    CHECK(has_pattern(deep, sizeof deep, 9));
}

void any_private_memory(void) {
    static uint8_t bss[3 * PAGE + 5];
    static uint8_t data[100] = {1};
    static _Thread_local uint8_t local[200];
    uint8_t stack[300 * 1024];
    check_inside(bss, sizeof bss);
    check_inside(data, sizeof data);
    check_inside(local, sizeof local);
    check_inside(stack, sizeof stack);
    for (size_t length = 30; length < MIB; length *= 7) {
        uint8_t *heap = malloc(length);
        check_inside(heap, length);
        free(heap);
    }
    struct ibv_mr *region = register_range(stack, sizeof stack);
    grow_stack();
    OK(ibv_dereg_mr(region));

    // Ordinary memory again: it reads as zeros once dropped.
    uint8_t *pages = new_pages(2 * PAGE);
    check_inside(pages, 2 * PAGE);
    OK(madvise(pages, 2 * PAGE, MADV_DONTNEED));
    CHECK(is_filled(pages, 2 * PAGE, 0));
}

void overlapping_ranges(void) {
    enum { LENGTH = 24 * PAGE, SLOTS = 6 };
    uint8_t *pages = new_pages(LENGTH);
    struct ibv_mr *regions[SLOTS] = {0};
    unsigned seed = 4;
    for (int round = 0; round < rounds(200); round++) {
        struct ibv_mr **slot = &regions[rand_r(&seed) % SLOTS];
        fill_pattern(pages, LENGTH, round);
        if (*slot)
            OK(ibv_dereg_mr(*slot));
        size_t start = rand_r(&seed) % LENGTH;
        *slot = register_range(pages + start, 1 + rand_r(&seed) % (LENGTH - start));
        CHECK(has_pattern(pages, LENGTH, round));
        const struct ibv_mr *other = regions[rand_r(&seed) % SLOTS];
        check_both_ways(other ? other : *slot, round);
    }
    for (int slot = 0; slot < SLOTS; slot++) {
        if (regions[slot])
            OK(ibv_dereg_mr(regions[slot]));
    }
}

static bool is_writable(void *address) {
    int zeros = open("/dev/zero", O_RDONLY);
    bool writable = read(zeros, address, 1) == 1;
    OK(close(zeros));
    return writable;
}

void read_only_memory(void) {
    static const char text[] = "a constant of the program";
    CHECK(!ibv_reg_mr(target.pd, (void *)text, sizeof text, IBV_ACCESS_LOCAL_WRITE));
    struct ibv_mr *region = ibv_reg_mr(target.pd, (void *)text, sizeof text, IBV_ACCESS_REMOTE_READ);
    CHECK(region);
    OK(memcmp(read_remotely(region), text, sizeof text));
    CHECK(!is_writable((void *)text));
    OK(ibv_dereg_mr(region));
    CHECK(!is_writable((void *)text));
}

// More extents than one command carries.
void scattered_region(void) {
    enum { ISLANDS = 40 };
    uint8_t *pages = new_pages(PAGE * 2 * ISLANDS);
    struct ibv_mr *islands[ISLANDS];
    for (int index = 0; index < ISLANDS; index++)
        islands[index] = register_range(pages + PAGE * 2 * index, 16);
    struct ibv_mr *whole = register_range(pages + 1, PAGE * 2 * ISLANDS - 2);
    check_both_ways(whole, 1);
    for (int index = 0; index < ISLANDS; index++)
        OK(ibv_dereg_mr(islands[index]));
    check_both_ways(whole, 2);
    OK(ibv_dereg_mr(whole));
}

void reused_addresses(void) {
    const size_t length = 4 * PAGE;
    uint8_t *pages = new_pages(length);
    struct ibv_mr *stale = register_range(pages, length);
    CHECK(mmap(pages, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
    memset(pages, 3, length);
    struct ibv_mr *fresh = register_range(pages, length);
    write_remotely(stale, 1);
    CHECK(is_filled(pages, length, 3));
    OK(ibv_dereg_mr(stale));
    check_both_ways(fresh, 2);
    OK(munmap(pages, length));
    OK(ibv_dereg_mr(fresh));
    CHECK(msync(pages, length, MS_ASYNC) == -1 && errno == ENOMEM);
}

// The library, not the switch, carries out a SEND, the first request of a connection and what follows a SEND closely.
void messages_after_unmapping(void) {
    const size_t length = 2 * PAGE;
    for (int scattered = 0; scattered < 2; scattered++) {
        uint8_t *pages = new_pages(length);
        struct ibv_mr *island = scattered ? register_range(pages + PAGE, 1) : NULL;
        struct peer receiver = target;
        receiver.mr = register_range(receiver.memory = pages, length);
        CHECK(mmap(pages, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
        memset(pages, 3, length);
        post_receive(&receiver, 0, 0, length);
        fill_pattern(sender.memory, length, 5);
        post(&sender, IBV_WR_SEND, 0, length, 0);
        CHECK_EQ(next_completion(sender.cq).status, IBV_WC_SUCCESS);
        CHECK_EQ(next_completion(target.cq).status, IBV_WC_SUCCESS);
        memset(sender.memory, 0, length);
        CHECK(has_pattern(read_remotely(receiver.mr), length, 5));
        OK(ibv_dereg_mr(receiver.mr));
        OK(island ? ibv_dereg_mr(island) : 0);
        CHECK(is_filled(pages, length, 3));
    }
}

void realloc_while_registered(void) {
    CHECK(mallopt(M_MMAP_THRESHOLD, 128 * 1024));
    uint8_t *block = malloc(MIB);
    fill_pattern(block, MIB, 1);
    struct ibv_mr *region = register_range(block, MIB);
    struct ibv_mr *next_in_arena = register_range(new_pages(MIB), MIB);
    write_remotely(next_in_arena, 2);

    block = realloc(block, 32 * MIB);
    CHECK(block);
    memset(block + MIB, 0xee, 31 * MIB);
    CHECK(has_pattern(next_in_arena->addr, MIB, 2));
    OK(ibv_dereg_mr(region));
    CHECK(has_pattern(block, MIB, 1));
    OK(ibv_dereg_mr(next_in_arena));
    free(block);
}

void moved_pages(void) {
    uint8_t *pages = new_pages(3 * PAGE);
    uint8_t *elsewhere = new_pages(PAGE);
    struct ibv_mr *region = register_range(pages, 3 * PAGE);
    fill_pattern(pages + PAGE, PAGE, 1);
    CHECK(mremap(pages + PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
    OK(ibv_dereg_mr(region));
    CHECK(has_pattern(elsewhere, PAGE, 1));
}

void shared_memory_is_refused(void) {
    uint8_t *pages = new_pages(2 * PAGE);
    CHECK(mmap(pages + PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
          MAP_FAILED);
    CHECK(!ibv_reg_mr(target.pd, pages, 2 * PAGE, FULL_ACCESS));
    CHECK_EQ(errno, EOPNOTSUPP);
}

// The router maps only its own sealed arenas, so neither the file nor the arena can shrink under it.
void truncated_file(void) {
    int file = memfd_create("program-file", 0);
    OK(ftruncate(file, 2 * PAGE));
    uint8_t *pages = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(pages != MAP_FAILED);
    CHECK(!ibv_reg_mr(target.pd, pages, 4 * PAGE, FULL_ACCESS));
    struct ibv_mr *region = register_range(pages, 2 * PAGE);
    OK(ftruncate(file, 0));

    int sealed = 0;
    for (int fd = 3; fd < 64; fd++) {
        if (fd == file || fcntl(fd, F_GET_SEALS) <= 0 || !(fcntl(fd, F_GET_SEALS) & F_SEAL_SHRINK))
            continue;
        CHECK(ftruncate(fd, 0) == -1 && errno == EPERM);
        sealed++;
    }
    CHECK(sealed > 0);
    check_both_ways(region, 1);
    OK(ibv_dereg_mr(region));
}
