#include "engine/placement/expert_tier.h"

#include "base/size.h"

enum {
    /* Reads under way. A prompt's misses take turns in this many frames, and leave the others alone. */
    MOST_FETCHES = 64,
    FRAMES_PER_FETCH = 16,
    MOST_GUESSES = DECODE_TILE * MAX_PICKS,
    PRECISION_SPAN = 256 /* guesses */
};

/* A wrong guess costs about what a right one saves. */
static const float USEFUL_PRECISION = 0.67f;

typedef enum Role {
    ROLE_FREE,
    ROLE_WANTED,  /* by the bank in hand */
    ROLE_GUESSED, /* for the next one */
    ROLE_UNWANTED
} Role;

typedef struct Fetch {
    Load load; /* first, so that a load leads to its fetch */
    const Matrix *parts[MOST_EXPERT_PARTS];
    Frame *frame;
    Role role;
} Fetch;

typedef struct Guess {
    uint32_t id, rank;
} Guess;

/* How often an absent expert was picked after being guessed at one rank. */
typedef struct Precision {
    float right, count;
} Precision;

struct ExpertTier {
    ExpertTierSetup setup;
    Frames frames;
    BankShape *shapes;
    Fetch fetches[MOST_FETCHES];
    uint32_t window; /* the fetches that are used */

    uint32_t *absent; /* ids that the bank in hand picked */
    uint32_t absent_count, started;
    Frame **in_use; /* the device reads them before it next returns */
    uint32_t in_use_count;

    Guess guesses[MOST_GUESSES];
    uint32_t guess_count;
    Precision precision[MAX_PICKS];
};

ExpertTier *expert_tier_open(ExpertTierSetup setup, Arena *arena, Error *error) {
    ExpertTier *t = ARENA_NEW(arena, ExpertTier, 1);
    if (!t) return (void)fail_memory(error), NULL;
    t->setup = setup;
    t->shapes = bank_shapes(setup.program, setup.device->api, 0, arena);
    t->absent = ARENA_NEW(arena, uint32_t, setup.popularity->stride);
    t->in_use = ARENA_NEW(arena, Frame *, setup.popularity->stride + MOST_FETCHES);
    if (!t->shapes || !t->absent || !t->in_use) return (void)fail_memory(error), NULL;
    if (!frames_open(&t->frames, setup.popularity, t->shapes, setup.bytes, arena, error)) return NULL;
    t->window = MIN(MAX(t->frames.count / FRAMES_PER_FETCH, 2 * t->shapes->picks), MOST_FETCHES);
    return t;
}

static void map(const ExpertTier *t, uint32_t id, uint64_t offset) {
    uint32_t stride = t->setup.popularity->stride;
    t->setup.device->api->map_experts(t->setup.device, &(ExpertSlot){id / stride, id % stride, offset}, 1);
}

static bool is_above(const ExpertTier *t, uint32_t id) {
    return t->setup.above && frames_find(t->setup.above, id);
}

/* The fetch that is filling `frame`; or for NULL, a free one. */
static Fetch *find_fetch(ExpertTier *t, const Frame *frame) {
    for (Fetch *fetch = t->fetches; fetch < t->fetches + t->window; fetch++)
        if (fetch->frame == frame) return fetch;
    return NULL;
}

/* Returns false if it has to wait for a fetch or a frame. */
static bool start_fetch(ExpertTier *t, uint32_t id, Role role) {
    uint32_t stride = t->setup.popularity->stride;
    Fetch *fetch = find_fetch(t, NULL);
    Frame *frame = fetch ? frames_victim(&t->frames, id / stride) : NULL;
    if (!frame) return false;
    if (frame->id != NO_EXPERT) map(t, frame->id, NO_SLOT);
    frames_assign(&t->frames, frame, id);
    frame->held = true;
    *fetch = (Fetch){{fetch->parts, .offset = t->setup.offset + frame->offset}, .frame = frame, role};
    fetch->load.count = expert_parts(&t->setup.program->banks[id / stride], id % stride, fetch->parts);
    readers_start(t->setup.readers, &fetch->load, role == ROLE_WANTED);
    return true;
}

static void start_absent(ExpertTier *t) {
    while (t->started < t->absent_count && start_fetch(t, t->absent[t->started], ROLE_WANTED)) t->started++;
}

static void hold(ExpertTier *t, Frame *frame) {
    frame->held = true;
    t->in_use[t->in_use_count++] = frame;
}

static void release_all(ExpertTier *t) {
    while (t->in_use_count) t->in_use[--t->in_use_count]->held = false;
}

/* A fetch that is over, other than a guess that has yet to be judged. NULL if there is none to wait for. */
static Fetch *next_over(ExpertTier *t, bool wait) {
    Load *loads[MOST_FETCHES] = {0};
    size_t count = 0;
    for (Fetch *fetch = t->fetches; fetch < t->fetches + t->window; fetch++)
        if (fetch->role == ROLE_WANTED || fetch->role == ROLE_UNWANTED) loads[count++] = &fetch->load;
    size_t over = readers_find_over(t->setup.readers, loads, count, wait);
    return over < count ? (Fetch *)loads[over] : NULL;
}

/* Gives the device the expert, if all of it arrived. Fails if a wanted one could not be read. */
static bool take_fetch(ExpertTier *t, Fetch *fetch, Error *error) {
    Frame *frame = fetch->frame;
    bool wanted = fetch->role == ROLE_WANTED, failed = fetch->load.failed;
    if (wanted && !failed && fetch->load.dropped) {
        readers_start(t->setup.readers, &fetch->load, true);
        return true;
    }
    frame->held = false;
    if (failed || fetch->load.dropped) {
        frames_assign(&t->frames, frame, NO_EXPERT);
    } else {
        map(t, frame->id, fetch->load.offset);
        if (wanted) hold(t, frame);
    }
    fetch->role = ROLE_FREE;
    fetch->frame = NULL;
    if (wanted && failed) *error = fetch->load.error;
    return !(wanted && failed);
}

