#include "device/cuda/batch.h"

#include "base/parallel.h"
#include "device/cuda/status.h"
#include "program/sources.h"

enum { GIVEN_RUN = 64 }; /* rows that a thread makes at a time */

bool batcher_open(Batcher *b, const DeviceConfig *c, Error *error) {
    uint64_t bytes =
        (uint64_t)c->max_rows * (sizeof(BatchRow) + sizeof(Rows)) + c->max_selected * sizeof(uint32_t) +
        c->max_sequences * (sizeof(BatchSequence) + ceil_div(c->max_context, PAGE_TOKENS) * sizeof(uint32_t));
    if (!(b->history = mem_alloc(MAX(c->slots, 1), sizeof *b->history))) return fail_memory(error);
    return cuda_ok(cudaMallocHost((void **)&b->pinned, bytes), "allocating memory", error) &&
           cuda_ok(cudaEventCreateWithFlags(&b->sent, cudaEventDisableTiming), "starting", error) &&
           cuda_allocate(&b->on_gpu, bytes, "a step's inputs", error);
}

void batcher_close(Batcher *b) {
    if (b->sent) cudaEventDestroy(b->sent);
    cudaFreeHost(b->pinned);
    cudaFree(b->on_gpu);
    mem_free(b->history);
}

static uint32_t page_count(const StepSequence *sequence) {
    return (uint32_t)ceil_div((uint64_t)sequence->index + sequence->rows, PAGE_TOKENS);
}

static bool sequences_fit(const Step *step, const DeviceConfig *config, const Compiled *compiled,
                          bool paged) {
    uint64_t row = 0;
    for (const StepSequence *s = step->sequences; s < step->sequences + step->sequence_count; s++) {
        if (s->first_row != row || s->rows == 0 || (uint64_t)s->index + s->rows > config->max_context ||
            (compiled->slot_bytes && s->slot >= config->slots) ||
            (row < step->decode_rows && row + s->rows > step->decode_rows) ||
            (compiled->has_tails && s->rows > MOST_TAILED_ROWS) ||
            (s->tentative && row + s->rows > MIN(step->decode_rows, DECODE_TILE)))
            return false;
        for (uint32_t i = 0; paged && i < page_count(s); i++)
            if (s->pages[i] >= config->pages) return false;
        row += s->rows;
    }
    return row == step->rows;
}

static bool step_fits(const Step *step, const DeviceConfig *config, const Compiled *compiled, bool paged) {
    if (step->rows > config->max_rows || step->decode_rows > step->rows ||
        (step->kind == STEP_REPLAY && (uint64_t)step->logged_row + step->rows > DECODE_TILE) ||
        step->sequence_count > config->max_sequences || step->selected_count > config->max_selected)
        return false;
    for (uint32_t i = 0; i < step->selected_count; i++)
        if (step->selected[i] >= step->rows) return false;
    return sequences_fit(step, config, compiled, paged);
}

static bool send_rows(const Step *step, const Embed *embed, Rows rows, size_t first, const Gpu *gpu,
                      Error *error) {
    if (first + rows.count > step->embedding_count)
        return fail(error, ERROR_INVALID_ARGUMENT, "embedding %zu is out of range", first + rows.count - 1);
    size_t bytes = sizeof(float) * embed->width, stride = MAX(step->embedding_stride, embed->width);
    float *to = embed->out + (size_t)rows.first * embed->width;
    const float *from = step->embeddings + first * stride + (size_t)embed->part * embed->width;
    return cuda_ok(stride == embed->width
                       ? cudaMemcpyAsync(to, from, bytes * rows.count, cudaMemcpyHostToDevice, gpu->stream)
                       : cudaMemcpy2DAsync(to, bytes, from, stride * sizeof(float), bytes, rows.count,
                                           cudaMemcpyHostToDevice, gpu->stream),
                   "starting a step", error);
}

