/* A diffusion model's replies. A canvas's step runs alone, and writes keys and values past the tokens that
 * the sequence has computed, so the prefix cache never sees them. A masked model computes no others. */
#include "base/size.h"
#include "base/system.h"
#include "engine/engine.h"

/* The makers' settings. */
enum { UNIFORM_STEPS = 48, USUAL_ROUND = 128, LONGEST_ROUND = 256 };

bool diffusion_open(weir_model *m, const weir_model_options *o, Error *error) {
    m->voice.diffuses = m->info.diffuses = m->model.diffusion.kind;
    m->info.sees_ahead = model_unmasks(&m->model);
    m->diffusion_steps = o->diffusion_steps;
    m->mask_token = m->voice.tokenizer ? tokenizer_find(m->voice.tokenizer, STR("<|mask|>")) : -1;
    if (m->info.diffuses ? !o->draft_model : !o->diffusion_steps) return true;
    return fail(error, ERROR_INVALID_ARGUMENT,
                m->info.diffuses ? "a diffusion model takes no --draft-model"
                                 : "--diffusion-steps needs a diffusion model");
}

bool diffusion_start(const weir_model *m, const Generation *generation, Denoising *d, Error *error) {
    *d = (Denoising){0};
    if (!m->info.diffuses) return true;
    bool masked = model_unmasks(&m->model);
    if (masked && m->mask_token < 0)
        return fail(error, ERROR_BAD_MODEL, "%s has no <|mask|> token", m->voice.path);
    d->canvas = (Canvas){&m->model.diffusion,
                         m->voice.live_tokens,
                         m->mask_token,
                         {generation_seed(generation)},
                         generation_temperature(generation),
                         m->plan.api == reference_device()};
    if (canvas_open(&d->canvas, error)) return true;
    canvas_close(&d->canvas);
    return false;
}

/* Of the round that would start now. */
static uint32_t round_length(const weir_session *s) {
    const Model *model = &s->model->model;
    uint32_t left = generation_tokens_left(s->generation);
    uint32_t length = !model_unmasks(model) ? model->diffusion.block
                      : left > INT32_MAX    ? USUAL_ROUND
                                            : MIN(left, LONGEST_ROUND);
    return MIN(length, s->sequence.capacity - s->sequence.count);
}

uint32_t diffusion_reach(const weir_session *s) {
    uint32_t count = s->sequence.count;
    if (!s->denoising.canvas.diffusion || s->priming) return count;
    return s->denoising.round_end > count ? s->denoising.round_end : count + round_length(s);
}

static void begin_canvas(weir_session *s) {
    const weir_model *m = s->model;
    Denoising *d = &s->denoising;
    uint32_t count = s->sequence.count, block = m->model.diffusion.block;
    if (d->round_end <= count) {
        uint32_t length = round_length(s), usual = model_unmasks(&m->model) ? length : UNIFORM_STEPS;
        d->round_end = count + length;
        d->steps =
            (uint32_t)ceil_div(m->diffusion_steps ? m->diffusion_steps : usual, ceil_div(length, block));
    }
    canvas_start(&d->canvas, MIN(d->round_end - count, block), d->steps);
    d->begun = true;
}

/* Indices that see each other, and those of them whose outputs are wanted. */
typedef struct Pass {
    uint32_t first, end;
    uint32_t wanted, wanted_end;
} Pass;

/* Past the session's tokens lie its canvas, and then masks. */
static bool run_pass(weir_session *s, Pass pass, Error *error) {
    weir_model *m = s->model;
    Sequence *sequence = &s->sequence;
    const Canvas *canvas = &s->denoising.canvas;
    Batch *b = &m->batch;
    uint32_t rows = pass.end - pass.first;
    bool uniform = !model_unmasks(&m->model);
    if (!sequence_reserve(sequence, pass.end - sequence->computed, error)) return false;
    for (uint32_t index = pass.first, row = 0; index < pass.end; index++, row++) {
        uint32_t past = index - sequence->count;
        b->tokens[row] = index < sequence->count ? sequence->tokens[index]
                         : past < canvas->length ? canvas->tokens[past]
                                                 : m->mask_token;
        b->positions[row] = scene_position(&s->scene, index);
    }
    for (uint32_t index = pass.wanted; index < pass.wanted_end; index++)
        b->selected[index - pass.wanted] = index - pass.first;
    b->sequences[0] = (StepSequence){0,
                                     rows,
                                     pass.first,
                                     sequence->slot,
                                     sequence->pages,
                                     .block = true,
                                     .canvas = uniform,
                                     uniform && canvas->step ? canvas->hints : NULL};
    b->step = (Step){
        rows,        m->plan.decode_always ? rows : 0, b->tokens, .positions = b->positions, b->sequences, 1,
        b->selected, pass.wanted_end - pass.wanted};
    m->steps++;
    return pager_step(m->pager, &b->step, error);
}

