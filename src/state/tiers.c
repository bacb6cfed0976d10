/* Moves the cache's entries between the device and host memory, and chooses which to give up. */
#include "base/size.h"
#include "state/cache.h"

/* How much faster the entries that are seldom wanted grow old. */
enum { SELDOM_WANTED = 8 };

static uint64_t age(const Cache *cache, const Entry *entry) {
    bool seldom = !entry->lasting || (entry->kind == STATE_RECURRENT && entry->role == SNAPSHOT_PASSING);
    return entry->pins ? 0 : (cache->clock - entry->used_at + 1) * (seldom ? SELDOM_WANTED : 1);
}

bool cache_is_colder(const Cache *cache, const Entry *a, const Entry *b) {
    uint64_t first = age(cache, a), second = age(cache, b);
    return first != second ? first > second : a->start > b->start;
}

static bool has_copy(const Entry *entry, Place place) {
    const bool copies[] = {entry->unit != NO_UNIT, entry->host != NULL, entry->record != 0};
    return place == PLACE_ANY ? copies[0] || copies[1] || copies[2] : copies[place];
}

Entry *cache_coldest(const Cache *cache, Place place, StateKind kind) {
    Entry *coldest = NULL;
    for (Entry *e = cache->entries; e < cache->entries + cache->entry_count; e++)
        if (e->parent && !e->pins && (kind == STATE_KINDS || e->kind == kind) && has_copy(e, place) &&
            (!coldest || cache_is_colder(cache, e, coldest)))
            coldest = e;
    return coldest;
}

void cache_return_unit(Cache *cache, StateKind kind, uint32_t *unit) {
    Units *units = &cache->units[kind];
    if (*unit != NO_UNIT) units->free[units->free_count++] = *unit;
    *unit = NO_UNIT;
}

void cache_free_copy(Cache *cache, Entry *entry, Place place) {
    Units *units = &cache->units[entry->kind];
    if (!has_copy(entry, place)) return;
    if (place == PLACE_DEVICE) {
        cache_return_unit(cache, entry->kind, &entry->unit);
    } else if (place == PLACE_HOST) {
        mem_unmap(entry->host, units->bytes);
        cache->host_used -= units->bytes;
        entry->host = NULL;
    } else {
        records_release(cache->file, entry->kind, entry->record);
        entry->record = 0;
    }
}

void cache_evict(Cache *cache, Entry *entry, Place place) {
    cache_free_copy(cache, entry, place);
    if (!has_copy(entry, PLACE_ANY)) cache_remove(cache, entry);
}

/* A copy that cannot be made is only a later miss. */
static void copy_to_host(Cache *cache, Entry *entry) {
    Error ignored;
    uint64_t bytes = cache->units[entry->kind].bytes;
    if (!(entry->host = mem_map(bytes, true))) return;
    cache->host_used += bytes;
    if (!cache->device->api->save_state(cache->device, entry->kind, entry->unit, entry->host, &ignored))
        cache_free_copy(cache, entry, PLACE_HOST);
}

/* Takes one step towards a free unit. Making room on the host is a step of its own, since it can take the
 * victim with it. */
static void push_out(Cache *cache, Entry *victim) {
    uint64_t bytes = cache->units[victim->kind].bytes, limit = cache->config.host_bytes;
    if (victim->lasting && bytes <= limit) {
        Entry *other = NULL;
        if (cache->host_used + bytes <= limit)
            copy_to_host(cache, victim);
        else
            other = cache_coldest(cache, PLACE_HOST, STATE_KINDS);
        if (other && !cache_is_colder(cache, victim, other)) {
            cache_evict(cache, other, PLACE_HOST);
            return;
        }
    }
    cache_evict(cache, victim, PLACE_DEVICE);
}

bool cache_take_unit(Cache *cache, StateKind kind, uint32_t *unit, Error *error) {
    Units *units = &cache->units[kind];
    while (units->free_count == 0) {
        Entry *victim = cache_coldest(cache, PLACE_DEVICE, kind);
        if (!victim) return fail(error, ERROR_BUSY, "all of the device's state is in use");
        push_out(cache, victim);
    }
    *unit = units->free[--units->free_count];
    return true;
}

/* Leaves the entry's own unit aside. */
static bool load(Cache *cache, const Entry *entry, uint32_t unit, Error *error) {
    Device *device = cache->device;
    if (entry->host) return device->api->load_state(device, entry->kind, unit, entry->host, error);
    uint64_t bytes = cache->units[entry->kind].bytes;
    void *staging = mem_map(bytes, true);
    bool ok = (staging || fail_memory(error)) &&
              records_read(cache->file, entry->kind, entry->record, staging, error) &&
              device->api->load_state(device, entry->kind, unit, staging, error);
    mem_unmap(staging, bytes);
    return ok;
}

bool cache_restore(Cache *cache, const Entry *entry, uint32_t unit, Error *error) {
    if (entry->unit == NO_UNIT) return load(cache, entry, unit, error);
    return cache->device->api->copy_state(cache->device, entry->kind, unit, entry->unit, error);
}

bool cache_fetch(Cache *cache, Entry *page, Error *error) {
    if (page->unit != NO_UNIT) return true;
    if (!cache_take_unit(cache, STATE_PAGED, &page->unit, error)) return false;
    bool ok = load(cache, page, page->unit, error);
    cache_free_copy(cache, page, ok ? PLACE_HOST : PLACE_DEVICE);
    return ok;
}