static bool check_runs(const Step *step, SelectOp select, Error *error) {
    for (uint32_t i = 0; i < step->selected_count; i++)
        if ((uint64_t)step->selected[i] + select.followers >= step->rows)
            return fail(error, ERROR_INVALID_ARGUMENT, "a run of selected rows goes past the step");
    return true;
}

static bool check_positions(const Step *step, const Embed *lookup, Error *error) {
    for (const Position *p = step->positions; p < step->positions + step->rows; p++)
        if ((uint32_t)p->axis[lookup->by] >= lookup->rows)
            return fail(error, ERROR_INVALID_ARGUMENT, "position %d is out of range", p->axis[lookup->by]);
    return true;
}

/* Checks the tokens, and writes the rows that are given as embeddings, in runs. */
static bool send_embeddings(const Step *step, const Embed *embed, const Gpu *gpu, Error *error) {
    for (uint32_t row = 0, run; row < step->rows; row += run) {
        int64_t token = step->tokens[row];
        for (run = 1; token < 0 && row + run < step->rows && step->tokens[row + run] == token - run;) run++;
        if (MAX(token, 0) + embed->shift >= embed->rows)
            return fail(error, ERROR_INVALID_ARGUMENT, "token %d is out of range", step->tokens[row]);
        if (token < 0 && embed->by == BY_TOKEN &&
            !send_rows(step, embed, (Rows){row, run}, (size_t)(-1 - token), gpu, error))
            return false;
    }
    return true;
}

typedef struct Giving {
    const Given *given;
    const Step *step;
} Giving;

static bool make_rows(void *context, size_t run, uint32_t worker, Error *error) {
    (void)worker;
    const Given *g = ((Giving *)context)->given;
    const Step *step = ((Giving *)context)->step;
    for (size_t row = run * GIVEN_RUN; row < MIN((run + 1) * GIVEN_RUN, step->rows); row++)
        if (!source_read(g->program, g->op, step, (uint32_t)row,
                         g->staged + row * value_width(g->program, g->op->out), error))
            return false;
    return true;
}

/* A prompt's reads keep the disk busy by coming from many threads. */
static bool send_given(const Step *step, const Given *g, uint32_t threads, const Gpu *gpu, Error *error) {
    size_t runs = ceil_div(step->rows, GIVEN_RUN);
    if (runs < threads) sources_read_ahead(g->program, step);
    return parallel_for((uint32_t)MIN(runs, threads), runs, make_rows, &(Giving){g, step}, error) &&
           cuda_ok(cudaMemcpyAsync(g->out, g->staged, step->rows * value_row_bytes(g->program, g->op->out),
                                   cudaMemcpyHostToDevice, gpu->stream),
                   "starting a step", error);
}

static bool send_source(const Step *step, const Instruction *in, uint32_t threads, const Gpu *gpu,
                        Error *error) {
    switch (in->kind) {
    case OP_NGRAMS:
    case OP_CANVAS: return send_given(step, &in->given, threads, gpu, error);
    case OP_EMBED: return send_embeddings(step, &in->embed, gpu, error);
    case OP_INPUT: return send_rows(step, &in->embed, (Rows){0, step->rows}, 0, gpu, error);
    case OP_SELECT: return check_runs(step, in->rowwise.select, error);
    case OP_LOOKUP: return check_positions(step, &in->embed, error);
    default: return true;
    }
}

/* A tile's worth of prefill rows is faster through the decode kernels too. */
static RowSplit split_rows(uint32_t decode, uint32_t total) {
    return (RowSplit){total - decode <= DECODE_TILE ? total : decode, total};
}

static const void *gpu_copy_of(const Batcher *b, const void *pinned) {
    return b->on_gpu + ((const uint8_t *)pinned - b->pinned);
}