/* BD3LM's blocks are counted from where the prompt ends. */
static uint32_t block_end(const weir_model *m, uint32_t prompt, uint32_t index) {
    uint32_t block = m->model.diffusion.block;
    return index + block - (index + block - prompt % block) % block;
}

static bool take_canvas(weir_session *s, Error *error) {
    const Canvas *canvas = &s->denoising.canvas;
    s->denoising.begun = false;
    for (uint32_t i = 0; i < canvas->length && !generation_finish(s->generation); i++)
        if (!session_take_token(s, canvas->tokens[i], error)) return false;
    return true;
}

static void log_canvas(const weir_model *m, const Canvas *canvas) {
    enum { SHOWN = 32 };
    Buffer ids = {0};
    for (uint32_t i = 0; i < MIN(canvas->length, SHOWN); i++) buffer_printf(&ids, " %d", canvas->tokens[i]);
    log_line(&m->log, LOG_DEBUG, "canvas after step %u:%.*s", canvas->step, (int)ids.size,
             ids.size ? ids.data : "");
    buffer_free(&ids);
}

static bool denoise(weir_session *s, Error *error) {
    weir_model *m = s->model;
    Denoising *d = &s->denoising;
    DiffusionKind kind = m->model.diffusion.kind;
    uint32_t count = s->sequence.count;
    if (kind == DIFFUSION_MASKED_BLOCKS && d->settled < count) {
        Pass pass = {d->settled, block_end(m, s->progress.prompt_tokens, d->settled)};
        d->settled = pass.end;
        return run_pass(s, pass, error);
    }
    s->progress.prefilled_tokens = s->progress.prompt_tokens;
    if (!d->begun) begin_canvas(s);
    uint32_t end = count + d->canvas.length;
    if (!run_pass(s,
                  kind == DIFFUSION_MASKED ? (Pass){0, d->round_end, count, end}
                                           : (Pass){count, end, count, end},
                  error))
        return false;
    if (generation_weighs_labels(s->generation)) {
        int32_t token;
        return generation_choose(s->generation, &(LogitRow){m->device, &m->model, 0, m->logits}, &token,
                                 error) &&
               session_take_token(s, token, error);
    }
    bool done;
    if (!m->device->api->read(m->device, m->model.logits, 0, d->canvas.length, m->logits, error) ||
        !canvas_update(&d->canvas, m->logits, m->model.vocabulary, m->plan.config.threads, &done, error))
        return false;
    log_canvas(m, &d->canvas);
    return !done || take_canvas(s, error);
}

void diffusion_step(weir_model *m) {
    weir_session *next = NULL;
    for (uint32_t i = 0; i < m->session_count; i++) {
        weir_session *s = m->sessions[i];
        const Sequence *sequence = &s->sequence;
        bool ready = sequence->attached && session_wants_rows(s) &&
                     (model_unmasks(&m->model) || sequence->computed == sequence->count);
        if (ready && (!next || s->served_at < next->served_at)) next = s;
    }
    if (!next) return;
    Error error;
    double start = system_seconds();
    if (!next->priming && !denoise(next, &error))
        session_fail(next, &error);
    else if (next->priming || generation_finish(next->generation))
        session_finish(next, WEIR_FINISH_END);
    next->served_at = m->steps;
    next->progress.decode_seconds += system_seconds() - start;
}

/* A pass runs as often as it takes to read all its rows. */
bool diffusion_score(weir_session *s, uint32_t first, ValueId value, float *out, Error *error) {
    weir_model *m = s->model;
    uint32_t count = s->sequence.count;
    if (!admission_force(s, 0, error)) return false;
    for (Pass pass = {0}; pass.end < count; pass.first = pass.end) {
        pass.end = m->model.diffusion.kind == DIFFUSION_MASKED ? count : block_end(m, count, pass.first);
        pass.wanted_end = MIN(MAX(first, pass.first), pass.end);
        do {
            pass.wanted = pass.wanted_end;
            pass.wanted_end = MIN(pass.wanted + m->plan.config.max_selected, pass.end);
            uint32_t rows = pass.wanted_end - pass.wanted;
            if (!run_pass(s, pass, error) ||
                (rows && !m->device->api->read(m->device, value, 0, rows, out, error)))
                return false;
            out += (size_t)rows * value_width(&m->model.program, value);
        } while (pass.wanted_end < pass.end);
    }
    return true;
}
