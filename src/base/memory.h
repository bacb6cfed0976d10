/* Every allocation goes through here. All memory comes zeroed, and failure is NULL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void *mem_alloc(size_t count, size_t size);
/* Like realloc, so the new part is not zeroed, and `block` survives a failure. */
void *mem_resize(void *block, size_t count, size_t size);
void mem_free(void *block);

/* Makes room for `need` items in a growing array. `items` is the address of its pointer. */
bool mem_grow(void *items, size_t *capacity, size_t need, size_t size);

/* A large page-aligned region that takes physical memory only where it is touched. `dense` says that all of
 * it will be, so huge pages cost nothing. */
void *mem_map(size_t bytes, bool dense);
void mem_unmap(void *region, size_t bytes);

/* Many allocations with one lifetime, each aligned to 16 bytes. A zeroed Arena is ready for use. */
typedef struct Arena {
    struct ArenaBlock *newest;
    size_t total; /* bytes held, for callers that bound their memory */
} Arena;

void *arena_alloc(Arena *arena, size_t count, size_t size);
/* Copies `size` bytes and adds a NUL. */
char *arena_copy(Arena *arena, const void *bytes, size_t size);
void arena_free(Arena *arena);

#define ARENA_NEW(arena, Type, count) ((Type *)arena_alloc(arena, count, sizeof(Type)))
