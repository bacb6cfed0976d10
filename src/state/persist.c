/* Between the cache's trie and the records of its file. */
#include <stdlib.h>

#include "base/size.h"
#include "state/cache.h"

/* For each kind, the file holds what the device does and then as much as host memory does, but at least this.
 */
#define LEAST_FILE_BYTES ((uint64_t)4 << 30)

/* Parents before children, and a page before the shorter ones that it makes needless. */
static int by_place(const void *left, const void *right) {
    const RecordHead *a = &((const Record *)left)->head, *b = &((const Record *)right)->head;
    if (a->start != b->start) return a->start < b->start ? -1 : 1;
    return (a->count < b->count) - (a->count > b->count);
}

/* Entries are being added level by level, so the parents are the newest but one level. */
static Entry *find_parent(Cache *cache, const RecordHead *head) {
    if (head->start == 0) return head->parent_key == cache->root.key ? &cache->root : NULL;
    for (uint32_t i = cache->entry_count; i-- > 0 && cache->entries[i].start + PAGE_TOKENS >= head->start;) {
        Entry *page = &cache->entries[i];
        if (page->key == head->parent_key && page->count == PAGE_TOKENS && page->start < head->start)
            return page;
    }
    return NULL;
}

static bool is_new(const Entry *parent, const Record *record) {
    const RecordHead *head = &record->head;
    uint32_t shared;
    if (record->kind == STATE_PAGED) {
        cache_best_page(parent, head->tokens, head->count, NULL, &shared);
        return shared < head->count;
    }
    const Entry *snapshot = cache_find_snapshot(parent, head->tokens, head->count);
    return head->start + head->count > 0 && (!snapshot || snapshot->count < head->count);
}

static bool take_record(Cache *cache, const Record *record) {
    const RecordHead *head = &record->head;
    bool sound = record->kind == STATE_PAGED ? head->count <= PAGE_TOKENS
                                             : head->count < PAGE_TOKENS && cache->recurrent;
    Entry *parent = sound && cache->entry_count < cache->entry_capacity ? find_parent(cache, head) : NULL;
    if (!parent || !is_new(parent, record)) return false;
    Entry *entry = cache_add(cache, parent, record->kind, head->tokens, head->count);
    entry->record = record->offset;
    entry->used_at = MIN(head->used_at, (uint64_t)1 << 56);
    entry->role = (SnapshotRole)MIN(head->role, SNAPSHOT_FORK);
    entry->lasting = head->lasting;
    return true;
}

static void take_records(Cache *cache, Record *records, size_t count) {
    if (count) qsort(records, count, sizeof *records, by_place);
    for (size_t i = 0; i < count; i++)
        if (!take_record(cache, &records[i]))
            records_release(cache->file, records[i].kind, records[i].offset);
    /* A record is written once, but its page was in use whenever anything after it was. */
    for (uint32_t i = cache->entry_count; i-- > 0;) {
        Entry *entry = &cache->entries[i];
        entry->parent->used_at = MAX(entry->parent->used_at, entry->used_at);
        entry->parent->lasting |= entry->lasting;
    }
    cache->clock = cache->root.used_at + 1;
}

void cache_attach_file(Cache *cache, const char *path, const StateIdentity *identity) {
    RecordsConfig config = {*identity, .log = cache->config.log};
    for (int kind = 0; kind < STATE_KINDS; kind++) {
        const Units *units = &cache->units[kind];
        uint64_t beyond = MAX(cache->config.host_bytes, LEAST_FILE_BYTES) / MAX(units->bytes, 1);
        config.bytes[kind] = units->bytes;
        config.most[kind] = (uint32_t)MIN(units->count + beyond, cache->entry_capacity);
    }
    Error error;
    Record *records = NULL;
    size_t count;
    cache->file = records_open(path, &config, &error);
    if (cache->file && records_scan(cache->file, &records, &count, &error)) {
        cache->root.key = records_root_key(cache->file);
        take_records(cache, records, count);
    } else {
        log_line(&cache->config.log, LOG_WARNING, "the prefix cache will not be saved: %s", error.message);
        records_close(cache->file);
        cache->file = NULL;
    }
    mem_free(records);
}

/* The warmest entry of a kind that could be saved next. */
static Entry *next_to_save(const Cache *cache, StateKind kind) {
    Entry *next = NULL;
    for (Entry *e = cache->entries; e < cache->entries + cache->entry_count; e++)
        if (e->parent && e->kind == kind && !e->record && !e->growing &&
            (e->parent->record || e->parent == &cache->root) && (!next || cache_is_colder(cache, next, e)))
            next = e;
    return next;
}

static bool save(Cache *cache, Entry *entry, Error *error) {
    Record record = {entry->kind, .head = {.parent_key = entry->parent->key,
                                           .used_at = entry->pins ? cache->clock : entry->used_at,
                                           .start = entry->start,
                                           .count = entry->count,
                                           .role = entry->role,
                                           .lasting = entry->lasting}};
    memcpy(record.head.tokens, entry->tokens, entry->count * sizeof *entry->tokens);
    uint64_t bytes = cache->units[entry->kind].bytes;
    void *staging = entry->host ? NULL : mem_map(bytes, true);
    bool ok = entry->host ||
              ((staging || fail_memory(error)) &&
               cache->device->api->save_state(cache->device, entry->kind, entry->unit, staging, error));
    ok = ok && records_write(cache->file, &record, entry->host ? entry->host : staging, error);
    if (ok) entry->record = record.offset;
    mem_unmap(staging, bytes);
    return ok;
}

bool cache_save_one(Cache *cache, bool *done, Error *error) {
    *done = false;
    for (StateKind kind = 0; cache->file && kind < STATE_KINDS; kind++) {
        Entry *entry = next_to_save(cache, kind);
        if (!entry) continue;
        if (records_have_room(cache->file, kind)) return save(cache, entry, error);
        Entry *coldest = cache_coldest(cache, PLACE_FILE, kind);
        if (!coldest || !cache_is_colder(cache, coldest, entry)) continue;
        cache_evict(cache, coldest, PLACE_FILE);
        return true;
    }
    *done = true;
    return !cache->file || records_sync(cache->file, error);
}
