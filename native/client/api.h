// The system's verbs header, with its functions exported and its wrapper macros out of the way.
// Everything not declared through VW_EXPORT or here stays inside the library.
#ifndef VERBWAY_CLIENT_API_H
#define VERBWAY_CLIENT_API_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <infiniband/verbs.h>
#pragma GCC visibility pop

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define VW_EXPORT __attribute__((visibility("default")))
#define VW_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define VW_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define VW_COUNT(array) (sizeof(array) / sizeof((array)[0]))

// Atomic write came with rdma-core 44, and the library also builds with older headers.
enum { VW_QP_EX_WITH_ATOMIC_WRITE = 1 << 12 };

// Verbs that return an int give the error both as their result and in errno.
static inline int vw_fail(int error) {
    errno = error;
    return error;
}

static inline void *vw_fail_null(int error) {
    errno = error;
    return NULL;
}

#endif
