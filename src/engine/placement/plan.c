/* The budgets and devices that the routes are judged on, and the choice among them. */
#include <stdatomic.h>

#include "base/size.h"
#include "base/system.h"
#include "engine/placement/cards.h"
#include "engine/placement/estimate.h"
#include "engine/placement/survey.h"
#include "engine/placement/words.h"
#include "engine/ranks/division.h"
#include "text/tokenizer/fold.h"

enum {
    MAX_THREADS = 1024,
    MAX_SESSIONS = 1024,
    MAX_CHUNK = 65536,

    HEADROOM_SHARE = 16,
    RAM_HEADROOM_MIB = 4096, /* the most, by default */
    VRAM_HEADROOM_MIB = 512,
    LEAST_HEADROOM_MIB = 64
};

static const uint64_t MOST_AMOUNT = (uint64_t)1 << 56; /* sums of such amounts cannot overflow */

static _Atomic int64_t promised;

void survey_note_promise(int64_t bytes) {
    promised += bytes;
}

static bool insists_on_gpu(const weir_model_options *o) {
    return o->device > WEIR_DEVICE_CPU || o->gpus;
}

static bool check_options(const weir_model_options *o, Error *error) {
    const struct {
        const char *name;
        uint32_t value, most;
    } limits[] = {
        {"device", o->device, WEIR_DEVICE_WEBGPU},
        {"numerics", o->numerics, WEIR_NUMERICS_LOSSLESS},
        {"threads", o->threads, MAX_THREADS},
        {"max_sessions", o->max_sessions, MAX_SESSIONS},
        {"prefill_chunk", o->prefill_chunk, MAX_CHUNK},
        {"max_logit_rows", o->max_logit_rows, MAX_CHUNK},
        {"io", o->io, WEIR_IO_BUFFERED},
    };
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        if (limits[i].value > limits[i].most)
            return fail(error, ERROR_INVALID_ARGUMENT, "%s is %u, over its limit of %u", limits[i].name,
                        limits[i].value, limits[i].most);
    if (o->kv_capacity > INT32_MAX || (o->host_context > MOST_AMOUNT && o->host_context != WEIR_NONE))
        return fail(error, ERROR_INVALID_ARGUMENT, "kv_capacity or host_context is out of range");
    if (o->media_live > MOST_AMOUNT) return fail(error, ERROR_INVALID_ARGUMENT, "media_live is out of range");
    if (o->kv_capacity && o->kv_capacity < o->max_context) {
        error_set(error, ERROR_INVALID_ARGUMENT, "a context of %u tokens does not fit a KV capacity of %u",
                  o->max_context, (uint32_t)o->kv_capacity);
        return fail_remedy(error, "Raise --kv-capacity, or leave out --max-context.");
    }
    if (o->device == WEIR_DEVICE_CPU && o->gpus)
        return fail(error, ERROR_INVALID_ARGUMENT, "--device cpu and --gpus exclude each other");
    if (o->numerics == WEIR_NUMERICS_LOSSLESS && insists_on_gpu(o)) {
        error_set(error, ERROR_INVALID_ARGUMENT, "the lossless route runs on the CPU only");
        return fail_remedy(error, "Leave out --lossless or %s.", o->gpus ? "--gpus" : "--device");
    }
    return true;
}

static bool choose_sight(const Checkpoint *checkpoint, const weir_model_options *o, Model *model,
                         Error *error) {
    if (!model_unmasks(model) && o->diffusion_sight) {
        model_free(model);
        return fail(error, ERROR_INVALID_ARGUMENT, "--diffusion-sight needs a masked diffusion model");
    }
    if (!model_unmasks(model)) return true;
    bool blocks = o->diffusion_sight ? o->diffusion_sight == WEIR_SIGHT_BLOCKS
                                     : strcasestr(checkpoint->path, "bd3lm") != NULL;
    if (blocks) model->diffusion.kind = DIFFUSION_MASKED_BLOCKS;
    if (!o->diffusion_sight)
        log_line(&(Log){o->log, o->user}, LOG_INFO,
                 "going by its name, this is %s; --diffusion-sight overrides that",
                 blocks ? "a BD3LM" : "an MDLM");
    return true;
}

