#include "engine/vision/encoder.h"

#include "base/size.h"

enum { STAGE_CHUNK = 1024 }; /* rows in a step, where they need not all go together */

/* What the largest input needs. */
typedef struct Sizes {
    DeviceConfig configs[TOWER_MAX_STAGES];
    size_t rows, sequences; /* in any step, or in a view */
    size_t between[2];      /* floats: the even stages' inputs, and the odd ones' */
    size_t gathered;        /* floats in a step */
} Sizes;

struct Encoder {
    Tower tower;
    Sizes sizes;
    uint32_t threads;
    Device *devices[TOWER_MAX_STAGES];
    void (*pin)(void *memory, size_t bytes, bool pinned); /* theirs, once `between` is locked */
    Arena arena;
    Position *positions;
    int32_t *tokens;
    uint32_t *selected;
    StepSequence *sequences;
    float *between[2], *gathered;

    /* How far the input has come. */
    uint32_t view, stage, first_row, layer;
    Grid grid;        /* what the last stage gave */
    uint32_t windows; /* among `sequences`, for the first stage of an image */
    size_t written;   /* floats of the result */
    Step step;
};

static size_t input_width(const Stage *stage) {
    return value_width(&stage->program, stage->program.ops[0].out);
}

static size_t output_width(const Stage *stage) {
    return value_width(&stage->program, stage->out);
}

static uint32_t rows_of(Grid grid) {
    return grid.lines * grid.across;
}

/* The floats in a row of what a stage gathers from. */
static size_t gathered_width(const Stage *stage, Grid before) {
    const size_t counts[] = {1, MERGED_ROWS, NEIGHBOURS, before.across, NEIGHBOURS};
    return input_width(stage) / counts[stage->gathers];
}

static bool needs_copy(const Stage *stage) {
    return stage->gathers == GATHER_NEIGHBOURS || stage->by_channel;
}

static uint32_t most_windows(const Tower *t) {
    return t->window_side ? 2 * (t->most_tokens / t->window_side) + 3 : 1;
}

static Sizes find_sizes(const Optics *optics, const Tower *t) {
    Grid grid = t->sense == SENSE_HEARING ? tower_sound_grid(t, PIECE_SAMPLES) : (Grid){1, t->most_patches};
    if (t->style == STYLE_CENTRED) grid = (Grid){t->token_side, t->most_patches / t->token_side};
    Sizes s = {.rows = t->most_patches + t->registers, .sequences = MAX(most_windows(t), STAGE_CHUNK)};
    s.between[0] = (rows_of(grid) + t->registers) * gathered_width(t->stages, grid);
    for (uint32_t i = 0; i < t->stage_count; i++) {
        const Stage *stage = &t->stages[i];
        uint32_t rows = rows_of(stage_input(stage, grid)) + t->registers;
        if (stage->span) rows = MIN(rows, STAGE_CHUNK);
        s.configs[i] = (DeviceConfig){.max_rows = rows,
                                      .max_selected = stage->selects ? rows / stage->selects : 1,
                                      .max_sequences = stage->span > 1 ? rows / stage->span : most_windows(t),
                                      .max_context = rows,
                                      .threads = optics->threads,
                                      .variant = optics->variant,
                                      .card = optics->card};
        s.rows = MAX(s.rows, rows);
        if (needs_copy(stage)) s.gathered = MAX(s.gathered, rows * input_width(stage));
        grid = stage_output(stage, grid);
        s.between[(i + 1) % 2] = MAX(s.between[(i + 1) % 2], rows_of(grid) * output_width(stage));
    }
    return s;
}

bool encoder_measure(const Optics *optics, Sense sense, uint64_t *own, uint64_t *ram, Error *error) {
    const Tower *tower = &optics->outlines[sense];
    Sizes s = find_sizes(optics, tower);
    *own = 0;
    *ram = s.rows * (sizeof(Position) + 2 * sizeof(int32_t)) + s.sequences * sizeof(StepSequence) +
           sizeof(float) *
               (s.between[0] + s.between[1] + s.gathered + (uint64_t)tower->most_tokens * tower->out_width);
    for (uint32_t i = 0; i < tower->stage_count; i++) {
        DeviceNeeds needs;
        if (!optics->api->measure(&tower->stages[i].program, &s.configs[i], &needs, error)) return false;
        *own += needs.weights + needs.scratch;
        *ram += needs.host + tower->stages[i].program.arena.total;
    }
    return true;
}

