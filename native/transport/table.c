#include "transport/table.h"

#include <stdlib.h>

void vw_table_init(struct vw_table *table) {
    *table = (struct vw_table){.buckets = &table->only_bucket, .bucket_count = 1};
}

void vw_table_release(struct vw_table *table) {
    if (table->buckets != &table->only_bucket) {
        free(table->buckets);
    }
}

static void link_entry(struct vw_table *table, struct vw_entry *entry) {
    struct vw_entry **bucket = &table->buckets[vw_table_bucket(table, entry->key)];
    entry->next = *bucket;
    *bucket = entry;
}

// Without memory the chains just get longer.
static void grow(struct vw_table *table) {
    struct vw_table grown = {.bucket_count = table->bucket_count * 4};
    grown.buckets = calloc(grown.bucket_count, sizeof(void *));
    if (grown.buckets == NULL) {
        return;
    }
    for (struct vw_entry *entry = vw_table_next(table, NULL); entry != NULL;) {
        struct vw_entry *next = vw_table_next(table, entry);
        link_entry(&grown, entry);
        entry = next;
    }
    // The table is whole at each call of the allocator, during which its owner may lend it.
    struct vw_entry **old = table->buckets;
    table->buckets = grown.buckets;
    table->bucket_count = grown.bucket_count;
    if (old != &table->only_bucket) {
        free(old);
    }
}

void vw_table_insert(struct vw_table *table, struct vw_entry *entry, uint32_t key) {
    if (++table->entry_count > table->bucket_count) {
        grow(table);
    }
    entry->key = key;
    link_entry(table, entry);
}

void vw_table_remove(struct vw_table *table, struct vw_entry *entry) {
    struct vw_entry **link = &table->buckets[vw_table_bucket(table, entry->key)];
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
    table->entry_count--;
}

struct vw_entry *vw_table_next(const struct vw_table *table, const struct vw_entry *entry) {
    if (entry != NULL && entry->next != NULL) {
        return entry->next;
    }
    uint32_t bucket = entry == NULL ? 0 : vw_table_bucket(table, entry->key) + 1;
    while (bucket < table->bucket_count && table->buckets[bucket] == NULL) {
        bucket++;
    }
    return bucket < table->bucket_count ? table->buckets[bucket] : NULL;
}
