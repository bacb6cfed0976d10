/* What a device remembers of one sequence, and how much of it a new prompt can keep. */
#pragma once

#include "device/device.h"

/* The device's KV pages. */
typedef struct PagePool {
    uint32_t *free_pages, free_count;
} PagePool;

bool page_pool_open(PagePool *pool, uint32_t pages, Error *error);
void page_pool_close(PagePool *pool);

typedef struct Sequence {
    Device *device;
    PagePool *pool;
    int32_t *tokens; /* [capacity] */
    uint32_t capacity, count;
    uint32_t computed; /* the device holds the state after this many of them */
    uint32_t *pages, page_count;

    /* Paged state rewinds to any token. Recurrent state rewinds only to the snapshot, or to the start. */
    bool recurrent;
    uint32_t slot, snapshot_slot;
    uint32_t snapshot_at; /* 0 if there is none */
} Sequence;

/* A recurrent sequence takes `slot` and the one after it. */
bool sequence_open(Sequence *sequence, Device *device, PagePool *pool, uint32_t capacity, uint32_t slot,
                   bool recurrent, Error *error);
void sequence_close(Sequence *sequence);

/* Replaces the tokens, 1 to `capacity` of them, and keeps what state it can. The last token is always left
 * to compute, since its logits are wanted. */
bool sequence_set(Sequence *sequence, const int32_t *tokens, uint32_t count, Error *error);
void sequence_clear(Sequence *sequence);
/* Takes the pages for `rows` more tokens. */
bool sequence_reserve(Sequence *sequence, uint32_t rows, Error *error);
/* Keeps the state as it stands, in place of the earlier snapshot. */
bool sequence_snapshot(Sequence *sequence, Error *error);
/* After a step that was dropped half way, goes back to the last state that is whole. */
void sequence_recover(Sequence *sequence);
