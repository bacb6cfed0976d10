/* The GPU's pool of routed experts. A step never waits for it: the kernels read what it lacks from RAM, and
 * between steps it takes in the experts that have become more popular than those it holds. */
#pragma once

#include "engine/placement/expert_tier.h"

typedef struct GpuTier {
    Device *device;
    Frames frames;
    const BankShape *shapes;
    /* RAM holds every expert for good, each bank from its entry of `homes`. Or else `below` is its pool. */
    uint64_t *homes;
    ExpertTier *below;
    Ranked *candidates;
    uint32_t candidate_count;
} GpuTier;

/* Its frames are the first `bytes` of the device's pool. Call gpu_tier_fill_ram next, or set `below`. */
bool gpu_tier_open(GpuTier *tier, const Program *program, Device *device, const Popularity *popularity,
                   uint32_t first_bank, uint64_t bytes, Arena *arena, Error *error);
bool gpu_tier_fill_ram(GpuTier *tier, const Program *program, uint64_t offset, Arena *arena, Error *error);

/* Notes a bank's picks, and returns how many of them it lacks. */
uint32_t gpu_tier_note(GpuTier *tier, uint32_t bank, const uint32_t *uses);
/* Notes every expert that has been picked at all. */
void gpu_tier_note_all(GpuTier *tier);
/* Between steps, with no read under way: takes in those of the noted experts that are worth it. */
bool gpu_tier_promote(GpuTier *tier, Error *error);
