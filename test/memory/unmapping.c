// usage: unmapping STATIC_BUFFER_LIBRARY [ucm-first|ucm-later LIBUCM]
// Every way in which registered memory can go. Prints each case as it starts.
#include "unmapping.h"
#include "abi/sandbox.h"
#include "rig.h"
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { READ_WRITE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

static const char *static_buffer_library;

// Only a hint, so that this call itself replaces nothing.
static void map_again(uint8_t *address, size_t length) {
    CHECK(mmap(address, length, READ_WRITE, ANONYMOUS, -1, 0) == address);
}

static void check_gone(struct ibv_mr *mr) {
    check_dead(mr, mr->addr, mr->length);
    OK(ibv_dereg_mr(mr));
}

static void check_kept(struct ibv_mr *mr) {
    check_alive(mr, mr->addr, mr->length);
    OK(ibv_dereg_mr(mr));
}

static struct ibv_mr *fresh_region(void) {
    return registered(fresh_pages(REGION), REGION);
}

static struct ibv_mr *unmapped_region(void) {
    struct ibv_mr *mr = fresh_region();
    OK(munmap(mr->addr, REGION));
    map_again(mr->addr, REGION);
    return mr;
}

static void by_munmap(void) {
    check_gone(unmapped_region());
}

static void by_syscall(void) {
    struct ibv_mr *mr = fresh_region();
    OK(syscall(SYS_munmap, mr->addr, REGION));
    map_again(mr->addr, REGION);
    check_gone(mr);
}

static void by_a_file_mapped_over_it(void) {
    struct ibv_mr *mr = fresh_region();
    const int file = memfd_create("unrelated", 0);
    OK(ftruncate(file, REGION));
    CHECK(mmap(mr->addr, REGION, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == mr->addr);
    check_gone(mr);
}

static void of_a_file(void) {
    const int file = memfd_create("registered", 0);
    OK(ftruncate(file, REGION));
    struct ibv_mr *mr = registered(mmap(NULL, REGION, READ_WRITE, MAP_SHARED, file, 0), REGION);
    OK(madvise(mr->addr, REGION, MADV_DONTNEED));
    check_alive(mr, mr->addr, REGION);
    OK(munmap(mr->addr, REGION));
    map_again(mr->addr, REGION);
    check_gone(mr);
}

// UCX's mremap takes no fifth argument.
static void by_moving(void) {
    struct ibv_mr *source = fresh_region();
    struct ibv_mr *target = fresh_region();
    CHECK_EQ(syscall(SYS_mremap, source->addr, REGION, REGION, MREMAP_MAYMOVE | MREMAP_FIXED, target->addr),
             target->addr);
    map_again(source->addr, REGION);
    check_gone(source);
    check_gone(target);
}

static void by_growing_elsewhere(void) {
    struct ibv_mr *mr = registered(fresh_pages(REGION + PAGE), REGION);
    const void *moved = mremap(mr->addr, REGION, 2 * REGION, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved != mr->addr);
    map_again(mr->addr, REGION);
    check_gone(mr);
}

static void by_shrinking_but_not_by_growing_in_place(void) {
    struct ibv_mr *mr = fresh_region();
    uint8_t *pages = mr->addr;
    CHECK(mremap(pages, REGION, PAGE, 0) == pages && mremap(pages, PAGE, REGION, MREMAP_MAYMOVE) == pages);
    check_alive(mr, pages, PAGE);
    check_dead(mr, pages + PAGE, PAGE);
    OK(ibv_dereg_mr(mr));
}

static void *attach(void *address, int flags) {
    const int id = shmget(IPC_PRIVATE, REGION, 0600);
    void *attached = shmat(id, address, flags);
    OK(shmctl(id, IPC_RMID, NULL));
    CHECK(attached != MAP_FAILED);
    return attached;
}

static void by_shmdt(void) {
    uint8_t *segment = attach(NULL, 0);
    struct ibv_mr *mr = registered(segment + REGION - PAGE, PAGE);
    OK(mprotect(segment + PAGE, PAGE, PROT_READ));
    OK(shmdt(segment));
    map_again(segment, REGION);
    check_gone(mr);
}

static void by_shmat(void) {
    struct ibv_mr *mr = fresh_region();
    CHECK(attach(mr->addr, SHM_REMAP) == mr->addr);
    check_gone(mr);
}

static void by_brk(void) {
    uint8_t *start = sbrk(REGION + PAGE);
    struct ibv_mr *mr = registered(start + PAGE, REGION);
    CHECK(sbrk(-REGION - PAGE) == start + REGION + PAGE && sbrk(REGION + PAGE) == start);
    check_gone(mr);
}

static void by_free(void) {
    CHECK(mallopt(M_MMAP_THRESHOLD, REGION));
    const size_t length = 64 * REGION;
    void *block = malloc(length);
    struct ibv_mr *mr = registered(block, REGION);
    free(block);
    map_again((uint8_t *)((uintptr_t)mr->addr & -(uintptr_t)PAGE), length);
    check_gone(mr);
}

static void by_discarding(void) {
    struct ibv_mr *mr = fresh_region();
    OK(madvise(mr->addr, REGION, MADV_DONTNEED));
    check_gone(mr);
}

static void by_dlclose(void) {
    void *library = dlopen(static_buffer_library, RTLD_NOW);
    CHECK(library);
    struct ibv_mr *mr = registered(dlsym(library, "buffer"), REGION);
    OK(dlclose(library));
    map_again(mr->addr, REGION);
    check_gone(mr);
}

static void not_by_calls_that_fail_or_keep_the_pages(void) {
    struct ibv_mr *mr = registered(fresh_pages(REGION + 2 * PAGE) + PAGE, REGION);
    uint8_t *pages = mr->addr;
    CHECK(munmap(pages + 1, PAGE) == -1 && errno == EINVAL);
    CHECK(mmap(pages, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, -1, 0) == MAP_FAILED && errno == EBADF);
    CHECK(mremap(pages, PAGE, 2 * PAGE, 0) == MAP_FAILED && errno == ENOMEM);
    OK(mprotect(pages, REGION, PROT_NONE) || mprotect(pages, REGION, READ_WRITE));
    OK(madvise(pages, REGION, MADV_RANDOM));
    OK(munmap(pages - PAGE, PAGE) || munmap(pages + REGION, PAGE));
    check_kept(mr);
}

static void replace_page(uint8_t *page) {
    CHECK(mmap(page, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == page);
}

static void in_part(void) {
    struct ibv_mr *mr = fresh_region();
    uint8_t *pages = mr->addr;
    replace_page(pages + PAGE);
    check_alive(mr, pages, PAGE);
    check_alive(mr, pages + 2 * PAGE, REGION - 2 * PAGE);
    check_dead(mr, pages + PAGE - 7, 8);
    check_dead(mr, pages + 2 * PAGE - 1, 8);
    CHECK_EQ(transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, peer_range(&near, 0, 8), pages + PAGE, mr->rkey),
             IBV_WC_REM_ACCESS_ERR);
    // More gaps than a region remembers.
    for (int page = 3; page < 21; page += 2)
        replace_page(pages + page * PAGE);
    for (int page = 1; page < 21; page += 2)
        CHECK_EQ(transfer(IBV_WR_RDMA_WRITE, peer_range(&near, 0, 1), pages + page * PAGE, mr->rkey),
                 IBV_WC_REM_ACCESS_ERR);
    check_alive(mr, pages + 20 * PAGE, PAGE);
    OK(ibv_dereg_mr(mr));
}

static struct ibv_mw *window_over(struct ibv_mr *mr) {
    struct ibv_mw *window = ibv_alloc_mw(near.pd, IBV_MW_TYPE_1);
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED,
                               .bind_info = {mr, (uintptr_t)mr->addr, REGION, IBV_ACCESS_REMOTE_WRITE}};
    OK(ibv_bind_mw(far.qp, window, &bind));
    OK(next_completion(far.cq).status);
    return window;
}

static void under_windows(void) {
    struct ibv_mr *mr = fresh_region();
    uint8_t *pages = mr->addr;
    struct ibv_mw *windows[2] = {window_over(mr)};
    replace_page(pages + PAGE);
    windows[1] = window_over(mr);
    for (int i = 0; i < 2; i++) {
        OK(transfer(IBV_WR_RDMA_WRITE, peer_range(&near, 0, PAGE), pages, windows[i]->rkey));
        CHECK_EQ(transfer(IBV_WR_RDMA_WRITE, peer_range(&near, 0, 8), pages + PAGE, windows[i]->rkey),
                 IBV_WC_REM_ACCESS_ERR);
        OK(ibv_dealloc_mw(windows[i]));
    }
    CHECK(is_filled(pages + PAGE, PAGE, 0));
    OK(ibv_dereg_mr(mr));
}

static void under_a_posted_receive(void) {
    struct ibv_mr *mr = fresh_region();
    struct ibv_recv_wr receive = {.sg_list = &(struct ibv_sge){(uintptr_t)mr->addr, PAGE, mr->lkey}, .num_sge = 1};
    OK(ibv_post_recv(far.qp, &receive, &(struct ibv_recv_wr *){NULL}));
    replace_page(mr->addr);
    memset(near.memory, SENT, PAGE);
    post(&near, IBV_WR_SEND, 0, PAGE, 0);
    CHECK_EQ(next_completion(far.cq).status, IBV_WC_LOC_PROT_ERR);
    CHECK_EQ(next_completion(near.cq).status, IBV_WC_REM_OP_ERR);
    CHECK(is_filled(mr->addr, PAGE, 0));
    OK(ibv_close_device(near.context));
    open_rig();
}

// As a registration cache does, which drops the old region only later.
static void and_registering_again(void) {
    struct ibv_mr *stale = unmapped_region();
    check_kept(registered(stale->addr, REGION));
    OK(ibv_rereg_mr(stale, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
    check_dead(stale, stale->addr, REGION);
    OK(ibv_rereg_mr(stale, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, stale->addr, REGION, 0));
    check_alive(stale, stale->addr, REGION);
    replace_page(stale->addr);
    check_gone(stale);
}

static void is_seen_by_registration(void) {
    const size_t length = 64 * REGION;
    uint8_t *pages = fresh_pages(length);
    for (int round = 0; round < 2; round++)
        OK(ibv_dereg_mr(registered(pages, length)));
    OK(mprotect(pages + length / 2, PAGE, PROT_READ));
    CHECK(!ibv_reg_mr(near.pd, pages, length, FULL_ACCESS) && errno == EFAULT);
    OK(ibv_dereg_mr(ibv_reg_mr(near.pd, pages, length, 0)));
    CHECK(!ibv_reg_mr(near.pd, pages, length, FULL_ACCESS) && errno == EFAULT);
    OK(munmap(pages + length / 2, PAGE));
    CHECK(!ibv_reg_mr(near.pd, pages, length, 0) && errno == EFAULT);
}

// UCM_EVENT_VM_UNMAPPED of ucm/api/ucm.h. The event starts with the address.
enum { UCM_UNMAPPED = 1 << 17 };
static void *volatile unmapped_for_ucm;

static void on_ucm_event(int type, void **event, void *unused) {
    (void)type;
    (void)unused;
    unmapped_for_ucm = *event;
}

static void start_ucm(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    CHECK(library);
    int8_t (*set_handler)(int, int, void (*)(int, void **, void *), void *) = dlsym(library, "ucm_set_event_handler");
    OK(set_handler(UCM_UNMAPPED, 0, on_ucm_event, NULL));
}

static void check_ucm(void) {
    uint8_t *pages = fresh_pages(REGION);
    unmapped_for_ucm = NULL;
    OK(munmap(pages, REGION));
    CHECK(unmapped_for_ucm == pages);
}

#define RUN(name) (puts(#name), name())

int main(int argc, char **argv) {
    setlinebuf(stdout);
    static_buffer_library = argv[1];
    const char *monitor = argc > 3 ? argv[2] : "";
    if (strcmp(monitor, "ucm-first") == 0)
        start_ucm(argv[3]);
    RUN(opening_while_threads_map);
    open_rig();
    if (strcmp(monitor, "ucm-later") == 0)
        start_ucm(argv[3]);
    RUN(by_munmap);
    RUN(by_syscall);
    RUN(by_a_file_mapped_over_it);
    RUN(of_a_file);
    RUN(by_moving);
    RUN(by_growing_elsewhere);
    RUN(by_shrinking_but_not_by_growing_in_place);
    RUN(by_shmdt);
    if (!vw_runs_in_sandbox()) // gVisor lacks SHM_REMAP.
        RUN(by_shmat);
    RUN(by_brk);
    RUN(by_free);
    RUN(by_discarding);
    RUN(by_dlclose);
    RUN(not_by_calls_that_fail_or_keep_the_pages);
    RUN(in_part);
    RUN(under_windows);
    RUN(under_a_posted_receive);
    RUN(and_registering_again);
    RUN(is_seen_by_registration);
    RUN(replacement_under_traffic);
    RUN(freeing_while_the_library_allocates);
    if (*monitor)
        RUN(check_ucm);
    OK(ibv_close_device(near.context));
    if (*monitor)
        RUN(check_ucm);
    puts("ok");
    return 0;
}
