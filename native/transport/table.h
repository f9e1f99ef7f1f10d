// A hash table of entries that live inside the objects they stand for. The caller locks.
#ifndef VERBWAY_TRANSPORT_TABLE_H
#define VERBWAY_TRANSPORT_TABLE_H

#include <stddef.h>
#include <stdint.h>

struct vw_entry {
    struct vw_entry *next;
    uint32_t key;
};

struct vw_table {
    struct vw_entry **buckets;
    uint32_t bucket_count; // A power of two.
    uint32_t entry_count;
    struct vw_entry *only_bucket; // Until the table first grows, so that inserting cannot fail.
};

void vw_table_init(struct vw_table *table);
void vw_table_release(struct vw_table *table);
void vw_table_insert(struct vw_table *table, struct vw_entry *entry, uint32_t key);
void vw_table_remove(struct vw_table *table, struct vw_entry *entry);

// The entry after `entry`, or the first after NULL, in no particular order. `entry` may just have
// been removed.
struct vw_entry *vw_table_next(const struct vw_table *table, const struct vw_entry *entry);

static inline uint32_t vw_table_bucket(const struct vw_table *table, uint32_t key) {
    return (uint32_t)((key * 0x9e3779b97f4a7c15ULL) >> 32) & (table->bucket_count - 1);
}

static inline struct vw_entry *vw_table_find(const struct vw_table *table, uint32_t key) {
    struct vw_entry *entry = table->buckets[vw_table_bucket(table, key)];
    while (entry != NULL && entry->key != key) {
        entry = entry->next;
    }
    return entry;
}

#endif
