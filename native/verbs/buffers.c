// The registration calls of recent rdma-core releases, over ibv_reg_mr_iova2. The system header may or
// may not declare them, so they have names of their own here and get their symbols by label.
#include "client/api.h"

#include <stdlib.h>
#include <unistd.h>

enum { HAS_IOVA = 1 << 0, HAS_ADDRESS = 1 << 1, HAS_BUFFER = 1 << 5 };

struct buffer {
    struct ibv_pd *pd;
    char *bytes;
    size_t size;
};

// The layout of ibv_mr_init_attr.
struct registration {
    size_t length;
    int access;
    uint64_t comp_mask;
    uint64_t iova;
    void *address;
    int fd;
    uint64_t fd_offset;
    void *dma_handle;
    struct buffer *buffer;
};

VW_EXPORT void *vw_alloc_buf(struct ibv_pd *pd, size_t size, struct buffer **handle) __asm__("ibv_alloc_buf");
VW_EXPORT void vw_free_buf(struct buffer *buffer) __asm__("ibv_free_buf");
VW_EXPORT struct ibv_mr *vw_reg_mr_ex(struct ibv_pd *pd, const struct registration *attr) __asm__("ibv_reg_mr_ex");
VW_EXPORT struct ibv_mr *vw_reg_buf_mr(struct ibv_pd *pd, struct buffer *buffer, void *address, size_t length,
                                       int access) __asm__("ibv_reg_buf_mr");

void *vw_alloc_buf(struct ibv_pd *pd, size_t size, struct buffer **handle) {
    struct buffer *buffer = malloc(sizeof *buffer);
    void *bytes = NULL;
    if (buffer == NULL || size == 0 || posix_memalign(&bytes, (size_t)getpagesize(), size) != 0) {
        free(buffer);
        return vw_fail_null(size == 0 ? EINVAL : ENOMEM);
    }
    *buffer = (struct buffer){pd, memset(bytes, 0, size), size};
    *handle = buffer;
    return bytes;
}

void vw_free_buf(struct buffer *buffer) {
    if (buffer != NULL) {
        free(buffer->bytes);
        free(buffer);
    }
}

static bool holds(const struct buffer *buffer, const struct ibv_pd *pd, const struct registration *attr) {
    const uintptr_t offset = (uintptr_t)attr->address - (uintptr_t)buffer->bytes;
    return buffer->pd == pd && offset <= buffer->size && attr->length <= buffer->size - offset;
}

struct ibv_mr *vw_reg_mr_ex(struct ibv_pd *pd, const struct registration *attr) {
    if (attr->comp_mask & ~(uint64_t)(HAS_IOVA | HAS_ADDRESS | HAS_BUFFER)) {
        return vw_fail_null(EOPNOTSUPP);
    }
    if (!(attr->comp_mask & HAS_ADDRESS) || ((attr->comp_mask & HAS_BUFFER) && !holds(attr->buffer, pd, attr))) {
        return vw_fail_null(EINVAL);
    }
    const uint64_t iova = attr->comp_mask & HAS_IOVA ? attr->iova : (uintptr_t)attr->address;
    return ibv_reg_mr_iova2(pd, attr->address, attr->length, iova, (unsigned)attr->access);
}

struct ibv_mr *vw_reg_buf_mr(struct ibv_pd *pd, struct buffer *buffer, void *address, size_t length, int access) {
    return vw_reg_mr_ex(pd, &(struct registration){.length = length,
                                                   .access = access,
                                                   .comp_mask = HAS_ADDRESS | HAS_BUFFER,
                                                   .address = address,
                                                   .buffer = buffer});
}
