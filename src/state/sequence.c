#include "state/sequence.h"

#include "base/size.h"

/* Shorter sequences are many, seldom come back, and are soon read again: the device alone caches them. */
enum { LASTING_TOKENS = 256 };

bool sequence_open(Sequence *s, Cache *cache, uint32_t capacity, uint32_t slot, Error *error) {
    size_t pages = ceil_div(capacity, PAGE_TOKENS);
    *s = (Sequence){cache, slot, mem_alloc(capacity, sizeof *s->tokens), capacity, .mark = NO_UNIT};
    s->entries = mem_alloc(pages, sizeof(Entry *));
    s->pages = mem_alloc(pages, sizeof *s->pages);
    return (s->tokens && s->entries && s->pages) || fail_memory(error);
}

void sequence_close(Sequence *s) {
    sequence_detach(s);
    mem_free(s->tokens);
    mem_free(s->entries);
    mem_free(s->pages);
    *s = (Sequence){0};
}

/* The entry under which its page `index` hangs. */
static Entry *parent_of(const Sequence *s, uint32_t index) {
    return index ? s->entries[index - 1] : &s->cache->root;
}

uint32_t sequence_pages_needed(const Sequence *s, const Match *match) {
    uint32_t pages = (uint32_t)ceil_div(s->count, PAGE_TOKENS);
    for (const Entry *page = match->last; page->parent; page = page->parent) pages -= page->pins > 0;
    return pages;
}

static bool add_page(Sequence *s, Error *error) {
    Entry *page = cache_add(s->cache, parent_of(s, s->page_count), STATE_PAGED, s->tokens, 0);
    page->growing = true;
    cache_pin(s->cache, page);
    s->entries[s->page_count++] = page;
    bool ok = cache_take_unit(s->cache, STATE_PAGED, &page->unit, error);
    s->pages[s->page_count - 1] = page->unit;
    return ok;
}

/* Brings in the pinned entries of a match. `*reading` is the one that a failure came from. */
static bool restore(Sequence *s, const Match *match, Entry **reading, Error *error) {
    Cache *cache = s->cache;
    for (uint32_t i = 0; i < s->page_count; i++) {
        if (!cache_fetch(cache, *reading = s->entries[i], error)) return false;
        s->pages[i] = s->entries[i]->unit;
    }
    if (match->snapshot && !cache_restore(cache, *reading = match->snapshot, s->slot, error)) return false;
    uint32_t whole = s->page_count;
    if (match->partial) {
        if (!add_page(s, error) || !cache_restore(cache, *reading = match->partial, s->pages[whole], error))
            return false;
        cache_grow(s->entries[whole], match->partial->tokens, match->tokens % PAGE_TOKENS);
    }
    s->computed = s->saved_at = match->tokens;
    return true;
}

static bool attach_at(Sequence *s, const Match *match, Entry **reading, Error *error) {
    Cache *cache = s->cache;
    cache->clock++;
    s->attached = true;
    s->page_count = match->tokens / PAGE_TOKENS;
    for (Entry *page = match->last; page->parent; page = page->parent)
        cache_pin(cache, s->entries[page->start / PAGE_TOKENS] = page);
    if (match->partial) cache_pin(cache, match->partial);
    if (match->snapshot) cache_pin(cache, match->snapshot);
    bool ok = restore(s, match, reading, error);
    if (match->partial) cache_unpin(cache, match->partial);
    if (match->snapshot) cache_unpin(cache, match->snapshot);
    if (ok && match->snapshot && match->snapshot->role == SNAPSHOT_PASSING)
        match->snapshot->role = SNAPSHOT_FORK;
    if (!ok) sequence_detach(s);
    return ok;
}

bool sequence_attach(Sequence *s, uint32_t limit, Error *error) {
    for (;;) {
        Match match = cache_find(s->cache, s->tokens, limit);
        Entry *reading = NULL;
        if (attach_at(s, &match, &reading, error)) return true;
        if (error->code != ERROR_CHECKSUM || !reading) return false;
        log_line(&s->cache->config.log, LOG_WARNING, "%s, so that part is computed again", error->message);
        cache_remove(s->cache, reading);
    }
}

/* A page has stopped growing. Removes the siblings that it makes needless, and returns one that does the same
 * to it, if there is any. */
static Entry *settle(Cache *cache, Entry *page) {
    uint32_t shared;
    page->growing = false;
    Entry *other = cache_best_page(page->parent, page->tokens, page->count, page, &shared);
    if (shared == page->count) return other;
    for (Entry *e = page->parent->child, *next; e; e = next) {
        next = e->sibling;
        if (e->kind == STATE_PAGED && e->count < page->count && !e->pins && !e->record &&
            shared_tokens(e->tokens, page->tokens, e->count) == e->count)
            cache_remove(cache, e);
    }
    return NULL;
}

