/* Feeds a script to a device, cut into steps by a schedule. */
#include "base/size.h"
#include "base/system.h"
#include "device/harness.h"
#include "support/check.h"

enum { MAX_ROWS = 300, SELECT_EVERY = 7, MAX_FRAMES = 8 };

Script script_make(Fixture *f, const uint32_t lengths[SEQUENCES]) {
    Script s = {.embedding_width = f->embedding_width};
    for (int i = 0; i < SEQUENCES; i++) {
        s.starts[i] = s.rows;
        s.rows += s.lengths[i] = lengths[i];
    }
    s.tokens = ARENA_NEW(&f->weights, int32_t, s.rows);
    s.positions = ARENA_NEW(&f->weights, Position, s.rows);
    s.selected = ARENA_NEW(&f->weights, bool, s.rows);
    s.embeddings = random_vector(f, (size_t)s.rows * s.embedding_width, -1, 1);
    REQUIRE(s.tokens && s.positions && s.selected);
    for (uint32_t row = 0; row < s.rows; row++) {
        s.tokens[row] = f->no_tokens || (s.embedding_width && row % 5 == 1)
                            ? -1
                            : (int32_t)random_below(&f->random, TABLE_ROWS);
        /* Unrelated to the cache index, and far enough out to show a sloppy sine. */
        for (int axis = 0; axis < 3; axis++)
            s.positions[row].axis[axis] = (int32_t)random_below(&f->random, f->encodes ? TABLE_ROWS
                                                                            : row % 2  ? 100
                                                                                       : 200000);
        s.selected[row] = row % SELECT_EVERY == 3;
    }
    return s;
}

DeviceConfig script_config(const Script *script) {
    return (DeviceConfig){.max_rows = MAX_ROWS,
                          .max_selected = MAX_ROWS / SELECT_EVERY + 1 + SEQUENCES,
                          .max_sequences = SEQUENCES,
                          .max_context = script->lengths[0],
                          .pages = SEQUENCES * ceil_div(script->lengths[0], PAGE_TOKENS) + 1,
                          .slots = 2 * SEQUENCES,
                          .threads = 2};
}

uint64_t frame_bytes(const Program *program, const Device *device) {
    uint64_t largest = 0;
    for (uint32_t i = 0; i < program->bank_count; i++)
        largest = MAX(largest, device->api->expert_bytes(device, i));
    return largest;
}

typedef struct Runner {
    Fixture *f;
    const Script *script;
    Device *device;
    Schedule schedule;
    Results results;
    uint32_t done[SEQUENCES], slots[SEQUENCES], *pages[SEQUENCES];
    uint32_t spare_page;
    uint32_t frames, next_frame;
    ExpertSlot held[MAX_FRAMES];

    Step step;
    StepSequence sequences[SEQUENCES];
    int32_t tokens[MAX_ROWS];
    Position positions[MAX_ROWS];
    uint32_t selected[MAX_ROWS], script_row[MAX_ROWS];
    float *embeddings;
} Runner;

static uint32_t draw(Runner *r, uint32_t limit) {
    return random_below(&r->f->random, limit);
}

static void add_rows(Runner *r, uint32_t sequence, uint32_t rows) {
    const Script *s = r->script;
    Step *step = &r->step;
    if (r->f->encodes && rows)
        rows = step->rows + s->lengths[sequence] <= MAX_ROWS ? s->lengths[sequence] : 0;
    rows = MIN(rows, MIN(s->lengths[sequence] - r->done[sequence], MAX_ROWS - step->rows));
    if (rows == 0) return;
    r->sequences[step->sequence_count++] =
        (StepSequence){step->rows,         rows,
                       r->done[sequence],  r->slots[sequence],
                       r->pages[sequence], .block = r->f->encodes && sequence != 1};
    r->sequences[step->sequence_count - 1].tentative =
        r->schedule == SCHEDULE_RAGGED && !r->f->encodes && step->rows + rows <= DECODE_TILE && draw(r, 2);
    for (; rows > 0; rows--, step->rows++) {
        uint32_t from = r->script_row[step->rows] = s->starts[sequence] + r->done[sequence]++;
        r->positions[step->rows] = s->positions[from];
        r->tokens[step->rows] = s->tokens[from];
        if (s->selected[from]) r->selected[step->selected_count++] = step->rows;
        if (s->tokens[from] >= 0) continue;
        memcpy(r->embeddings + step->embedding_count * s->embedding_width,
               s->embeddings + from * s->embedding_width, s->embedding_width * sizeof(float));
        r->tokens[step->rows] = -1 - (int32_t)step->embedding_count++;
    }
}

