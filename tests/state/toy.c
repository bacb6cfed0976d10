#include "state/toy.h"

#include "base/size.h"
#include "support/check.h"

static uint64_t state_bytes(const Device *device, StateKind kind) {
    return kind == STATE_PAGED ? TOY_PAGE_BYTES : ((const Toy *)device)->recurrent ? TOY_SLOT_BYTES : 0;
}

static void *unit_at(Device *device, StateKind kind, uint32_t unit) {
    Toy *toy = (Toy *)device;
    REQUIRE(unit < (kind == STATE_PAGED ? toy->cache.config.pages : TOY_SEQUENCES + toy->cache.config.slots));
    return kind == STATE_PAGED ? toy->pages[unit] : toy->slots[unit];
}

static bool save_state(Device *device, StateKind kind, uint32_t unit, void *out, Error *error) {
    (void)error;
    return memcpy(out, unit_at(device, kind, unit), state_bytes(device, kind));
}

static bool load_state(Device *device, StateKind kind, uint32_t unit, const void *bytes, Error *error) {
    (void)error;
    return memcpy(unit_at(device, kind, unit), bytes, state_bytes(device, kind));
}

static bool copy_state(Device *device, StateKind kind, uint32_t to, uint32_t from, Error *error) {
    return load_state(device, kind, to, unit_at(device, kind, from), error);
}

static void count_warning(void *user, int level, const char *line) {
    (void)line;
    ((Toy *)user)->warnings += level == LOG_WARNING;
}

Toy *toy_open(bool recurrent, CacheConfig config, const char *file, uint64_t model) {
    static const DeviceApi api = {.state_bytes = state_bytes,
                                  .copy_state = copy_state,
                                  .save_state = save_state,
                                  .load_state = load_state};
    Error error;
    Toy *toy = mem_alloc(1, sizeof *toy);
    REQUIRE(toy && config.pages <= TOY_PAGES && config.slots <= TOY_SLOTS);
    toy->device.api = &api;
    toy->recurrent = recurrent;
    config.first_slot = TOY_SEQUENCES;
    config.log = (Log){count_warning, toy};
    REQUIRE_OK(cache_open(&toy->cache, &toy->device, &config, &error), error);
    if (file) cache_attach_file(&toy->cache, file, &(StateIdentity){model, "toy"});
    for (uint32_t i = 0; i < TOY_SEQUENCES; i++)
        REQUIRE_OK(sequence_open(&toy->sequences[i], &toy->cache, TOY_CONTEXT, i, &error), error);
    return toy;
}

void toy_close(Toy *toy) {
    for (uint32_t i = 0; i < TOY_SEQUENCES; i++) sequence_close(&toy->sequences[i]);
    toy_audit(toy);
    cache_close(&toy->cache);
    mem_free(toy);
}

void toy_step(Toy *toy, Sequence *s, uint32_t rows) {
    Error error;
    REQUIRE_OK(sequence_reserve(s, rows, &error), error);
    uint64_t hash = 0, *slot = toy->slots[s->slot];
    for (uint32_t i = 0; i <= s->computed + rows; i++) {
        if (i == s->computed && i > 0 && toy->recurrent) REQUIRE(*slot == hash);
        if (i == s->computed + rows) break;
        hash = random_bits(&(Random){hash + (uint64_t)s->tokens[i]});
        uint64_t *cached = &toy->pages[s->pages[i / PAGE_TOKENS]][i % PAGE_TOKENS];
        if (i < s->computed) REQUIRE(*cached == hash);
        *cached = hash;
    }
    *slot = hash;
    sequence_advance(s, rows);
}

uint32_t toy_read(Toy *toy, uint64_t seed, uint32_t count, SnapshotRole role) {
    Error error;
    Sequence *s = &toy->sequences[0];
    Random random = {seed};
    for (s->count = 0; s->count < count;) s->tokens[s->count++] = (int32_t)random_below(&random, 1 << 30);
    REQUIRE_OK(sequence_attach(s, count, &error), error);
    uint32_t restored = s->computed;
    toy_step(toy, s, count - restored);
    sequence_snapshot(s, role);
    sequence_detach(s);
    return restored;
}

void toy_save(Toy *toy) {
    Error error;
    for (bool done = false; !done;) REQUIRE_OK(cache_save_one(&toy->cache, &done, &error), error);
}

void toy_audit(const Toy *toy) {
    const Cache *cache = &toy->cache;
    bool taken[STATE_KINDS][TOY_PAGES] = {0};
    uint64_t held[STATE_KINDS] = {0}, host = 0, pins = 0, pinned = 0;
    for (const Entry *e = cache->entries; e < cache->entries + cache->entry_count; e++) {
        if (!e->parent) continue;
        REQUIRE(e->unit != NO_UNIT || (!e->pins && (e->host || e->record)));
        REQUIRE(e->parent == &cache->root || (e->parent->parent && e->parent->count == PAGE_TOKENS));
        if (e->unit != NO_UNIT) {
            REQUIRE(!taken[e->kind][e->unit] && !e->host);
            taken[e->kind][e->unit] = true;
            held[e->kind]++;
        }
        host += e->host ? cache->units[e->kind].bytes : 0;
        pins += e->pins;
        pinned += e->pins > 0;
    }
    for (int kind = 0; kind < STATE_KINDS; kind++)
        REQUIRE(held[kind] + cache->units[kind].free_count == cache->units[kind].count);
    for (int i = 0; i < TOY_SEQUENCES; i++) pins -= toy->sequences[i].page_count;
    REQUIRE(host == cache->host_used && host <= cache->config.host_bytes && pins == 0 &&
            pinned == cache->pinned_pages);
}
