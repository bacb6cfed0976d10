/* Opening a model, and the calls that need no session. */
#include "base/size.h"
#include "engine/advice.h"
#include "engine/engine.h"
#include "engine/placement/choice.h"

/* Counts the weights, and names the format that most of their bytes have. */
static void describe_weights(const Checkpoint *checkpoint, weir_model_info *info) {
    uint64_t bytes[FORMAT_COUNT] = {0};
    Format commonest = 0;
    for (size_t n = 0; n < checkpoint->tensor_count; n++) {
        const Tensor *t = &checkpoint->tensors[n];
        uint64_t count = 1;
        for (int i = 0; i < TENSOR_MAX_RANK; i++) count *= t->dims[i];
        info->parameters += count;
        if (!t->unsupported && (bytes[t->format] += t->bytes) > bytes[commonest]) commonest = t->format;
    }
    info->format = format_traits(commonest)->name;
}

static uint64_t weights_in(const Plan *plan, Tier tier) {
    return plan->bytes[tier][PART_WEIGHTS] + plan->bytes[tier][PART_EXPERTS];
}

static void describe_senses(weir_model *m) {
    const Optics *optics = &m->vision->optics;
    m->info.has_vision = optics_has(optics, SENSE_SIGHT);
    m->info.has_video = optics->outlines[SENSE_SIGHT].most_frames > 0;
    m->info.has_audio = optics_has(optics, SENSE_HEARING);
}

static void describe(weir_model *m) {
    ProgramSizes sizes = program_sizes(model_whole_program(m));
    weir_model_info *info = &m->info;
    info->architecture = m->model.family->architecture;
    info->device = m->plan.api->name;
    info->device_name = m->plan.machine.description;
    info->layers = m->model.layers;
    info->width = m->model.width;
    info->embedding_width = m->model.pooling ? m->model.width : 0;
    info->vocabulary = m->model.vocabulary;
    info->trained_context = m->model.context;
    info->max_context = m->plan.config.max_context;
    info->prefill_chunk = m->plan.prefill_chunk;
    info->threads = m->plan.config.threads;
    info->ram_bytes = m->plan.ram_bytes;
    info->vram_bytes = m->plan.vram_bytes;
    describe_senses(m);
    info->weight_bytes = sizes.dense_bytes + sizes.table_bytes + sizes.expert_bytes + sizes.draft_bytes;
    info->weight_bytes_per_token = sizes.dense_bytes + sizes.routed_bytes;
    info->vram_weight_bytes = weights_in(&m->plan, TIER_VRAM);
    info->ram_weight_bytes = weights_in(&m->plan, TIER_RAM);
    info->disk_weight_bytes = weights_in(&m->plan, TIER_DISK);
}

static bool make_plan(weir_model *m, const weir_model_options *o, Error *error) {
    if (!drafting_open(m, o, error)) return false;
    const weir_model *drafter = m->drafting.small.model;
    Companions companions = {m->vision->optics.bytes, drafter ? drafter->plan.ram_bytes : 0,
                             drafter ? drafter->plan.vram_bytes : 0};
    if (!plan_make(&m->model, companions, o, &m->plan, error)) return false;
    optics_follow(&m->vision->optics, &m->plan);
    return true;
}

static bool join_ranks(weir_model *m, Error *error) {
    Relay *relay = relay_open(m->split.ranks, &m->split.share, &m->model, &m->plan, m->pager, error);
    return relay && (m->pager = pager_around(m->pager, relay_device(relay), error));
}

static bool load(weir_model *m, const char *cache_file, Error *error) {
    if (draft_model_load(&m->drafting.small, error)) m->pager = pager_open(&m->model, &m->plan, error);
    if (m->split.ranks ? !join_ranks(m, error) : !m->pager) return false;
    m->device = pager_device(m->pager);
    describe(m);
    return scheduler_open(m, error) && (m->model.pooling || prefix_cache_open(m, cache_file, error));
}

static bool find_vision(weir_model *m, const char *name, const weir_model_options *o, Error *error) {
    return vision_find(m->vision, name, m->checkpoint, &m->model, m->voice.tokenizer, o, error);
}

/* The outline is enough to count an image's tokens, and the tokenizer serves even without that. */
static bool open_for_tokens(weir_model *m, const char *name, weir_model_options o, Error *error) {
    if (!voice_open(&m->voice, m->checkpoint, 0, &o, &m->info, error)) return false;
    if (!model_build(m->checkpoint, (Reading){.outline = true}, &m->model, error)) m->model = (Model){0};
    o.vision = false;
    o.log = NULL;
    bool ok = find_vision(m, name, &o, error) &&
              vision_open(m->vision, o.media_live ? o.media_live : MOST_MEDIA_BYTES, &o, error);
    if (ok) describe_senses(m);
    return ok;
}

