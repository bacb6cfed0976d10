#include "engine/vision/encoder.h"

#include "base/size.h"

static DeviceConfig stage_config(const Optics *optics, const Tower *tower, uint32_t number) {
    uint32_t rows = tower->most_patches, span = tower->stages[number].span;
    for (uint32_t i = 0; i <= number; i++) rows /= tower->stages[i].merges ? MERGED_ROWS : 1;
    if (span) rows = STAGE_CHUNK;
    return (DeviceConfig){.max_rows = rows,
                          .max_selected = 1,
                          .max_sequences = span > 1 ? rows / span : 1,
                          .max_context = rows,
                          .threads = optics->threads,
                          .variant = optics->variant};
}

static size_t input_width(const Stage *stage) {
    return value_width(&stage->program, stage->program.ops[0].out);
}

static size_t output_width(const Stage *stage) {
    return value_width(&stage->program, stage->out);
}

bool encoder_measure(const Optics *optics, uint64_t *own, uint64_t *ram, Error *error) {
    const Tower *tower = &optics->outline;
    uint64_t rows = tower->most_patches, widest = 0;
    *own = 0;
    *ram = rows * sizeof(Position) + (uint64_t)tower->most_tokens * tower->out_width * sizeof(float);
    for (uint32_t i = 0; i < tower->stage_count; i++) {
        const Stage *stage = &tower->stages[i];
        DeviceConfig config = stage_config(optics, tower, i);
        DeviceNeeds needs;
        if (!optics->api->measure(&stage->program, &config, &needs, error)) return false;
        *own += needs.weights + needs.scratch;
        *ram += needs.host + stage->program.arena.total;
        rows /= stage->merges ? MERGED_ROWS : 1;
        widest = MAX(widest, rows * (input_width(stage) + output_width(stage)));
    }
    *ram += widest * sizeof(float);
    return true;
}

Encoder *encoder_open(const Optics *optics, const Model *text, Error *error) {
    Encoder *e = mem_alloc(1, sizeof *e);
    bool ok =
        e && (e->positions = mem_alloc(optics->outline.most_patches, sizeof *e->positions))
            ? tower_build(optics->source, text, (TowerOptions){optics->outline.most_tokens}, &e->tower, error)
            : fail_memory(error);
    for (uint32_t i = 0; ok && i < e->tower.stage_count; i++) {
        DeviceConfig config = stage_config(optics, &e->tower, i);
        ok = (e->devices[i] = optics->api->open(&e->tower.stages[i].program, &config, error));
    }
    if (ok) return e;
    encoder_close(e);
    return NULL;
}

void encoder_close(Encoder *e) {
    if (!e) return;
    encoder_restart(e);
    for (size_t i = 0; i < COUNT_OF(e->devices); i++)
        if (e->devices[i]) e->devices[i]->api->close(e->devices[i]);
    tower_free(&e->tower);
    mem_free(e->positions);
    mem_free(e);
}

void encoder_restart(Encoder *e) {
    mem_free(e->in);
    mem_free(e->out);
    e->in = e->out = NULL;
    e->written = e->view = e->stage = e->first_row = e->layer = 0;
}

static bool begin_view(Encoder *e, const View *view, Error *error) {
    e->rows = view_patches(view);
    if (!(e->in = mem_alloc(e->rows, tower_patch_values(&e->tower) * sizeof *e->in)))
        return fail_memory(error);
    view_write_patches(view, e->in, e->positions);
    return true;
}

static bool begin_step(Encoder *e, const Stage *stage, Device *device, Error *error) {
    if (!e->out && !(e->out = mem_alloc(e->rows, output_width(stage) * sizeof *e->out)))
        return fail_memory(error);
    uint32_t rows = stage->span ? MIN(e->rows - e->first_row, STAGE_CHUNK) : e->rows;
    uint32_t together = stage->span > 1 ? stage->span : rows;
    e->step = (Step){.rows = rows,
                     .embeddings = e->in + e->first_row * input_width(stage),
                     .embedding_count = rows,
                     .positions = e->positions + e->first_row,
                     .sequences = e->sequences};
    for (uint32_t row = 0; row < rows; row += together)
        e->sequences[e->step.sequence_count++] = (StepSequence){row, together};
    return device->api->begin(device, &e->step, error);
}

static void add_means(const float *parts, size_t rows, size_t width, float *out) {
    for (size_t row = 0; row < rows * MERGED_ROWS; row++)
        for (size_t i = 0; i < width; i++)
            out[row / MERGED_ROWS * width + i] += parts[row * width + i] / MERGED_ROWS;
}

static void end_stage(Encoder *e, const View *view, float *result) {
    const Stage *stage = &e->tower.stages[e->stage];
    if (e->stage == 0) view_add_places(view, e->positions, e->out);
    if (stage->adds_mean) add_means(e->in, e->rows, output_width(stage), e->out);
    mem_free(e->in);
    e->in = e->out;
    e->out = NULL;
    e->first_row = 0;
    if (++e->stage < e->tower.stage_count) {
        e->rows /= stage[1].merges ? MERGED_ROWS : 1;
        return;
    }
    memcpy(result + e->written, e->in, e->rows * output_width(stage) * sizeof *result);
    e->written += e->rows * output_width(stage);
    mem_free(e->in);
    e->in = NULL;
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
    if ((!e->in && !begin_view(e, &view, error)) || (e->layer == 0 && !begin_step(e, stage, device, error)) ||
        device->api->run(device, ++e->layer, &none, error) != RUN_DONE)
        return false;
    if (e->layer < stage->program.layers) return true;

    e->layer = 0;
    if (!device->api->read(device, stage->out, 0, e->step.rows, e->out + e->first_row * output_width(stage),
                           error))
        return false;
    if ((e->first_row += e->step.rows) == e->rows) end_stage(e, &view, result);
    if ((*done = e->view == cut_views(view.cut))) encoder_restart(e);
    return true;
}