bool model_read(const Checkpoint *checkpoint, const Checkpoint *drafter, const weir_model_options *o,
                bool outline, Model *model, Error *error) {
    static const KvFormat formats[][2] = {
        [WEIR_KV_INT8] = {KV_INT8, KV_INT8},  [WEIR_KV_FP8] = {KV_FP8, KV_FP8},
        [WEIR_KV_NVFP4] = {KV_FP4, KV_FP4},   [WEIR_KV_K8V4] = {KV_FP8, KV_FP4},
        [WEIR_KV_K4V2] = {KV_LLOYD4, KV_VQ2}, [WEIR_KV_VQ2] = {KV_VQ2, KV_VQ2}};
    float yarn = o->rope_yarn_factor;
    if ((unsigned)o->kv_dtype >= COUNT_OF(formats))
        return fail(error, ERROR_INVALID_ARGUMENT, "kv_dtype is out of range");
    if (yarn != 0 && !(yarn >= 1 && yarn <= 4))
        return fail(error, ERROR_INVALID_ARGUMENT, "rope_yarn_factor is %g, and must be from 1 to 4", yarn);
    if (o->kv_dtype && o->numerics == WEIR_NUMERICS_LOSSLESS) {
        error_set(error, ERROR_INVALID_ARGUMENT, "the lossless route does not round keys and values");
        return fail_remedy(error, "Leave out --lossless or --kv-dtype.");
    }
    Reading reading = {
        NULL,    outline,          yarn,           formats[o->kv_dtype][0], formats[o->kv_dtype][1],
        drafter, o->lm_head_draft, o->max_context, o->ngram_volume,         .fold_tokens = tokenizer_fold};
    if (ranks_asked(o) <= 1) reading.mmproj = o->mmproj; /* other ranks are not told of it */
    DrafterKind own = drafter || o->draft_model ? DRAFTER_NONE : drafter_kind(checkpoint);
    bool has_own = own == DRAFTER_MTP || own == DRAFTER_DSPARK;
    if (has_own &&
        (o->spec == WEIR_SPEC_AUTO || o->spec == (own == DRAFTER_MTP ? WEIR_SPEC_MTP : WEIR_SPEC_DSPARK)))
        reading.drafter = checkpoint;
    if (model_build(checkpoint, reading, model, error)) return choose_sight(checkpoint, o, model, error);
    if (!has_own || o->spec != WEIR_SPEC_AUTO || error->code == ERROR_OUT_OF_MEMORY) return false;
    /* A block that nobody asked for does not keep the model from running. */
    Error why = *error;
    reading.drafter = NULL;
    if (!model_build(checkpoint, reading, model, error)) return false;
    log_line(&(Log){o->log, o->user}, why.code == ERROR_UNSUPPORTED ? LOG_DEBUG : LOG_WARNING,
             "not drafting with %s: %s", drafter_name(own), why.message);
    return true;
}

static bool check_variant(const Venue *venue, const char *wanted, Error *error) {
    if (!wanted || device_variant(&venue->info, wanted)) return true;
    Buffer list = {0};
    for (size_t i = 0; i < venue->info.variant_count; i++)
        buffer_printf(&list, "%s%s", i ? ", " : "", venue->info.variants[i]);
    error_set(error, ERROR_INVALID_ARGUMENT, "the %s device has no \"%s\" kernels on this machine",
              venue->api->name, wanted);
    error_set_remedy(error, "Choose one of: %s.", buffer_str(&list).data);
    buffer_free(&list);
    return false;
}

static void exclude(Venue *venue, const char *option) {
    venue->refusal = REFUSAL_EXCLUDED;
    error_set(&venue->why, ERROR_UNSUPPORTED, "%s rules this device out", option);
    error_set_remedy(&venue->why, "Leave out %s.", option);
}

static void judge_venue(Venue *venue, bool found, const char *variant) {
    if (!found)
        venue->refusal = REFUSAL_NO_DEVICE;
    else if (!check_variant(venue, variant, &venue->why))
        venue->refusal = REFUSAL_EXCLUDED;
}

static void open_venues(Survey *s) {
    const weir_model_options *o = s->options;
    Venue *gpu = &s->gpu, *cpu = &s->cpu;
    bool lossless = o->numerics == WEIR_NUMERICS_LOSSLESS;
    if (cards_allowed(o))
        judge_venue(gpu, cards_probe(o, &gpu->api, &gpu->info, &gpu->why), o->kernels);
    else
        exclude(gpu, lossless ? "--lossless" : "--device cpu");
    if (insists_on_gpu(o)) {
        exclude(cpu, o->gpus                         ? "--gpus"
                     : o->device == WEIR_DEVICE_CUDA ? "--device cuda"
                                                     : "--device webgpu");
    } else {
        cpu->api = lossless ? reference_device() : cpu_device();
        judge_venue(cpu, cpu->api->probe(0, &cpu->info, &cpu->why), o->kernels);
    }
}

/* A budget that was asked for is kept unless the memory is not there, since that would mean swapping. */
static uint64_t budget_of(uint64_t free, uint64_t asked, uint64_t headroom, uint64_t most_headroom) {
    uint64_t least = (uint64_t)LEAST_HEADROOM_MIB << 20;
    if (!headroom) headroom = asked ? least : MIN(MAX(free / HEADROOM_SHARE, least), most_headroom);
    if (headroom != WEIR_NONE) free -= MIN(headroom, free);
    return MIN(asked ? MIN(asked, free) : free, MOST_AMOUNT);
}