/* Drops a page for a sibling that starts with all of its tokens. */
static void give_way(Cache *cache, Entry *page, Entry *sibling) {
    if (sibling->unit == NO_UNIT && sibling->count == page->count) {
        cache_free_copy(cache, sibling, PLACE_HOST);
        sibling->unit = page->unit;
        page->unit = NO_UNIT;
    }
    cache_pin(cache, sibling);
    cache_unpin(cache, page);
    while (page->child) { /* the next pages, which are reserved already */
        Entry *child = page->child;
        page->child = child->sibling;
        child->parent = sibling;
        child->sibling = sibling->child;
        sibling->child = child;
    }
    cache_remove(cache, page);
}

void sequence_detach(Sequence *s) {
    Cache *cache = s->cache;
    if (!s->attached) return;
    cache_return_unit(cache, STATE_RECURRENT, &s->mark);
    cache->clock++;
    while (s->page_count > 0) {
        Entry *page = s->entries[--s->page_count], *sibling = NULL;
        if (page->growing && page->count > 0) sibling = settle(cache, page);
        if (sibling) {
            give_way(cache, page, sibling);
            page = sibling;
        }
        page->lasting |= s->computed >= LASTING_TOKENS;
        cache_unpin(cache, page);
        if (page->count == 0) cache_remove(cache, page);
    }
    s->attached = false;
    s->computed = s->saved_at = 0;
}

bool sequence_reserve(Sequence *s, uint32_t rows, Error *error) {
    while (s->page_count < ceil_div(s->computed + rows, PAGE_TOKENS))
        if (!add_page(s, error)) return false;
    return true;
}

void sequence_advance(Sequence *s, uint32_t rows) {
    for (uint32_t end = s->computed + rows; s->computed < end;) {
        uint32_t index = s->computed / PAGE_TOKENS;
        Entry *page = s->entries[index];
        uint32_t added = MIN(end - s->computed, PAGE_TOKENS - page->count);
        cache_grow(page, s->tokens + s->computed, added);
        s->computed += added;
        Entry *twin = page->count == PAGE_TOKENS ? settle(s->cache, page) : NULL;
        if (!twin) continue;
        give_way(s->cache, page, twin);
        s->entries[index] = twin;
        s->pages[index] = twin->unit;
    }
}

bool sequence_mark(Sequence *s) {
    Cache *cache = s->cache;
    Error ignored;
    if (!cache->recurrent ||
        (cache_take_unit(cache, STATE_RECURRENT, &s->mark, &ignored) &&
         cache->device->api->copy_state(cache->device, STATE_RECURRENT, s->mark, s->slot, &ignored)))
        return true;
    cache_return_unit(cache, STATE_RECURRENT, &s->mark);
    return false;
}

bool sequence_rewind(Sequence *s, Error *error) {
    Cache *cache = s->cache;
    bool ok = !cache->recurrent ||
              cache->device->api->copy_state(cache->device, STATE_RECURRENT, s->slot, s->mark, error);
    cache_return_unit(cache, STATE_RECURRENT, &s->mark);
    return ok;
}

void sequence_snapshot(Sequence *s, SnapshotRole role) {
    Cache *cache = s->cache;
    if (!cache->recurrent || s->computed == 0) return;
    uint32_t count = s->computed % PAGE_TOKENS;
    const int32_t *tokens = s->tokens + s->computed - count;
    Entry *parent = parent_of(s, s->computed / PAGE_TOKENS);
    Entry *snapshot = cache_find_snapshot(parent, tokens, count);
    bool known = snapshot && snapshot->count == count;
    if (!known) snapshot = cache_add(cache, parent, STATE_RECURRENT, tokens, count);
    snapshot->role = MAX(snapshot->role, role);
    snapshot->lasting = s->computed >= LASTING_TOKENS;
    cache->clock++;
    cache_pin(cache, snapshot);
    Error ignored;
    bool kept = known || (cache_take_unit(cache, STATE_RECURRENT, &snapshot->unit, &ignored) &&
                          cache->device->api->copy_state(cache->device, STATE_RECURRENT, snapshot->unit,
                                                         s->slot, &ignored));
    cache_unpin(cache, snapshot);
    if (!kept) cache_remove(cache, snapshot);
    s->saved_at = s->computed;
}

void sequence_pass_tips(Sequence *s) {
    for (uint32_t start = 0; s->cache->recurrent && start < s->computed; start += PAGE_TOKENS)
        for (Entry *e = parent_of(s, start / PAGE_TOKENS)->child; e; e = e->sibling)
            if (e->kind == STATE_RECURRENT && e->role == SNAPSHOT_TIP && start + e->count < s->computed &&
                shared_tokens(e->tokens, s->tokens + start, e->count) == e->count)
                e->role = SNAPSHOT_PASSING;
}
