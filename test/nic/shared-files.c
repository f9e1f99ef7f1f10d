// Shared mappings of files, on the NIC path. usage: shared-files FOLDER PAGE_BYTES
// FOLDER is of tmpfs or hugetlbfs. Prints the errno of each range that must be refused.
#include "peer.h"
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FILES = 3, BYTES = 30000 };

static uint8_t private_memory[BYTES];

static uint8_t *map_file(int fd, void *at, size_t length) {
    CHECK(fd >= 0 && ftruncate(fd, (off_t)length) == 0);
    uint8_t *bytes = mmap(at, length, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0), fd, 0);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

static void print_refusal(const struct peer *peer, void *bytes) {
    CHECK(!ibv_reg_mr(peer->pd, bytes, 4096, FULL_ACCESS));
    printf("%d\n", errno);
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && chdir(argv[1]) == 0);
    const size_t page = strtoul(argv[2], NULL, 10), size = page < 16384 ? 16384 : page;
    // As DPDK does it: a file for each huge page, side by side. The last has no name, and only it stays open.
    uint8_t *room = mmap(NULL, (FILES + 1) * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint8_t *start = room + (size - (uintptr_t)room % size) % size;
    uint8_t *second_view[FILES];
    int fd = -1;
    for (int index = 0; index < FILES; index++) {
        const char name[] = {(char)('a' + index), 0};
        close(fd);
        fd = open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        map_file(fd, start + index * size, size);
        second_view[index] = map_file(fd, NULL, size);
    }
    OK(unlink("c"));

    struct peer source, target;
    const size_t skip = size - 5000, length = size + 5000 + 9000;
    peer_open(&source, (struct peer_options){0}, private_memory, BYTES);
    peer_open(&target, (struct peer_options){0}, start + skip, length);
    OK(peer_to_rtr(&source, peer_card(&target)));
    OK(peer_to_rtr(&target, peer_card(&source)));
    peer_to_rts(&source);
    fill_pattern(private_memory, 10000, 1);
    for (int seam = 0; seam < FILES - 1; seam++) {
        post(&source, IBV_WR_RDMA_WRITE, 0, 10000, seam * size);
        CHECK_EQ(next_completion(source.cq).status, IBV_WC_SUCCESS);
        CHECK(memcmp(second_view[seam] + skip, private_memory, 5000) == 0);
        CHECK(memcmp(second_view[seam + 1], private_memory + 5000, 5000) == 0);
    }
    memset(second_view[2], 7, 9000);
    post(&source, IBV_WR_RDMA_READ, 0, 9000, length - 9000);
    CHECK(next_completion(source.cq).status == IBV_WC_SUCCESS && is_filled(private_memory, 9000, 7));

    // Whatever becomes of this request, the router must outlive it.
    OK(ftruncate(fd, 0));
    post(&source, IBV_WR_RDMA_WRITE, 0, 9000, length - 9000);
    next_completion(source.cq);
    OK(ibv_dereg_mr(target.mr));
    OK(unlink("a") || unlink("b"));

    print_refusal(&source, start);
    print_refusal(&source, mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    return 0;
}
