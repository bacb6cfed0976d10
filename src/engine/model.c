/* Opening a model, and the calls that need no session. */
#include "base/size.h"
#include "base/system.h"
#include "device/loader.h"
#include "engine/advice.h"
#include "engine/engine.h"

static bool open_text(weir_model *m, const weir_model_options *o, const Log *log, Error *error) {
    m->info.first_token = -1;
    m->tokenizer = tokenizer_open(m->checkpoint, log, error);
    if (!m->tokenizer) return error->code == ERROR_NOT_FOUND && !o->tokenizer_only;
    const TokenizerInfo *info = tokenizer_info(m->tokenizer);
    if (info->add_bos) m->info.first_token = info->bos;

    Arena scratch = {0};
    Str source = str_of_text(o->chat_template);
    bool ok = source.data || chat_template_source(m->checkpoint, &scratch, &source, error);
    if (ok) chat_open(&m->chat, m->tokenizer, source);
    m->info.has_chat_template = source.data != NULL;
    arena_free(&scratch);
    return ok;
}

/* Models round their vocabulary up, and the extra rows of the head are not zero. */
static uint32_t count_live_tokens(const weir_model *m) {
    uint32_t count = m->model.vocabulary;
    while (m->tokenizer && count > 1 && tokenizer_piece(m->tokenizer, (int32_t)count - 1).size == 0) count--;
    return count;
}

static bool check_tokenizer_fits(const weir_model *m, Error *error) {
    /* Added tokens past the embedding are common, and harmless until one is used. */
    uint32_t size = m->tokenizer ? tokenizer_size(m->tokenizer) : 0;
    while (size > m->model.vocabulary &&
           tokenizer_find(m->tokenizer, tokenizer_piece(m->tokenizer, (int32_t)size - 1)) >= 0)
        size--;
    return size <= m->model.vocabulary ||
           fail(error, ERROR_BAD_MODEL, "%s: the tokenizer has %u tokens, but the model's vocabulary only %u",
                m->checkpoint->path, tokenizer_size(m->tokenizer), m->model.vocabulary);
}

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
    info->weight_bytes = sizes.dense_bytes + sizes.table_bytes + sizes.expert_bytes;
    info->weight_bytes_per_token = sizes.dense_bytes + sizes.routed_bytes;
}

static bool open_device(weir_model *m, const weir_model_options *o, const Log *log, Error *error) {
    double start = system_seconds();
    if (!plan_make(&m->model, o, &m->plan, error)) return false;
    describe(m);
    m->device = m->plan.api->open(&m->model.program, &m->plan.config, error);
    if (!m->device || !device_place_all_experts(m->device, &m->model.program, error)) return false;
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
    if (o->tokenizer_only) return open_text(m, o, &log, error);

    if (!model_build(m->checkpoint, NULL, &m->model, error) || !open_text(m, o, &log, error) ||
        !check_tokenizer_fits(m, error) ||
        !advice_read(m->checkpoint, m->model.family, &log, &m->sampling, error))
        return false;
    m->live_tokens = count_live_tokens(m);
    return open_device(m, o, &log, error);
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
    if (m->device) m->device->api->close(m->device);
    chat_close(&m->chat);
    if (m->tokenizer) tokenizer_close(m->tokenizer);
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
    const Sampling *s = &model->sampling;
    weir_sampling ours = {
        sizeof ours,         s->temperature,      s->top_k, s->top_p, s->min_p, s->repeat_penalty,
        s->presence_penalty, s->frequency_penalty};
    api_give_result(sampling, &ours, sizeof ours);
}

static bool has_tokenizer(const weir_model *model, Error *error) {
    if (model->tokenizer) return true;
    error_set(error, ERROR_NOT_FOUND, "%s has no tokenizer", model->checkpoint->path);
    return fail_remedy(error, "Add the model's tokenizer.json, or give token ids.");
}

bool model_prompt(const weir_model *model, const weir_conversation *conversation, Prompt *prompt,
                  Error *error) {
    *prompt = (Prompt){0};
    return has_tokenizer(model, error) &&
           chat_prompt(&model->chat, &conversation->conversation, prompt, error);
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
    bool ok = has_tokenizer(model, &error) &&
              tokenizer_encode(model->tokenizer, str_of_text(text), NULL, 0, &list, &error);
    return give_tokens(ok, &list, tokens, count, &error);
}

weir_status weir_tokenize_chat(const weir_model *model, const weir_conversation *conversation,
                               int32_t **tokens, size_t *count) {
    Error error;
    Prompt prompt;
    bool ok = model_prompt(model, conversation, &prompt, &error);
    return give_tokens(ok, &prompt.tokens, tokens, count, &error);
}