static void give_up(ExpertTier *t, Fetch *fetch) {
    fetch->role = ROLE_UNWANTED;
    readers_drop(t->setup.readers, &fetch->load);
}

static void judge_guesses(ExpertTier *t, uint32_t bank, const uint32_t *uses) {
    uint32_t stride = t->setup.popularity->stride;
    for (const Guess *guess = t->guesses; guess < t->guesses + t->guess_count; guess++) {
        if (guess->id / stride != bank) continue;
        Precision *p = &t->precision[guess->rank];
        p->count = MIN(p->count + 1, PRECISION_SPAN);
        p->right += ((uses[guess->id % stride] ? 1.0f : 0.0f) - p->right) / p->count;
    }
    t->guess_count = 0;
}

/* Guesses are all judged, but read only at the ranks that have proved right, and only with frames to spare.
 */
static void follow_guesses(ExpertTier *t, uint32_t bank, const Routing *routing) {
    uint32_t picks = t->shapes[bank].picks;
    bool roomy = t->frames.ranges[bank].count >= 2 * t->window && t->started == t->absent_count;
    for (uint32_t i = 0, started = 0; i < routing->rows * picks; i++) {
        Guess guess = {bank * t->setup.popularity->stride + (uint32_t)routing->guesses[i].id, i % picks};
        if (frames_find(&t->frames, guess.id) || is_above(t, guess.id)) continue;
        t->guesses[t->guess_count++] = guess;
        if (roomy && t->precision[guess.rank].right >= USEFUL_PRECISION && 2 * started < t->window)
            started += start_fetch(t, guess.id, ROLE_GUESSED);
    }
}

uint32_t expert_tier_request(ExpertTier *t, uint32_t bank, const Routing *routing) {
    uint32_t first = bank * t->setup.popularity->stride, arriving = 0;
    release_all(t);
    judge_guesses(t, bank, routing->uses);
    t->absent_count = t->started = 0;
    for (uint32_t id = first; id < first + t->shapes[bank].experts; id++) {
        if (!routing->uses[id - first] || is_above(t, id)) continue;
        Frame *frame = frames_find(&t->frames, id);
        if (!frame) {
            t->absent[t->absent_count++] = id;
        } else if (frame->held) {
            Fetch *fetch = find_fetch(t, frame);
            fetch->role = ROLE_WANTED;
            readers_hurry(t->setup.readers, &fetch->load);
            arriving++;
        } else {
            hold(t, frame);
        }
    }
    for (Fetch *fetch = t->fetches; fetch < t->fetches + t->window; fetch++)
        if (fetch->role == ROLE_GUESSED) give_up(t, fetch);
    start_absent(t);
    if (routing->guesses) follow_guesses(t, bank + 1, routing);
    return t->absent_count + arriving;
}

bool expert_tier_supply(ExpertTier *t, Error *error) {
    release_all(t);
    for (;;) {
        start_absent(t);
        Fetch *fetch = next_over(t, t->in_use_count == 0);
        if (!fetch) return t->in_use_count || fail(error, ERROR_DEVICE, "a step waits for no expert");
        if (!take_fetch(t, fetch, error)) return false;
    }
}

void expert_tier_settle(ExpertTier *t) {
    Error never;
    release_all(t);
    t->absent_count = t->started = t->guess_count = 0;
    for (Fetch *fetch = t->fetches; fetch < t->fetches + t->window; fetch++)
        if (fetch->frame) give_up(t, fetch);
    for (Fetch *fetch; (fetch = next_over(t, true));) take_fetch(t, fetch, &never);
}

static bool has_empty_frame(const ExpertTier *t, uint32_t bank) {
    const Frame *frame = frames_victim(&t->frames, bank);
    return frame && frame->id == NO_EXPERT;
}

bool expert_tier_warm(ExpertTier *t, Error *error) {
    const Popularity *popularity = t->setup.popularity;
    uint32_t stride = popularity->stride, count = popularity->banks * stride;
    Ranked *ranking = mem_alloc(count, sizeof *ranking);
    if (!ranking) return fail_memory(error);
    for (uint32_t id = 0; id < count; id++) ranking[id] = (Ranked){popularity_chance(popularity, id), id};
    ranked_sort(ranking, count);
    bool ok = true;
    for (const Ranked *r = ranking; ok && r < ranking + count && r->chance > 0; r++) {
        if (r->id % stride >= t->shapes[r->id / stride].experts || frames_find(&t->frames, r->id) ||
            is_above(t, r->id) || !has_empty_frame(t, r->id / stride))
            continue;
        while (ok && !start_fetch(t, r->id, ROLE_WANTED)) ok = expert_tier_supply(t, error);
    }
    for (Fetch *fetch; ok && (fetch = next_over(t, true)); release_all(t)) ok = take_fetch(t, fetch, error);
    expert_tier_settle(t);
    mem_free(ranking);
    return ok;
}

uint64_t expert_tier_offset(const ExpertTier *t, uint32_t id) {
    const Frame *frame = frames_find(&t->frames, id);
    return frame ? t->setup.offset + frame->offset : NO_SLOT;
}

void expert_tier_forget(ExpertTier *t, uint32_t id) {
    frames_assign(&t->frames, frames_find(&t->frames, id), NO_EXPERT);
}
