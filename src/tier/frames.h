/* One tier's pool of experts, cut into frames: who is where, and who leaves next.
 *
 * All layers compete for the frames. Where records come in several sizes, each size has frames of its own, in
 * proportion to its experts, so that none is padded. */
#pragma once

#include "tier/popularity.h"

#define NO_FRAME UINT32_MAX
#define NO_EXPERT UINT32_MAX

/* A bank as one tier sees it. With no experts, the tier never holds any of it. */
typedef struct BankShape {
    uint32_t experts, picks;
    uint64_t record_bytes;
} BankShape;

typedef struct Frame {
    uint64_t offset;
    uint32_t id, bank; /* of its expert; the id may be NO_EXPERT */
    bool held;         /* it is being filled or waits to be read, so it is no victim */
} Frame;

typedef struct FrameRange {
    uint32_t first, count;
} FrameRange;

typedef struct Frames {
    const Popularity *popularity;
    Frame *list;
    uint32_t count;
    FrameRange *ranges; /* by bank: the frames of its size */
    uint32_t *where;    /* by id: its frame, or NO_FRAME */
} Frames;

/* The smallest pool that works, and one that holds every expert. */
uint64_t frames_least_bytes(const BankShape *banks, uint32_t count);
uint64_t frames_most_bytes(const BankShape *banks, uint32_t count);

/* `banks` has an entry for each of `popularity`'s, and `bytes` is at least frames_least_bytes. */
bool frames_open(Frames *frames, const Popularity *popularity, const BankShape *banks, uint64_t bytes,
                 Arena *arena, Error *error);

/* Where an expert of `bank` should go: an empty frame, or else that of the expert that is worth least. NULL
 * if all are held. */
Frame *frames_victim(const Frames *frames, uint32_t bank);
/* Replaces the frame's expert by `id`, which may be NO_EXPERT. */
void frames_assign(Frames *frames, Frame *frame, uint32_t id);

static inline Frame *frames_find(const Frames *frames, uint32_t id) {
    return frames->where[id] == NO_FRAME ? NULL : &frames->list[frames->where[id]];
}