static bool read_model(weir_model *m, const weir_model_options *o, Error *error) {
    return drafting_find(&m->drafting, o, error) &&
           model_read(m->checkpoint, m->drafting.companion, o, false, &m->model, error) &&
           voice_open(&m->voice, m->checkpoint, m->model.vocabulary, o, &m->info, error) &&
           diffusion_open(m, o, error) &&
           advice_read(m->checkpoint, m->model.family, &m->log, &m->voice.sampling, error);
}

static weir_model *model_new(const char *name, const weir_model_options *o, Error *error) {
    weir_model *m = mem_alloc(1, sizeof *m);
    if (!m) return (void)fail_memory(error), NULL;
    turns_open(&m->lock);
    pthread_mutex_init(&m->brief_lock, NULL);
    m->log = (Log){o->log, o->user};
    m->kv_dtype = o->kv_dtype;
    m->yarn_factor = MAX(o->rope_yarn_factor, 1);
    m->vision = ARENA_NEW(&m->arena, Vision, 1);
    if (!(m->vision || fail_memory(error)) || !(m->checkpoint = choose_checkpoint(name, o, error))) {
        weir_model_close(m);
        return NULL;
    }
    m->info = (weir_model_info){m->checkpoint->path, "", "", ""};
    describe_weights(m->checkpoint, &m->info);
    return m;
}

weir_model *model_prepare(const char *name, const weir_model_options *options, Error *error) {
    weir_model *m = model_new(name, options, error);
    if (m && read_model(m, options, error) && make_plan(m, options, error)) return m;
    weir_model_close(m);
    return NULL;
}

bool model_load(weir_model *model, Error *error) {
    return load(model, NULL, error);
}

static bool plan_all(weir_model *m, const weir_model_options *o, Error *error) {
    return make_plan(m, o, error) && vision_open(m->vision, m->plan.media_live, o, error);
}

static bool plan_share(weir_model *m, weir_model_options o, Error *error) {
    Split *split = &m->split;
    return split_summon(split, m->checkpoint->path, &m->model, &o, error) &&
           split_meet(split, true, m->checkpoint, &m->model, &o, error) &&
           split_settle(split, split_divide(split, &m->model, &o, error) && plan_all(m, &o, error), &m->plan,
                        error);
}

static bool open_model(weir_model *m, const char *name, const weir_model_options *o, Error *error) {
    if (o->tokenizer_only) return open_for_tokens(m, name, *o, error);
    return read_model(m, o, error) && find_vision(m, name, o, error) &&
           (ranks_asked(o) > 1 ? plan_share(m, *o, error) : plan_all(m, o, error)) &&
           load(m, o->prefix_cache_file, error);
}

weir_status weir_model_open(const char *name, const weir_model_options *options, weir_model **model) {
    Error error;
    weir_model_options o;
    bool valid =
        api_take_options(&o, sizeof o, options, &error) && split_check(&o, !o.tokenizer_only, &error);
    weir_model *m = valid ? model_new(name, &o, &error) : NULL;
    bool ok = m && open_model(m, name, &o, &error);
    if (ok)
        roster_publish_stats(m);
    else
        weir_model_close(m);
    *model = ok ? m : NULL;
    return api_result(ok, &error);
}

void weir_model_close(weir_model *m) {
    if (!m) return;
    follow_log_totals(m);
    drafting_close(m);
    prefix_cache_close(m);
    pager_close(m->pager);
    if (m->vision) vision_close(m->vision);
    voice_close(&m->voice);
    model_free(&m->model);
    split_close(&m->split);
    checkpoint_close(m->drafting.companion);
    checkpoint_close(m->checkpoint);
    arena_free(&m->arena);
    turns_close(&m->lock);
    pthread_mutex_destroy(&m->brief_lock);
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
    Scene scene;
    bool ok = model_prompt(model, conversation, true, &prompt, &scene, &error);
    scene_free(&scene);
    return give_tokens(ok, &prompt.tokens, tokens, count, &error);
}

weir_text weir_token_text(const weir_model *model, int32_t token) {
    Str piece = model->voice.tokenizer ? tokenizer_piece(model->voice.tokenizer, token) : STR("");
    return (weir_text){piece.data, piece.size};
}
