#include "decode/grammar/intern.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"

bool words_grow(Words *words, size_t more) {
    if (!mem_grow(&words->at, &words->capacity, words->count + more, sizeof *words->at)) words->failed = true;
    return !words->failed;
}

void words_append(Words *words, const uint32_t *from, size_t count) {
    if (!count || !words_grow(words, count)) return;
    memcpy(words->at + words->count, from, count * sizeof *from);
    words->count += count;
}

static int compare_words(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static int compare_pairs(const void *left, const void *right) {
    const uint32_t *a = left, *b = right;
    return a[0] != b[0] ? compare_words(a, b) : compare_words(a + 1, b + 1);
}

void words_make_set(Words *words) {
    if (words->count < 2) return;
    qsort(words->at, words->count, sizeof *words->at, compare_words);
    size_t kept = 1;
    for (size_t i = 1; i < words->count; i++)
        if (words->at[i] != words->at[kept - 1]) words->at[kept++] = words->at[i];
    words->count = kept;
}

void words_sort_pairs(Words *words) {
    if (words->count > 2) qsort(words->at, words->count / 2, 2 * sizeof *words->at, compare_pairs);
}

void words_free(Words *words) {
    mem_free(words->at);
    *words = (Words){0};
}

static uint32_t hash_words(const uint32_t *words, size_t count) {
    uint64_t hash = count;
    for (size_t i = 0; i < count; i++) hash = ((hash << 23 | hash >> 41) ^ words[i]) * 0x9E3779B97F4A7C15u;
    return (uint32_t)(hash >> 32);
}

/* Keeps room for one more entry, and the slots at most half full. */
static bool make_room(Interner *t) {
    if (t->count == t->capacity && !mem_grow(&t->entries, &t->capacity, t->count + 1, sizeof *t->entries))
        return false;
    if (2 * t->count < t->slot_count) return true;
    size_t slot_count = MAX(4 * t->slot_count, 64);
    uint32_t *slots = mem_alloc(slot_count, sizeof *slots);
    if (!slots) return false;
    for (size_t id = 0; id < t->count; id++) {
        size_t at = t->entries[id].hash & (slot_count - 1);
        while (slots[at]) at = (at + 1) & (slot_count - 1);
        slots[at] = id + 1;
    }
    mem_free(t->slots);
    t->slots = slots;
    t->slot_count = slot_count;
    return true;
}

static uint32_t give_up(Interner *interner) {
    interner->failed = true;
    return 0;
}

uint32_t intern(Interner *interner, const uint32_t *words, size_t count) {
    if (count > UINT32_MAX / 4 || !make_room(interner)) return give_up(interner);
    uint32_t hash = hash_words(words, count);
    size_t last = interner->slot_count - 1, at = hash & last, bytes = count * sizeof *words;
    for (; interner->slots[at]; at = (at + 1) & last) {
        const Interned *entry = &interner->entries[interner->slots[at] - 1];
        if (entry->hash == hash && entry->count == count && (!count || !memcmp(entry->words, words, bytes)))
            return interner->slots[at] - 1;
    }
    uint32_t *copy = ARENA_NEW(&interner->arena, uint32_t, MAX(count, 1));
    if (!copy) return give_up(interner);
    if (count) memcpy(copy, words, bytes);
    interner->entries[interner->count++] = (Interned){copy, count, hash};
    interner->slots[at] = interner->count;
    return interner->count - 1;
}

uint32_t intern_words(Interner *interner, const Words *words) {
    return words->failed ? give_up(interner) : intern(interner, words->at, words->count);
}

size_t interner_bytes(const Interner *interner) {
    return interner->arena.total + interner->capacity * sizeof *interner->entries +
           interner->slot_count * sizeof *interner->slots;
}

void interner_free(Interner *interner) {
    mem_free(interner->entries);
    mem_free(interner->slots);
    arena_free(&interner->arena);
    *interner = (Interner){0};
}
