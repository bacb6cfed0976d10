/* Opening a model, and the calls that need no session. */
#include "base/size.h"
#include "base/system.h"
#include "engine/advice.h"
#include "engine/engine.h"

static void describe(weir_model *m) {
    ProgramSizes sizes = program_sizes(&m->model.program);
    weir_model_info *info = &m->info;
    info->architecture = m->model.family->architecture;
    info->device = m->plan.api->name;
    info->device_name = m->plan.machine.description;
    info->layers = m->model.layers;
    info->width = m->model.width;
    info->vocabulary = m->model.vocabulary;
    info->trained_context = m->model.context;
    info->max_context = m->plan.config.max_context;
    info->prefill_chunk = m->plan.prefill_chunk;
    info->threads = m->plan.config.threads;
    info->ram_bytes = m->plan.ram_bytes;
    info->vram_bytes = m->plan.vram_bytes;
    info->format = "";
    info->weight_bytes = sizes.dense_bytes + sizes.table_bytes + sizes.expert_bytes;
    info->weight_bytes_per_token = sizes.dense_bytes + sizes.routed_bytes;
}

static bool open_device(weir_model *m, const weir_model_options *o, const Log *log, Error *error) {
    double start = system_seconds();
    if (!plan_make(&m->model, o, &m->plan, error)) return false;
    describe(m);
    if (!(m->pager = pager_open(&m->model, &m->plan, error))) return false;
    m->device = pager_device(m->pager);
    const weir_model_info *info = &m->info;
    log_line(log, LOG_INFO, "%s, %.2f GB, on %s (%s), context %u; loaded in %.1f s", info->architecture,
             (double)info->weight_bytes / 1e9, info->device, o->kernels ? o->kernels : info->device_name,
             info->max_context, system_seconds() - start);
    return page_pool_open(&m->pages, m->plan.config.pages, error) && scheduler_open(m, error);
}

static bool open_model(weir_model *m, const char *name, const weir_model_options *o, Error *error) {
    Log log = {o->log, o->user};
    if (!(m->checkpoint = api_open_checkpoint(name, o->store, o->file, error))) return false;
    m->info = (weir_model_info){m->checkpoint->path, "", "", ""};
    if (o->tokenizer_only) return voice_open(&m->voice, m->checkpoint, 0, o, &m->info, error);
    return model_build(m->checkpoint, NULL, &m->model, error) &&
           voice_open(&m->voice, m->checkpoint, m->model.vocabulary, o, &m->info, error) &&
           advice_read(m->checkpoint, m->model.family, &log, &m->voice.sampling, error) &&
           open_device(m, o, &log, error);
}

weir_status weir_model_open(const char *name, const weir_model_options *options, weir_model **model) {
    Error error;
    weir_model_options o;
    weir_model *m = mem_alloc(1, sizeof *m);
    if (m) pthread_mutex_init(&m->lock, NULL);
    bool ok = (m || fail_memory(&error)) && api_take_options(&o, sizeof o, options, &error) &&
              open_model(m, name, &o, &error);
    if (!ok) weir_model_close(m);
    *model = ok ? m : NULL;
    return api_result(ok, &error);
}

void weir_model_close(weir_model *m) {
    if (!m) return;
    page_pool_close(&m->pages);
    pager_close(m->pager);
    voice_close(&m->voice);
    model_free(&m->model);
    checkpoint_close(m->checkpoint);
    arena_free(&m->arena);
    pthread_mutex_destroy(&m->lock);
    mem_free(m);
}

const weir_model_info *weir_model_get_info(const weir_model *model) {
    return &model->info;
}

void weir_model_get_sampling(const weir_model *model, weir_sampling *sampling) {
    const Sampling *s = &model->voice.sampling;
    weir_sampling ours = {
        sizeof ours,         s->temperature,      s->top_k, s->top_p, s->min_p, s->repeat_penalty,
        s->presence_penalty, s->frequency_penalty};
    api_give_result(sampling, &ours, sizeof ours);
}

static weir_status give_tokens(bool ok, TokenList *list, int32_t **tokens, size_t *count,
                               const Error *error) {
    if (!ok) token_list_free(list);
    *tokens = ok ? list->ids : NULL;
    *count = ok ? list->count : 0;
    return api_result(ok, error);
}

weir_status weir_tokenize(const weir_model *model, weir_text text, int32_t **tokens, size_t *count) {
    Error error;
    TokenList list = {0};
    bool ok = voice_encode(&model->voice, str_of_text(text), &list, &error);
    return give_tokens(ok, &list, tokens, count, &error);
}

weir_status weir_tokenize_chat(const weir_model *model, const weir_conversation *conversation,
                               int32_t **tokens, size_t *count) {
    Error error;
    Prompt prompt;
    bool ok = voice_prompt(&model->voice, conversation, &prompt, &error);
    return give_tokens(ok, &prompt.tokens, tokens, count, &error);
}

weir_text weir_token_text(const weir_model *model, int32_t token) {
    Str piece = model->voice.tokenizer ? tokenizer_piece(model->voice.tokenizer, token) : STR("");
    return (weir_text){piece.data, piece.size};
}

void weir_model_get_stats(weir_model *model, weir_model_stats *stats) {
    pthread_mutex_lock(&model->lock);
    PagerCounts counts = model->pager ? pager_counts(model->pager) : (PagerCounts){0};
    pthread_mutex_unlock(&model->lock);
    weir_model_stats ours = {sizeof ours, .expert_hits = counts.expert_hits,
                             .expert_misses = counts.expert_misses, .disk_bytes = counts.disk_bytes};
    api_give_result(stats, &ours, sizeof ours);
}
