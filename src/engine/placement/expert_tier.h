/* The pool of routed experts that is filled from disk: it reads what each layer picks and lacks, while the
 * device computes what it has. */
#pragma once

#include "engine/placement/records.h"
#include "tier/readers.h"

typedef struct ExpertTier ExpertTier;

typedef struct ExpertTierSetup {
    const Program *program;
    Device *device;
    Readers *readers;
    Popularity *popularity;
    uint64_t offset, bytes; /* its part of the device's pool */
    const Frames *above;    /* NULL, or a faster tier, which shares no expert with this one */
} ExpertTierSetup;

/* It lives in `arena`. */
ExpertTier *expert_tier_open(ExpertTierSetup setup, Arena *arena, Error *error);

/* Reads the most popular experts, as far as the pool has room. */
bool expert_tier_warm(ExpertTier *tier, Error *error);

/* After RUN_ROUTED. Starts the reads, and returns how many of the picked experts were in no pool. */
uint32_t expert_tier_request(ExpertTier *tier, uint32_t bank, const Routing *routing);
/* After RUN_PENDING. Waits until the device has one or more of the experts that it lacks. */
bool expert_tier_supply(ExpertTier *tier, Error *error);
/* After a step, however it ended. No read is under way once it returns. */
void expert_tier_settle(ExpertTier *tier);

/* For the tier above: where an expert lies in the pool, or NO_SLOT, and giving it up without unmapping it. */
uint64_t expert_tier_offset(const ExpertTier *tier, uint32_t id);
void expert_tier_forget(ExpertTier *tier, uint32_t id);
