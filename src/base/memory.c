#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/size.h"

static bool total_bytes(size_t count, size_t size, size_t *bytes) {
    return !__builtin_mul_overflow(count, size, bytes) && *bytes <= PTRDIFF_MAX / 2;
}

void *mem_alloc(size_t count, size_t size) {
    size_t bytes;
    return total_bytes(count, size, &bytes) ? calloc(1, bytes ? bytes : 1) : NULL;
}

void *mem_resize(void *block, size_t count, size_t size) {
    size_t bytes;
    return total_bytes(count, size, &bytes) ? realloc(block, bytes ? bytes : 1) : NULL;
}

void mem_free(void *block) {
    free(block);
}

bool mem_grow(void *items, size_t *capacity, size_t need, size_t size) {
    if (need <= *capacity) return true;
    size_t grown = MAX(need, *capacity + *capacity / 2 + 8);
    void *block;
    memcpy(&block, items, sizeof block);
    block = mem_resize(block, grown, size);
    if (!block) return false;
    memcpy(items, &block, sizeof block);
    *capacity = grown;
    return true;
}

void *mem_map(size_t bytes, bool dense) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (dense ? 0 : MAP_NORESERVE);
    void *region = mmap(NULL, MAX(bytes, 1), PROT_READ | PROT_WRITE, flags, -1, 0);
    if (region == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(region, bytes, dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
    return region;
}

void mem_unmap(void *region, size_t bytes) {
    if (region) munmap(region, MAX(bytes, 1));
}

enum { ARENA_ALIGNMENT = 16, ARENA_FIRST_BLOCK = 4096, ARENA_LARGEST_BLOCK = 1 << 20 };

typedef struct ArenaBlock {
    struct ArenaBlock *older;
    size_t used, capacity;
    _Alignas(ARENA_ALIGNMENT) char bytes[];
} ArenaBlock;

static ArenaBlock *arena_add_block(Arena *arena, size_t need) {
    size_t usual = MIN(MAX(arena->total, ARENA_FIRST_BLOCK), ARENA_LARGEST_BLOCK);
    bool oversized = need > usual / 4;
    size_t capacity = oversized ? need : usual;
    ArenaBlock *block = mem_alloc(1, sizeof *block + capacity);
    if (!block) return NULL;
    block->capacity = capacity;
    arena->total += capacity;
    /* A block made for one request goes behind the newest, whose free room stays in use. */
    ArenaBlock **link = oversized && arena->newest ? &arena->newest->older : &arena->newest;
    block->older = *link;
    *link = block;
    return block;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (!total_bytes(count, size, &bytes)) return NULL;
    bytes = round_up(bytes, ARENA_ALIGNMENT);
    ArenaBlock *block = arena->newest;
    if (!block || block->capacity - block->used < bytes) block = arena_add_block(arena, bytes);
    if (!block) return NULL;
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

char *arena_copy(Arena *arena, const void *bytes, size_t size) {
    char *copy = size < SIZE_MAX ? arena_alloc(arena, size + 1, 1) : NULL;
    if (copy && size) memcpy(copy, bytes, size);
    return copy;
}

void arena_free(Arena *arena) {
    while (arena->newest) {
        ArenaBlock *older = arena->newest->older;
        mem_free(arena->newest);
        arena->newest = older;
    }
    arena->total = 0;
}