static void set_budgets(Survey *s) {
    const weir_model_options *o = s->options;
    int64_t untouched = promised - (int64_t)system_rss();
    uint64_t free = system_free_memory();
    s->free_ram = free - MIN((uint64_t)MAX(untouched, 0), free);
    s->budgets[TIER_RAM] = budget_of(s->free_ram, o->ram, o->ram_headroom, (uint64_t)RAM_HEADROOM_MIB << 20);
    if (s->gpu.refusal) return;
    s->budgets[TIER_VRAM] = budget_of(s->gpu.info.free_bytes + s->gpu.info.own_bytes, o->vram,
                                      o->vram_headroom, (uint64_t)VRAM_HEADROOM_MIB << 20);
}

/* By usual speeds rather than measured ones, so that loading takes no longer and always agrees with `plan`.
 */
static void choose(Survey *s) {
    double best = 0;
    for (const Verdict *v = s->routes; v < s->routes + ROUTE_COUNT; v++) {
        if (v->refusal) continue;
        double rate = estimate_route(s, &v->plan, NULL).tokens_per_second;
        if (!s->chosen || rate > best) s->chosen = &v->plan, best = rate;
        if (v->plan.route == ROUTE_GPU_RESIDENT || v->plan.host_banks) return;
    }
}

bool survey_make(const Model *model, Companions companions, const weir_model_options *options, Survey *s,
                 Error *error) {
    *s = (Survey){model, options, companions};
    if (!check_options(options, error)) return false;
    open_venues(s);
    set_budgets(s);
    for (Route route = 0; route < ROUTE_COUNT; route++)
        if (!route_judge(s, route, error)) return false;
    choose(s);
    return true;
}

/* The device's refusal that is easiest to meet. */
static const Verdict *nearest_miss(const Survey *s, bool gpu) {
    const Verdict *first = &s->routes[gpu ? ROUTE_GPU_RESIDENT : ROUTE_CPU_RESIDENT], *nearest = first;
    for (const Verdict *v = first; v < first + (ROUTE_COUNT - ROUTE_CPU_RESIDENT); v++) {
        if (v->refusal != REFUSAL_BUDGET) continue;
        if (nearest->refusal != REFUSAL_BUDGET || v->lacks > nearest->lacks ||
            (v->lacks == nearest->lacks && v->why.need_bytes < nearest->why.need_bytes))
            nearest = v;
    }
    return nearest;
}

bool survey_fail(const Survey *s, Error *error) {
    *error = nearest_miss(s, s->cpu.refusal && (insists_on_gpu(s->options) || !s->gpu.refusal))->why;
    return error->code == ERROR_BUDGET_TOO_SMALL ? fail_context(error, "the model does not fit") : false;
}

static void log_surprises(const Survey *s, const Log *log) {
    const weir_model_options *o = s->options;
    if (o->max_context > s->model->context)
        log_line(log, LOG_WARNING, "the context is %u tokens, not %u: the model was trained for no more",
                 s->model->context, o->max_context);
    if (o->ram > s->budgets[TIER_RAM] &&
        s->chosen->bytes[TIER_DISK][PART_EXPERTS] + s->chosen->streamed_bytes)
        log_line(log, LOG_WARNING, "only %s of RAM is free, so that is the budget",
                 size_words(s->budgets[TIER_RAM]).text);
    if (route_on_gpu(s->chosen->route) || s->gpu.refusal == REFUSAL_EXCLUDED) return;
    /* A build without the plug-in is no news; a GPU that goes unused is. */
    const Verdict *miss = nearest_miss(s, true);
    bool passed = false;
    for (Route route = 0; route_on_gpu(route); route++) passed |= !s->routes[route].refusal;
    LogLevel level = s->gpu.refusal != REFUSAL_NO_DEVICE ? LOG_WARNING : s->gpu.api ? LOG_INFO : LOG_DEBUG;
    log_line(log, level, "using the CPU: %s",
             passed ? "too little of the model fits the GPU for it to be faster" : miss->why.message);
}

bool plan_make(const Model *model, Companions companions, const weir_model_options *o, Plan *plan,
               Error *error) {
    Log log = {o->log, o->user};
    Survey *survey = mem_alloc(1, sizeof *survey);
    bool ok = (survey || fail_memory(error)) && survey_make(model, companions, o, survey, error) &&
              (survey->chosen || survey_fail(survey, error));
    if (ok) {
        ProgramSizes sizes = program_sizes(&model->program);
        *plan = *survey->chosen;
        log_surprises(survey, &log);
        log_line(&log, LOG_INFO, "%s, %s, %s", model->family->architecture,
                 size_words(sizes.dense_bytes + sizes.table_bytes + sizes.expert_bytes).text,
                 plan_words(plan).text);
    }
    mem_free(survey);
    return ok;
}

bool plan_budget(const weir_model_options *options, uint64_t *bytes, Error *error) {
    Survey *s = mem_alloc(1, sizeof *s);
    if (!s) return fail_memory(error);
    s->options = options;
    open_venues(s);
    set_budgets(s);
    *bytes = s->budgets[s->gpu.refusal ? TIER_RAM : TIER_VRAM];
    mem_free(s);
    return true;
}

const char *plan_kernels(const Plan *plan) {
    return plan->config.variant ? plan->config.variant
                                : plan->machine.variants[plan->machine.variant_count - 1];
}