/* Returns the bytes to send. */
static size_t fill_batch(Batcher *b, const Step *step, bool paged, bool recurrent) {
    Batch *batch = &b->batch;
    *batch = (Batch){.split = split_rows(step->decode_rows, step->rows),
                     .sequence_split = {0, step->sequence_count},
                     .logged_rows = recurrent ? step_logged_rows(step) : 0};
    BatchRow *rows = (BatchRow *)b->pinned;
    BatchSequence *sequences = (BatchSequence *)(rows + step->rows);
    uint32_t *selected = (uint32_t *)(sequences + step->sequence_count), decode_selected = 0;
    Rows *tiles = (Rows *)(selected + step->selected_count);
    for (uint32_t i = 0; i < step->selected_count; i++)
        decode_selected += (selected[i] = step->selected[i]) < batch->split.decode;
    batch->selected_split = split_rows(decode_selected, step->selected_count);

    for (uint32_t i = 0; i < step->sequence_count; i++) {
        const StepSequence *s = &step->sequences[i];
        sequences[i] = (BatchSequence){{s->first_row, s->rows},
                                       s->index,
                                       s->slot,
                                       batch->query_tile_count,
                                       recurrent ? b->history[s->slot] : 0,
                                       s->tentative,
                                       s->block,
                                       s->canvas};
        bool decodes = s->first_row < batch->split.decode;
        batch->sequence_split.decode += decodes;
        for (uint32_t r = 0; !decodes && r < s->rows; r += QUERY_TILE_ROWS)
            tiles[batch->query_tile_count++] = (Rows){s->first_row + r, MIN(s->rows - r, QUERY_TILE_ROWS)};
    }
    uint32_t *pages = (uint32_t *)(tiles + batch->query_tile_count), page_total = 0;
    for (uint32_t i = 0; i < step->sequence_count; i++) {
        const StepSequence *s = &step->sequences[i];
        for (uint32_t r = 0, row = s->first_row; r < s->rows; r++, row++)
            rows[row] = (BatchRow){step->tokens ? step->tokens[row] : 0,
                                   step->positions ? step->positions[row] : (Position){{0}},
                                   s->index + r,
                                   i,
                                   page_total,
                                   s->words ? s->words[r] : 0};
        for (uint32_t page = 0; paged && page < page_count(s); page++) pages[page_total++] = s->pages[page];
    }
    for (uint32_t i = 0; i < page_total; i++) b->pages_used = MAX(b->pages_used, pages[i] + 1);
    batch->rows = gpu_copy_of(b, rows);
    batch->sequences = gpu_copy_of(b, sequences);
    batch->selected = gpu_copy_of(b, selected);
    batch->query_tiles = gpu_copy_of(b, tiles);
    batch->pages = gpu_copy_of(b, pages);
    return (size_t)((uint8_t *)(pages + page_total) - b->pinned);
}

bool batcher_stage(Batcher *b, const Step *step, const DeviceConfig *config, const Compiled *compiled,
                   const Gpu *gpu, Error *error) {
    bool paged = step->kind != STEP_REPLAY && compiled->page_bytes;
    if (!step_fits(step, config, compiled, paged))
        return fail(error, ERROR_INVALID_ARGUMENT,
                    "the step does not fit the limits that the device was opened with");
    if (!cuda_ok(cudaEventSynchronize(b->sent), "running a step", error)) return false;
    Rows own = instructions_of(compiled, step);
    for (uint32_t i = own.first; step->kind != STEP_REPLAY && i < own.first + own.count; i++)
        if (!send_source(step, &compiled->instructions[i], MAX(config->threads, 1), gpu, error)) return false;

    b->bytes = fill_batch(b, step, paged, compiled->slot_bytes > 0);
    return true;
}

void batcher_send(Batcher *b, Gpu *gpu) {
    gpu_note(gpu, cudaMemcpyAsync(b->on_gpu, b->pinned, b->bytes, cudaMemcpyHostToDevice, gpu->stream));
    gpu_note(gpu, cudaEventRecord(b->sent, gpu->stream));
}

void batcher_complete(Batcher *b, const Step *step) {
    for (uint32_t i = 0; step->kind != STEP_DRAFT && i < step->sequence_count; i++)
        b->history[step->sequences[i].slot] ^= !step->sequences[i].tentative;
}
