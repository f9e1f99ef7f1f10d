// The linker sends the library's calls of the allocator here (--wrap), so that none can deadlock with an unmapping.
#include "session/unmapping.h"

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void __real_free(void *block);

void *__wrap_malloc(size_t size) {
    const bool lent = vw_lend_session_lock();
    void *block = __real_malloc(size);
    vw_reclaim_session_lock(lent);
    return block;
}

void *__wrap_calloc(size_t count, size_t size) {
    const bool lent = vw_lend_session_lock();
    void *block = __real_calloc(count, size);
    vw_reclaim_session_lock(lent);
    return block;
}

void *__wrap_realloc(void *block, size_t size) {
    const bool lent = vw_lend_session_lock();
    void *moved = __real_realloc(block, size);
    vw_reclaim_session_lock(lent);
    return moved;
}

void __wrap_free(void *block) {
    const bool lent = vw_lend_session_lock();
    __real_free(block);
    vw_reclaim_session_lock(lent);
}
