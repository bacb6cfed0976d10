/* One sequence's tokens, and its hold on the state that the device has for them. */
#pragma once

#include "state/cache.h"

typedef struct Sequence {
    Cache *cache;
    uint32_t slot;   /* of its recurrent state */
    int32_t *tokens; /* [capacity]; while it is attached, those that are computed stay as they are */
    uint32_t capacity, count;

    bool attached;
    uint32_t computed; /* the device holds the state after this many tokens */
    uint32_t saved_at; /* its latest snapshot, or the one that it came from */
    uint32_t mark;     /* the slot that sequence_mark has borrowed, or NO_UNIT */
    uint32_t page_count;
    Entry **entries; /* its pages, pinned */
    uint32_t *pages; /* their units */
} Sequence;

bool sequence_open(Sequence *sequence, Cache *cache, uint32_t capacity, uint32_t slot, Error *error);
void sequence_close(Sequence *sequence);

/* The pages that attaching at `match` and computing every token would add to those pinned now. */
uint32_t sequence_pages_needed(const Sequence *sequence, const Match *match);
/* Restores as many as it can of the first `limit` tokens. The cache must have the pages for them to spare. */
bool sequence_attach(Sequence *sequence, uint32_t limit, Error *error);
/* Leaves its state to the cache. The tokens stay. */
void sequence_detach(Sequence *sequence);

/* Takes the pages for `rows` more tokens, which a step then computes; and notes that it has. */
bool sequence_reserve(Sequence *sequence, uint32_t rows, Error *error);
void sequence_advance(Sequence *sequence, uint32_t rows);

/* Before steps that are to leave no trace. False if there is no slot to spare for that. */
bool sequence_mark(Sequence *sequence);
/* Takes the recurrent state back to the mark. */
bool sequence_rewind(Sequence *sequence, Error *error);

/* Gives the cache the recurrent state as it stands, if there is any. One that cannot be kept is only a later
 * miss. */
void sequence_snapshot(Sequence *sequence, SnapshotRole role);
/* Tells the cache that the tips on its way are now behind it. */
void sequence_pass_tips(Sequence *sequence);