static bool allocate(Encoder *e) {
    const Sizes *s = &e->sizes;
    e->positions = ARENA_NEW(&e->arena, Position, s->rows);
    e->tokens = ARENA_NEW(&e->arena, int32_t, s->rows);
    e->selected = ARENA_NEW(&e->arena, uint32_t, s->rows);
    e->sequences = ARENA_NEW(&e->arena, StepSequence, s->sequences);
    e->gathered = ARENA_NEW(&e->arena, float, s->gathered);
    for (int i = 0; i < 2; i++) e->between[i] = mem_map(s->between[i] * sizeof(float), true);
    return e->positions && e->tokens && e->selected && e->sequences && e->gathered && e->between[0] &&
           e->between[1];
}

static void pin(const Encoder *e, bool pinned) {
    for (int i = 0; e->pin && i < 2; i++) e->pin(e->between[i], e->sizes.between[i] * sizeof(float), pinned);
}

static bool load(Encoder *e, const Optics *optics, Sense sense, const Model *text, Error *error) {
    if (!tower_build(optics->source, text, (TowerOptions){sense, optics->asked_tokens}, &e->tower, error))
        return false;
    e->sizes = find_sizes(optics, &e->tower);
    e->threads = optics->threads;
    if (!allocate(e)) return fail_memory(error);
    for (uint32_t i = 0; i < e->tower.stage_count; i++)
        if (!(e->devices[i] = optics->api->open(&e->tower.stages[i].program, &e->sizes.configs[i], error)))
            return false;
    e->pin = optics->api->pin;
    pin(e, true);
    return true;
}

Encoder *encoder_open(const Optics *optics, Sense sense, const Model *text, Error *error) {
    Encoder *e = mem_alloc(1, sizeof *e);
    if (e ? load(e, optics, sense, text, error) : fail_memory(error)) return e;
    encoder_close(e);
    return NULL;
}

void encoder_close(Encoder *e) {
    if (!e) return;

    for (size_t i = 0; i < COUNT_OF(e->devices); i++)
        if (e->devices[i]) e->devices[i]->api->close(e->devices[i]);
    pin(e, false);
    for (int i = 0; i < 2; i++) mem_unmap(e->between[i], e->sizes.between[i] * sizeof(float));
    tower_free(&e->tower);
    arena_free(&e->arena);
    mem_free(e);
}

void encoder_restart(Encoder *e) {
    e->written = e->view = e->stage = e->first_row = e->layer = 0;
}

static bool begin_view(Encoder *e, const View *view, Error *error) {
    if (e->tower.sense == SENSE_SIGHT) {
        Extent patches = view_patch_grid(view);
        e->grid = e->tower.style == STYLE_CENTRED ? (Grid){patches.height, patches.width}
                                                  : (Grid){1, view_patches(view)};
        e->windows = view_place_patches(view, e->positions, e->sequences);
        return view_write_patches(view, e->positions, e->threads, e->between[0], e->tokens, error);
    }
    e->grid = tower_sound_grid(&e->tower, sound_padded_count(view->sound));
    for (int32_t row = 0; row < (int32_t)e->sizes.rows; row++) e->positions[row] = (Position){{row}};
    return sound_write_features(view->sound, &e->tower.listening, e->grid.lines, e->between[0], error);
}

/* Part `part` of what goes into `row`, or NULL if that lies outside the grid. */
static const float *part_of(const Encoder *e, const Stage *stage, size_t row, size_t part, size_t width) {
    const float *in = e->between[e->stage % 2];
    bool squares = stage->gathers == GATHER_SQUARES;
    if (stage->gathers != GATHER_NEIGHBOURS && !squares) return in + row * input_width(stage) + part * width;
    size_t across = stage_input(stage, e->grid).across;
    size_t step = squares ? 3 : 2, line = row / across * step + part / 3 - !squares,
           place = row % across * step + part % 3 - !squares;
    return line < e->grid.lines && place < e->grid.across ? in + (line * e->grid.across + place) * width
                                                          : NULL;
}

static const float *gather(Encoder *e, const Stage *stage, uint32_t rows) {
    if (!needs_copy(stage)) return e->between[e->stage % 2] + e->first_row * input_width(stage);
    size_t width = gathered_width(stage, e->grid), parts = input_width(stage) / width;
    size_t step = stage->by_channel ? parts : 1;
    for (size_t row = 0; row < rows; row++) {
        for (size_t part = 0; part < parts; part++) {
            const float *from = part_of(e, stage, e->first_row + row, part, width);
            float *to = e->gathered + row * input_width(stage) + (stage->by_channel ? part : part * width);
            for (size_t i = 0; i < width; i++) to[i * step] = from ? from[i] : 0;
        }
    }
    return e->gathered;
}

