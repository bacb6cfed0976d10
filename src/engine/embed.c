/* Embeddings: whole texts are packed into steps, with no padding, and each one's rows are pooled. */
#include <math.h>

#include "base/size.h"
#include "engine/engine.h"

typedef struct Work {
    weir_model *model;
    weir_embed_options options;
    size_t count;
    TokenList tokens; /* of all the texts */
    size_t *starts;   /* [count + 1], in `tokens` */
    float *rows;      /* of one text */
} Work;

static bool check_call(Work *w, Error *error) {
    const weir_model_info *info = &w->model->info;
    if (!info->embedding_width) {
        error_set(error, ERROR_UNSUPPORTED, "%s is not open as an embedding model", info->path);
        return fail_remedy(error, "Choose an encoder, such as sentence-transformers/all-MiniLM-L6-v2.");
    }
    if (!w->options.dimensions) w->options.dimensions = info->embedding_width;
    return w->options.dimensions <= info->embedding_width ||
           fail(error, ERROR_INVALID_ARGUMENT, "dimensions is %u, but the model's vectors have %u",
                w->options.dimensions, info->embedding_width);
}

/* Appends a text's tokens between the two that the model expects around it. */
static bool add_text(Work *w, Str text, Error *error) {
    const weir_model_info *info = &w->model->info;
    TokenList *tokens = &w->tokens;
    size_t start = tokens->count;
    if ((info->first_token >= 0 && !token_list_add(tokens, info->first_token, error)) ||
        !voice_encode(&w->model->voice, text, tokens, error))
        return false;
    int32_t closing = tokenizer_info(w->model->voice.tokenizer)->closing;
    size_t length = tokens->count - start + (closing >= 0);
    if (length == 0) return fail(error, ERROR_INVALID_ARGUMENT, "it has no tokens");
    if (length > info->max_context && !w->options.truncate) {
        error_set(error, ERROR_CONTEXT_EXCEEDED, "it has %zu tokens, and the model reads %u", length,
                  info->max_context);
        return fail_remedy(error, "Split the text, or ask for it to be cut with --truncate.");
    }
    if (length > info->max_context) tokens->count -= length - info->max_context;
    if (closing >= 0 && !token_list_add(tokens, closing, error)) return false;
    for (size_t i = start; i < tokens->count; i++)
        if ((uint32_t)tokens->ids[i] >= info->vocabulary)
            return fail(error, ERROR_INVALID_ARGUMENT, "it has token %d, which the model lacks",
                        tokens->ids[i]);
    return true;
}

static bool read_texts(Work *w, const weir_text *texts, Error *error) {
    size_t longest = 1;
    if (!(w->starts = mem_alloc(w->count + 1, sizeof *w->starts))) return fail_memory(error);
    for (size_t i = 0; i < w->count; i++) {
        if (!add_text(w, str_of_text(texts[i]), error))
            return fail_context(error, "text %zu of %zu", i + 1, w->count);
        w->starts[i + 1] = w->tokens.count;
        longest = MAX(longest, w->starts[i + 1] - w->starts[i]);
    }
    return (w->rows = mem_alloc(longest, w->model->model.width * sizeof(float))) || fail_memory(error);
}

/* Takes as many texts as fit, from `first` on. */
static Step fill_step(const Work *w, size_t first) {
    const Plan *plan = &w->model->plan;
    Batch *b = &w->model->batch;
    Step step = {
        .tokens = w->tokens.ids + w->starts[first], .positions = b->positions, .sequences = b->sequences};
    for (size_t i = first; i < w->count && step.sequence_count < plan->config.max_sequences; i++) {
        uint32_t rows = (uint32_t)(w->starts[i + 1] - w->starts[i]);
        if (step.rows + rows > plan->config.max_rows) break;
        b->sequences[step.sequence_count++] = (StepSequence){step.rows, rows};
        for (int32_t at = 0; at < (int32_t)rows; at++) b->positions[step.rows++] = (Position){{at, at, at}};
    }
    step.decode_rows = plan->decode_always ? step.rows : 0;
    return step;
}

static bool pool(const Work *w, const StepSequence *text, float *vector, Error *error) {
    const Model *model = &w->model->model;
    Device *device = w->model->device;
    uint32_t rows = model->pooling == POOLING_MEAN ? text->rows : 1, size = w->options.dimensions;
    uint32_t first = text->first_row + (model->pooling == POOLING_LAST ? text->rows - 1 : 0);
    if (!device->api->read(device, model->hidden, first, rows, w->rows, error)) return false;
    memcpy(vector, w->rows, size * sizeof *vector);
    for (size_t row = 1; row < rows; row++)
        for (size_t i = 0; i < size; i++) vector[i] += w->rows[row * model->width + i];
    double squares = 0;
    for (size_t i = 0; i < size; i++) squares += (double)vector[i] * vector[i];
    double divisor = model->unit_length ? MAX(sqrt(squares), 1e-12) : rows;
    for (size_t i = 0; i < size; i++) vector[i] = (float)(vector[i] / divisor);
    return isfinite(squares) || fail(error, ERROR_BAD_MODEL, "the model gave a value that is not a number");
}

/* Advances `*done`. The lock is held for one step, so that callers take turns. */
static bool run_step(const Work *w, size_t *done, float *vectors, Error *error) {
    weir_model *m = w->model;
    model_lock(m);
    Step step = fill_step(w, *done);
    bool ok = pager_step(m->pager, &step, error);
    for (uint32_t i = 0; ok && i < step.sequence_count; i++)
        ok = pool(w, &step.sequences[i], vectors + (*done)++ * w->options.dimensions, error);
    m->prefilled_tokens += step.rows;
    model_unlock(m);
    return ok;
}

weir_status weir_embed(weir_model *model, const weir_text *texts, size_t count,
                       const weir_embed_options *options, float *vectors, uint64_t *tokens) {
    Error error;
    Work w = {model, .count = count};
    const weir_embed_options *o = &w.options;
    bool ok = api_take_options(&w.options, sizeof *o, options, &error) && check_call(&w, &error) &&
              read_texts(&w, texts, &error);
    for (size_t done = 0; ok && done < count;)
        ok = (!o->progress || o->progress(o->user, "Embedding", done, count) ||
              fail(&error, ERROR_CANCELLED, "the embedding was cancelled")) &&
             run_step(&w, &done, vectors, &error);
    if (tokens) *tokens = ok ? w.tokens.count : 0;
    token_list_free(&w.tokens);
    mem_free(w.starts);
    mem_free(w.rows);
    return api_result(ok, &error);
}
