/* A device whose state after any token is a hash of all the tokens so far, so a wrong restore always shows.
 */
#pragma once

#include "base/random.h"
#include "state/sequence.h"

enum { TOY_CONTEXT = 1024, TOY_SEQUENCES = 3, TOY_PAGES = 64, TOY_SLOTS = 16 };
enum { TOY_PAGE_BYTES = PAGE_TOKENS * sizeof(uint64_t), TOY_SLOT_BYTES = 3 * TOY_PAGE_BYTES };

typedef struct Toy {
    Device device;
    bool recurrent;
    uint64_t pages[TOY_PAGES][PAGE_TOKENS];
    uint64_t slots[TOY_SEQUENCES + TOY_SLOTS][TOY_SLOT_BYTES / sizeof(uint64_t)];
    Cache cache;
    Sequence sequences[TOY_SEQUENCES];
    int warnings;
} Toy;

/* `file` may be NULL. */
Toy *toy_open(bool recurrent, CacheConfig config, const char *file, uint64_t model);
void toy_close(Toy *toy);

/* Computes more rows, and aborts unless the state before them is that of the sequence's tokens. */
void toy_step(Toy *toy, Sequence *sequence, uint32_t rows);
/* Reads a text that depends on `seed` alone, leaves a snapshot at its end, and returns the tokens restored.
 */
uint32_t toy_read(Toy *toy, uint64_t seed, uint32_t count, SnapshotRole role);
void toy_save(Toy *toy);
/* Aborts unless every unit, pin and byte is accounted for. */
void toy_audit(const Toy *toy);