static bool begin_step(Encoder *e, const Stage *stage, Device *device, Error *error) {
    uint32_t all = rows_of(stage_input(stage, e->grid));
    uint32_t rows = stage->span ? MIN(all - e->first_row, STAGE_CHUNK) : all + e->tower.registers;
    bool sees = e->tower.sense == SENSE_SIGHT, windowed = sees && e->stage == 0 && !stage->span;
    Step *step = &e->step;
    *step = (Step){.rows = rows,
                   .tokens = e->tokens,
                   .embeddings = gather(e, stage, rows),
                   .embedding_count = rows,
                   .positions = e->positions + (sees ? e->first_row : 0),
                   .sequences = e->sequences,
                   .sequence_count = windowed ? e->windows : 0,
                   .selected = e->selected};
    for (uint32_t row = 0, together = stage->span > 1 ? stage->span : rows; !windowed && row < rows;
         row += together)
        e->sequences[step->sequence_count++] = (StepSequence){row, together};
    for (uint32_t row = 0; stage->selects && row < all; row += stage->selects)
        e->selected[step->selected_count++] = row;
    return device->api->begin(device, step, error);
}

static void add_means(const float *parts, size_t rows, size_t width, float *out) {
    for (size_t row = 0; row < rows * MERGED_ROWS; row++)
        for (size_t i = 0; i < width; i++)
            out[row / MERGED_ROWS * width + i] += parts[row * width + i] / MERGED_ROWS;
}

/* Puts tokens that came window by window back in lines. */
static void write_result(Encoder *e, const View *view, const float *rows, float *result) {
    const Tower *t = &e->tower;
    for (size_t i = 0, side = t->token_side; i < rows_of(e->grid); i++) {
        size_t place = i;
        if (t->window_side) {
            Position first = e->positions[i * side * side];
            place = first.axis[1] / side * cut_view_tokens(t, view->cut, 0).width + first.axis[2] / side;
        }
        memcpy(result + e->written + place * t->out_width, rows + i * t->out_width,
               t->out_width * sizeof *rows);
    }
    e->written += (size_t)rows_of(e->grid) * t->out_width;
}

static void write_delimited(const Encoder *e, const float *rows, float *result) {
    const float *delimiters = e->tower.delimiters;
    size_t width = e->tower.out_width, line = e->grid.across * width;
    memcpy(result, delimiters + DELIMITER_START * width, width * sizeof *rows);
    result += width;
    for (size_t i = 0; i < e->grid.lines; i++, result += line + width) {
        memcpy(result, rows + i * line, line * sizeof *rows);
        memcpy(result + line, delimiters + DELIMITER_LINE_END * width, width * sizeof *rows);
    }
    memcpy(result, delimiters + DELIMITER_END * width, width * sizeof *rows);
}

static void end_stage(Encoder *e, const View *view, float *result) {
    const Stage *stage = &e->tower.stages[e->stage];
    float *out = e->between[(e->stage + 1) % 2];
    e->grid = stage_output(stage, e->grid);
    if (stage->adds_mean) add_means(e->between[e->stage % 2], rows_of(e->grid), output_width(stage), out);
    e->first_row = 0;
    if (++e->stage < e->tower.stage_count) return;
    if (e->tower.delimiters)
        write_delimited(e, out, result);
    else
        write_result(e, view, out, result);
    e->stage = 0;
    e->view++;
}

bool encoder_advance(Encoder *e, View view, float *result, bool *done, Error *error) {
    const Stage *stage = &e->tower.stages[e->stage];
    Device *device = e->devices[e->stage];
    MissingExperts none;
    view.tower = &e->tower;
    view.number = e->view;
    *done = false;
    if ((e->stage + e->first_row + e->layer == 0 && !begin_view(e, &view, error)) ||
        (e->layer == 0 && !begin_step(e, stage, device, error)) ||
        device->api->run(device, ++e->layer, &none, error) != RUN_DONE)
        return false;
    if (e->layer < stage->program.layers) return true;

    e->layer = 0;
    float *out = e->between[(e->stage + 1) % 2] + e->first_row * output_width(stage);
    if (!device->api->read(device, stage->out, 0, stage->selects ? e->step.selected_count : e->step.rows, out,
                           error))
        return false;
    if ((e->first_row += e->step.rows) >= rows_of(stage_input(stage, e->grid))) end_stage(e, &view, result);
    if ((*done = e->view == cut_views(view.cut))) encoder_restart(e);
    return true;
}
