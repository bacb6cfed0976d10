/* A byte that says what follows: a prefix cache's file, the heads of its records, or an expert state. The
 * last two are given right checksums, to reach the code behind those. */
#include "fuzz/fuzz.h"
#include "state/toy.h"
#include "tier/popularity.h"

enum { MODEL = 7, HEAD_BYTES = 8 };

static Toy *open_toy(const char *path) {
    fault_arm(FAULT_NONE, 0); /* the toy insists on its memory */
    return toy_open(true, (CacheConfig){17, .slots = 2}, path, MODEL);
}

/* Each names an earlier page as its parent, which gets its key once it has been read back. */
static void add_record(const char *path, Str *input) {
    static char payload[TOY_SLOT_BYTES];
    Toy *toy = open_toy(path);
    Cache *cache = &toy->cache;
    uint8_t bytes[HEAD_BYTES];
    for (int i = 0; i < HEAD_BYTES; i++) bytes[i] = take_byte(input);
    const Entry *parent = bytes[0] < cache->entry_count ? &cache->entries[bytes[0]] : &cache->root;
    Record record = {bytes[1] % STATE_KINDS,
                     .head = {0, parent->key, (uint64_t)(int8_t)bytes[2],
                              parent->start + parent->count + (uint32_t)(int8_t)bytes[3],
                              (uint32_t)(int8_t)bytes[4], bytes[5], bytes[5] / 4}};
    for (int i = 0; i < PAGE_TOKENS; i++) record.head.tokens[i] = i < bytes[6] ? 0 : (int8_t)bytes[7];
    Error error;
    REQUIRE_OK(records_write(cache->file, &record, payload, &error), error);
    toy_close(toy);
}

static void try_expert_state(Str input) {
    Arena arena = {0};
    Error error;
    Popularity popularity;
    Buffer file = {0};
    buffer_add(&file, input);
    buffer_append(&file, &(uint64_t){str_hash(input)}, sizeof(uint64_t));
    if (popularity_open(&popularity, 2, 4, &arena, &error) &&
        popularity_load(&popularity, MODEL, scratch_write("experts", buffer_str(&file), 0), &error))
        for (uint32_t id = 0; id < 8; id++) REQUIRE(isfinite(popularity_worth(&popularity, id / 4, id)));
    buffer_free(&file);
    arena_free(&arena);
}

void fuzz(Str input) {
    uint8_t kind = take_byte(&input) % 3;
    if (kind == 2) {
        try_expert_state(input);
        return;
    }
    const char *path = scratch_write("cache", kind ? STR("") : input, 0);
    for (int i = 0; kind && input.size && i < 12; i++) add_record(path, &input);
    Toy *toy = open_toy(path);
    toy_audit(toy);
    REQUIRE(cache_find(&toy->cache, (int32_t[300]){0}, 300).tokens <= 300);
    toy_close(toy);
}
