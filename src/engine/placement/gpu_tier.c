#include "engine/placement/gpu_tier.h"

#include "device/loader.h"

/* A swap costs as much as a miss, so it has to promise this many more picks a token, which is above the noise
 * in the chances of experts near the pool's edge. */
static const float WORTHWHILE_GAIN = 0.04f;

enum { MOST_SWAPS = 48, MOST_REFUSALS = 4 };

bool gpu_tier_open(GpuTier *t, const Program *program, Device *device, const Popularity *popularity,
                   uint32_t first_bank, uint64_t bytes, Arena *arena, Error *error) {
    *t = (GpuTier){device};
    t->shapes = bank_shapes(program, device->api, bytes ? first_bank : program->bank_count, arena);
    t->candidates = ARENA_NEW(arena, Ranked, (size_t)popularity->banks * popularity->stride);
    if (!t->shapes || !t->candidates) return fail_memory(error);
    return frames_open(&t->frames, popularity, t->shapes, bytes, arena, error);
}

bool gpu_tier_fill_ram(GpuTier *t, const Program *program, uint64_t offset, Arena *arena, Error *error) {
    if (!(t->homes = ARENA_NEW(arena, uint64_t, program->bank_count))) return fail_memory(error);
    for (uint64_t bank = 0, at = offset; bank < program->bank_count; bank++) {
        t->homes[bank] = at;
        at += program->banks[bank].count * t->device->api->expert_bytes(t->device, (uint32_t)bank);
    }
    return device_place_experts_from(t->device, program, offset, error);
}

static void note(GpuTier *t, uint32_t id) {
    const Popularity *popularity = t->frames.popularity;
    uint32_t bank = id / popularity->stride;
    if (id % popularity->stride < t->shapes[bank].experts &&
        t->candidate_count < popularity->banks * popularity->stride)
        t->candidates[t->candidate_count++] = (Ranked){popularity_chance(popularity, id), id};
}

uint32_t gpu_tier_note(GpuTier *t, uint32_t bank, const uint32_t *uses) {
    uint32_t stride = t->frames.popularity->stride, misses = 0;
    for (uint32_t i = 0; i < stride; i++) {
        if (!uses[i] || frames_find(&t->frames, bank * stride + i)) continue;
        note(t, bank * stride + i);
        misses++;
    }
    return misses;
}

void gpu_tier_note_all(GpuTier *t) {
    const Popularity *popularity = t->frames.popularity;
    for (uint32_t id = 0; id < popularity->banks * popularity->stride; id++)
        if (popularity_chance(popularity, id) > 0) note(t, id);
}

/* Where RAM has the expert, or NO_SLOT. */
static ExpertSlot slot_in_ram(const GpuTier *t, uint32_t id) {
    uint32_t stride = t->frames.popularity->stride, bank = id / stride, expert = id % stride;
    return (ExpertSlot){bank, expert,
                        t->below ? expert_tier_offset(t->below, id)
                                 : t->homes[bank] + expert * t->shapes[bank].record_bytes};
}

static bool move_in(GpuTier *t, uint32_t id, Frame *frame, Error *error) {
    const DeviceApi *api = t->device->api;
    if (frame->id != NO_EXPERT) {
        ExpertSlot leaving = slot_in_ram(t, frame->id);
        api->map_experts(t->device, &leaving, 1);
        frames_assign(&t->frames, frame, NO_EXPERT);
    }
    ExpertSlot slot = slot_in_ram(t, id);
    if (!api->copy_expert(t->device, slot.bank, frame->offset, slot.offset, error)) return false;
    slot.offset = frame->offset;
    api->map_experts(t->device, &slot, 1);
    frames_assign(&t->frames, frame, id);
    if (t->below) expert_tier_forget(t->below, id);
    return true;
}

bool gpu_tier_promote(GpuTier *t, Error *error) {
    uint32_t count = t->candidate_count, swaps = 0, refusals = 0;
    t->candidate_count = 0;
    ranked_sort(t->candidates, count);
    for (const Ranked *c = t->candidates; c < t->candidates + count && refusals < MOST_REFUSALS; c++) {
        ExpertSlot slot = slot_in_ram(t, c->id);
        if (slot.offset == NO_SLOT || frames_find(&t->frames, c->id)) continue;
        Frame *frame = frames_victim(&t->frames, slot.bank);
        bool empty = frame->id == NO_EXPERT;
        if (!empty && (swaps == MOST_SWAPS ||
                       c->chance < popularity_chance(t->frames.popularity, frame->id) + WORTHWHILE_GAIN)) {
            refusals++;
            continue;
        }
        swaps += !empty;
        if (!move_in(t, c->id, frame, error)) return false;
    }
    return true;
}