/* Returns false when the script is over. */
static bool plan_step(Runner *r) {
    Step *step = &r->step;
    *step = (Step){.tokens = r->tokens,
                   .embeddings = r->embeddings,
                   .positions = r->positions,
                   .sequences = r->sequences,
                   .selected = r->selected,
                   .embedding_stride = r->script->embedding_width};
    uint32_t first = draw(r, SEQUENCES);
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        uint32_t sequence = (first + i) % SEQUENCES;
        bool decode = r->schedule != SCHEDULE_PREFILL || (i == 0 && draw(r, 2));
        if (r->schedule == SCHEDULE_SINGLE)
            add_rows(r, sequence, step->rows ? 0 : 1);
        else if (decode)
            add_rows(r, sequence, 1 + draw(r, draw(r, 4) ? 6 : 3 * DECODE_TILE));
        else
            add_rows(r, sequence, r->done[sequence] ? 90 + draw(r, MAX_ROWS) : 1 + draw(r, 100));
        if (decode) step->decode_rows = step->rows;
    }
    return step->rows > 0;
}

static void set_slot(Runner *r, ExpertSlot slot) {
    Error error;
    REQUIRE_OK(r->device->api->place_experts(r->device, &slot, 1, &error), error);
}

static void fill_frames(Runner *r, const MissingExperts *missing) {
    REQUIRE(r->frames > 0 && missing->count > 0);
    r->results.pauses++;
    for (uint32_t i = 0; i < MIN(missing->count, r->frames); i++) {
        uint32_t frame = r->next_frame++ % r->frames;
        ExpertSlot *held = &r->held[frame];
        if (r->next_frame > r->frames) set_slot(r, (ExpertSlot){held->bank, held->expert, NO_SLOT});
        *held =
            (ExpertSlot){missing->bank, missing->experts[i], frame * frame_bytes(&r->f->program, r->device)};
        set_slot(r, *held);
    }
}

static void run_step(Runner *r) {
    const DeviceApi *api = r->device->api;
    uint32_t layers = r->f->program.layers;
    Error error;
    double start = system_seconds();
    REQUIRE_OK(api->begin(r->device, &r->step, &error), error);
    for (uint32_t end = r->schedule != SCHEDULE_SINGLE && draw(r, 2) ? 1 : layers; end <= layers;) {
        MissingExperts missing;
        RunStatus status = api->run(r->device, end, &missing, &error);
        REQUIRE_OK(status != RUN_FAILED, error);
        if (status == RUN_PENDING)
            fill_frames(r, &missing);
        else
            end++;
    }
    REQUIRE_OK(api->finish(r->device, &error), error);
    r->results.seconds += system_seconds() - start;
}

static void collect(Runner *r) {
    const Program *p = &r->f->program;
    Error error;
    for (ValueId value = 1; value < p->value_count; value++) {
        bool selected = p->values[value].selected;
        size_t bytes = value_row_bytes(p, value);
        for (uint32_t i = 0;
             p->values[value].tapped && i < (selected ? r->step.selected_count : r->step.rows); i++) {
            char *to = r->results.rows[value] + r->script_row[selected ? r->selected[i] : i] * bytes;
            REQUIRE_OK(r->device->api->read(r->device, value, i, 1, to, &error), error);
        }
    }
}

