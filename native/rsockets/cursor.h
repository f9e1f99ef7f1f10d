// A place in a program's list of buffers.
#ifndef VERBWAY_RSOCKETS_CURSOR_H
#define VERBWAY_RSOCKETS_CURSOR_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

struct rs_cursor {
    const struct iovec *buffer;
    size_t offset; // In that buffer.
    size_t left;   // In all of them.
};

static inline size_t rs_least(size_t one, size_t other) {
    return one < other ? one : other;
}

// `count` is at most what is left.
static inline void rs_cursor_copy(struct rs_cursor *cursor, uint8_t *ours, size_t count, bool to_program) {
    cursor->left -= count;
    while (count > 0) {
        const size_t piece = rs_least(count, cursor->buffer->iov_len - cursor->offset);
        if (piece > 0) {
            uint8_t *theirs = (uint8_t *)cursor->buffer->iov_base + cursor->offset;
            memcpy(to_program ? theirs : ours, to_program ? ours : theirs, piece);
        }
        ours += piece;
        count -= piece;
        cursor->offset += piece;
        if (cursor->offset == cursor->buffer->iov_len) {
            cursor->buffer++;
            cursor->offset = 0;
        }
    }
}

static inline void rs_gather(struct rs_cursor *cursor, uint8_t *to, size_t count) {
    rs_cursor_copy(cursor, to, count, false);
}

static inline void rs_scatter(struct rs_cursor *cursor, uint8_t *from, size_t count) {
    rs_cursor_copy(cursor, from, count, true);
}

#endif
