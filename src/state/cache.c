#include "state/cache.h"

#include "base/size.h"
#include "base/system.h"
#include "state/checksum.h"

/* Beyond the device's own units: a million tokens. It bounds the scans that choose what to evict. */
enum { SPARE_ENTRIES = 16384 };

/* A stack with the first unit on top: reusing the same few keeps the rest of the memory untouched. */
static bool open_units(Units *units, uint64_t bytes, uint32_t first, uint32_t count) {
    *units = (Units){bytes, count, mem_alloc(count + 1, sizeof(uint32_t))};
    while (units->free && count > 0) units->free[units->free_count++] = first + --count;
    return units->free;
}

bool cache_open(Cache *cache, Device *device, const CacheConfig *config, Error *error) {
    uint64_t slot_bytes = device->api->state_bytes(device, STATE_RECURRENT);
    *cache = (Cache){device, *config, .recurrent = slot_bytes > 0, .root = {.key = system_entropy()}};
    cache->entry_capacity = config->pages + config->slots + SPARE_ENTRIES;
    cache->entries = mem_map(cache->entry_capacity * sizeof(Entry), false);
    return (cache->entries &&
            open_units(&cache->units[STATE_PAGED], device->api->state_bytes(device, STATE_PAGED), 0,
                       config->pages) &&
            open_units(&cache->units[STATE_RECURRENT], slot_bytes, config->first_slot, config->slots)) ||
           fail_memory(error);
}

void cache_close(Cache *cache) {
    while (cache->root.child) cache_remove(cache, cache->root.child);
    records_close(cache->file);
    for (int kind = 0; kind < STATE_KINDS; kind++) mem_free(cache->units[kind].free);
    mem_unmap(cache->entries, cache->entry_capacity * sizeof(Entry));
    *cache = (Cache){0};
}

uint32_t shared_tokens(const int32_t *a, const int32_t *b, uint32_t most) {
    uint32_t shared = 0;
    while (shared < most && a[shared] == b[shared]) shared++;
    return shared;
}

Entry *cache_best_page(const Entry *parent, const int32_t *tokens, uint32_t count, const Entry *except,
                       uint32_t *shared) {
    Entry *best = NULL;
    *shared = 0;
    for (Entry *page = parent->child; page; page = page->sibling) {
        if (page->kind != STATE_PAGED || page == except) continue;
        uint32_t same = shared_tokens(page->tokens, tokens, MIN(page->count, count));
        if (same > *shared || (best && same == *shared && page->unit != NO_UNIT)) {
            best = page;
            *shared = same;
        }
    }
    return best;
}

Entry *cache_find_snapshot(const Entry *parent, const int32_t *tokens, uint32_t count) {
    Entry *best = NULL;
    for (Entry *e = parent->child; e; e = e->sibling)
        if (e->kind == STATE_RECURRENT && e->count <= count && (!best || e->count > best->count) &&
            shared_tokens(e->tokens, tokens, e->count) == e->count)
            best = e;
    return best;
}

Match cache_find(Cache *cache, const int32_t *tokens, uint32_t count) {
    Match match = {.last = &cache->root};
    Entry *parent = &cache->root;
    for (uint32_t start = 0, shared;; start += PAGE_TOKENS) {
        Entry *page = cache_best_page(parent, tokens + start, count - start, NULL, &shared);
        Entry *snapshot = cache_find_snapshot(parent, tokens + start, shared);
        if (snapshot || !cache->recurrent) {
            uint32_t used = snapshot ? snapshot->count : shared;
            match = (Match){start + used, 0, parent, used ? page : NULL, snapshot};
        }
        match.seen = start + shared;
        if (shared < PAGE_TOKENS) return match;
        parent = page;
    }
}

Entry *cache_add(Cache *cache, Entry *parent, StateKind kind, const int32_t *tokens, uint32_t count) {
    if (!cache->free_entries && cache->entry_count == cache->entry_capacity)
        cache_remove(cache, cache_coldest(cache, PLACE_ANY, STATE_KINDS));
    Entry *entry = cache->free_entries ? cache->free_entries : &cache->entries[cache->entry_count++];
    cache->free_entries = entry->sibling;
    *entry = (Entry){
        parent,       .sibling = parent->child, .used_at = cache->clock,
        .kind = kind, .unit = NO_UNIT,          .start = parent->parent ? parent->start + PAGE_TOKENS : 0};
    parent->child = entry;
    cache_grow(entry, tokens, count);
    return entry;
}

void cache_grow(Entry *page, const int32_t *tokens, uint32_t count) {
    memcpy(page->tokens + page->count, tokens, count * sizeof *tokens);
    page->count += count;
    if (page->count == PAGE_TOKENS)
        page->key = checksum(page->parent->key, page->tokens, sizeof page->tokens);
}

static void remove_leaf(Cache *cache, Entry *leaf) {
    for (Place place = 0; place < PLACE_ANY; place++) cache_free_copy(cache, leaf, place);
    Entry **link = &leaf->parent->child;
    while (*link != leaf) link = &(*link)->sibling;
    *link = leaf->sibling;
    leaf->parent = NULL;
    leaf->sibling = cache->free_entries;
    cache->free_entries = leaf;
}

void cache_remove(Cache *cache, Entry *entry) {
    for (Entry *at = entry, *end = entry->parent; at != end;) {
        while (at->child) at = at->child;
        Entry *parent = at->parent;
        remove_leaf(cache, at);
        at = parent;
    }
}

void cache_pin(Cache *cache, Entry *entry) {
    if (entry->pins++ == 0 && entry->kind == STATE_PAGED) cache->pinned_pages++;
}

void cache_unpin(Cache *cache, Entry *entry) {
    if (--entry->pins == 0 && entry->kind == STATE_PAGED) cache->pinned_pages--;
    entry->used_at = cache->clock;
}
