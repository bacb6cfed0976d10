#include "tier/frames.h"

#include "base/size.h"

/* One is read while the other is used. */
enum { LEAST_FRAMES = 2 };

/* The experts of all banks with this one's record size, or 0 unless it is the first of those. */
static uint64_t experts_of_size(const BankShape *banks, uint32_t count, uint32_t bank) {
    uint64_t experts = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (banks[i].record_bytes != banks[bank].record_bytes || !banks[i].experts) continue;
        if (i < bank) return 0;
        experts += banks[i].experts;
    }
    return banks[bank].experts ? experts : 0;
}

uint64_t frames_least_bytes(const BankShape *banks, uint32_t count) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < count; i++)
        bytes += MIN(experts_of_size(banks, count, i), LEAST_FRAMES) * banks[i].record_bytes;
    return bytes;
}

uint64_t frames_most_bytes(const BankShape *banks, uint32_t count) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < count; i++) bytes += banks[i].experts * banks[i].record_bytes;
    return bytes;
}

/* Gives each size its least, and then its part of the spare bytes. What rounding leaves goes to the next. */
static void cut_frames(Frames *f, const BankShape *banks, uint32_t count, uint64_t bytes) {
    uint64_t least = frames_least_bytes(banks, count), offset = 0;
    uint64_t spare = bytes - least, wanted = frames_most_bytes(banks, count) - least;
    for (uint32_t bank = 0; bank < count; bank++) {
        uint64_t experts = experts_of_size(banks, count, bank), size = banks[bank].record_bytes;
        if (!experts) continue;
        uint64_t sure = MIN(experts, LEAST_FRAMES), more = experts - sure;
        if (spare < wanted)
            more = MIN((uint64_t)((double)more * (double)spare / (double)wanted), spare / size);
        spare -= more * size;
        wanted -= (experts - sure) * size;
        FrameRange range = {f->count, (uint32_t)(sure + more)};
        for (uint32_t i = 0; i < range.count; i++, offset += size)
            f->list[f->count++] = (Frame){offset, NO_EXPERT};
        for (uint32_t i = bank; i < count; i++)
            if (banks[i].record_bytes == size && banks[i].experts) f->ranges[i] = range;
    }
}

bool frames_open(Frames *f, const Popularity *popularity, const BankShape *banks, uint64_t bytes,
                 Arena *arena, Error *error) {
    size_t ids = (size_t)popularity->banks * popularity->stride;
    *f = (Frames){popularity, ARENA_NEW(arena, Frame, ids)};
    f->ranges = ARENA_NEW(arena, FrameRange, popularity->banks);
    f->where = ARENA_NEW(arena, uint32_t, ids);
    if (!f->list || !f->ranges || !f->where) return fail_memory(error);
    for (size_t id = 0; id < ids; id++) f->where[id] = NO_FRAME;
    cut_frames(f, banks, popularity->banks, bytes);
    return true;
}

/* A scan takes microseconds, and the read that follows it takes hundreds. */
Frame *frames_victim(const Frames *f, uint32_t bank) {
    Frame *first = f->list + f->ranges[bank].first, *victim = NULL;
    float least = 0;
    for (Frame *frame = first; frame < first + f->ranges[bank].count; frame++) {
        if (frame->held) continue;
        if (frame->id == NO_EXPERT) return frame;
        float worth = popularity_worth(f->popularity, frame->bank, frame->id);
        if (!victim || worth < least) victim = frame, least = worth;
    }
    return victim;
}

void frames_assign(Frames *f, Frame *frame, uint32_t id) {
    if (frame->id != NO_EXPERT) f->where[frame->id] = NO_FRAME;
    if (id != NO_EXPERT) f->where[id] = (uint32_t)(frame - f->list);
    frame->id = id;
    frame->bank = id / f->popularity->stride;
}