/* Keeps some of each tentative sequence's rows. The others come again. */
static void replay_some(Runner *r) {
    const DeviceApi *api = r->device->api;
    for (const StepSequence *s = r->sequences; s < r->sequences + r->step.sequence_count; s++) {
        if (!s->tentative) continue;
        uint32_t kept = 1 + draw(r, s->rows), sequence = 0;
        while (r->slots[sequence] != s->slot) sequence++;
        r->done[sequence] = s->index + kept;
        Step step = {kept,
                     kept,
                     .sequences = &(StepSequence){0, kept, s->index, s->slot},
                     .sequence_count = 1,
                     .kind = STEP_REPLAY,
                     .logged_row = s->first_row};
        Error error;
        MissingExperts none;
        REQUIRE_OK(api->begin(r->device, &step, &error) &&
                       api->run(r->device, r->f->program.layers, &none, &error) == RUN_DONE,
                   error);
    }
}

/* Moves a unit of state, either within the device or through the host's memory. */
static void move_state(Runner *r, StateKind kind, uint32_t to, uint32_t from) {
    const DeviceApi *api = r->device->api;
    Error error;
    if (draw(r, 2)) {
        REQUIRE_OK(api->copy_state(r->device, kind, to, from, &error), error);
        return;
    }
    void *saved = mem_alloc(api->state_bytes(r->device, kind) + 1, 1);
    REQUIRE(saved);
    REQUIRE_OK(api->save_state(r->device, kind, from, saved, &error), error);
    REQUIRE_OK(api->load_state(r->device, kind, to, saved, &error), error);
    mem_free(saved);
}

/* Each sequence owns two slots, and goes on in the other. One of its pages trades places with the spare. */
static void move_sequence(Runner *r, uint32_t sequence) {
    move_state(r, STATE_RECURRENT, r->slots[sequence] ^ 1, r->slots[sequence]);
    r->slots[sequence] ^= 1;
    uint32_t *page = &r->pages[sequence][draw(r, MAX(r->done[sequence], 1)) / PAGE_TOKENS], old = *page;
    move_state(r, STATE_PAGED, r->spare_page, old);
    *page = r->spare_page;
    r->spare_page = old;
}

static void deal_pages(Runner *r) {
    uint32_t count = script_config(r->script).pages, *pages = ARENA_NEW(&r->f->weights, uint32_t, count);
    REQUIRE(pages);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = draw(r, i + 1);
        pages[i] = pages[other];
        pages[other] = i;
    }
    r->spare_page = pages[count - 1];
    uint32_t shift = draw(r, SEQUENCES);
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        r->pages[i] = pages + i * (count / SEQUENCES);
        r->slots[i] = 2 * ((i + shift) % SEQUENCES);
    }
}

Results script_run(Fixture *f, const Script *script, Device *device, Schedule schedule, uint32_t frames) {
    const Program *p = &f->program;
    Runner r = {f, script, device, schedule, .frames = frames};
    r.embeddings = random_vector(f, MAX_ROWS * script->embedding_width, 0, 0);
    REQUIRE(frames <= MAX_FRAMES && (r.results.rows = ARENA_NEW(&f->weights, char *, p->value_count)));
    for (ValueId value = 1; value < p->value_count; value++)
        if (p->values[value].tapped)
            REQUIRE(r.results.rows[value] =
                        arena_alloc(&f->weights, script->rows, value_row_bytes(p, value)));
    deal_pages(&r);
    while (plan_step(&r)) {
        run_step(&r);
        collect(&r);
        replay_some(&r);
        if (schedule == SCHEDULE_RAGGED) move_sequence(&r, draw(&r, SEQUENCES));
    }
    for (uint32_t i = 0; i < MIN(frames, r.next_frame); i++)
        set_slot(&r, (ExpertSlot){r.held[i].bank, r.held[i].expert, NO_SLOT});
    return r.results;
}
