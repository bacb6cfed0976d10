/* Lays one route out in the budgets, giving up context and snapshots until it fits. */
#include "base/size.h"
#include "base/system.h"
#include "engine/placement/records.h"
#include "engine/placement/survey.h"
#include "engine/placement/words.h"
#include "engine/vision/optics.h"
#include "program/window.h"

enum {
    USUAL_CONTEXT = 32768,
    SHORTEST_USEFUL_CONTEXT = 4096, /* a context that nobody asked for shrinks to fit, down to this */
    LEAST_SNAPSHOTS = 2,
    CPU_CHUNK = 512,
    PIPELINED_CHUNK = 2048, /* it is cut into pieces, which must not be too short */
    GPU_CHUNK = 4096,
    LONG_GPU_CHUNK = 8192, /* for pieces too, and where each chunk brings most experts over the bus */
    SHORT_TEXT = 8,        /* tokens; an encoder's step has room for as many of these as fill it */
    /* Where weights are paged, memory is speed. These parts of the budget are all that the defaults take. */
    CONTEXT_SHARE = 8,
    SCRATCH_SHARE = 4,
    MEDIA_SHARE = 8,
    NGRAM_SHARE = 16,
    /* Measured: the libraries and the prefix cache's index, then for each token its header entry, piece and
       merge, then a session. */
    CODE_BYTES = 16 << 20,
    TOKEN_BYTES = 176,
    SESSION_BYTES = 3 << 20,
    EXPERT_NOTE_BYTES = 48
};

static const uint64_t MOST_HOST_CONTEXT = (uint64_t)8 << 30;

/* What can be given up. */
typedef struct Limits {
    uint32_t context, contexts, snapshots, chunk;
} Limits;

typedef struct Layout {
    const Survey *survey;
    const weir_model_options *options;
    const Program *program;
    Venue *venue;
    Plan *plan;
    Tier home;                /* the device's memory */
    uint64_t experts, fewest; /* bytes: all of them, and the smallest pool worth having */
    uint64_t gpu_experts, gpu_fewest;
} Layout;

static uint64_t tier_bytes(const Plan *plan, Tier tier) {
    uint64_t bytes = 0;
    for (Part part = 0; part < PART_COUNT; part++) bytes += plan->bytes[tier][part];
    return bytes;
}

static uint64_t spare(const Layout *l, Tier tier) {
    return l->survey->budgets[tier] - MIN(tier_bytes(l->plan, tier), l->survey->budgets[tier]);
}

static bool overflows(const Layout *l, Tier tier) {
    return tier_bytes(l->plan, tier) > l->survey->budgets[tier];
}

static bool is_resident(Route route) {
    return route == ROUTE_GPU_RESIDENT || route == ROUTE_CPU_RESIDENT;
}

static bool is_streamed(Route route) {
    return route == ROUTE_GPU_STREAMED || route == ROUTE_CPU_STREAMED;
}

static void configure(const Layout *l, Limits limits) {
    const weir_model_options *o = l->options;
    Plan *plan = l->plan;
    uint32_t sessions = MAX(o->max_sessions, 1), threads = plan->config.threads;
    uint32_t logit_rows = o->max_logit_rows ? o->max_logit_rows : DECODE_TILE;
    uint64_t pages = o->kv_capacity ? ceil_div(MAX(o->kv_capacity, limits.context), PAGE_TOKENS)
                                    : ceil_div(limits.context, PAGE_TOKENS) * limits.contexts;
    plan->prefill_chunk = MIN(limits.chunk, limits.context);
    plan->config = (DeviceConfig){
        .max_rows = plan->prefill_chunk + sessions - 1, /* a chunk, beside everyone else's decode rows */
        .max_selected = MAX(MIN(logit_rows, plan->prefill_chunk), sessions),
        .max_sequences = sessions,
        .max_context = limits.context,
        .pages = (uint32_t)MIN(pages + 1, UINT32_MAX),
        .slots = sessions + (plan->recurrent ? limits.snapshots : 0),
        .threads = threads,
        .variant = o->kernels,
        .no_graph = o->no_cuda_graph,
        .log = {o->log, o->user},
        .spills = plan_spills(plan) && !is_resident(plan->route),
        .readers = is_resident(plan->route) ? 0 : MIN(MAX(threads, FEWEST_READERS), MOST_READERS),
        .cpu_helps =
            plan->route == ROUTE_GPU_PAGED && plan_spills(plan) && !plan->decode_always && threads > 1,
        .card = plan->machine.card,
    };
    const Diffusion *diffusion = &l->survey->model->diffusion;
    /* A canvas runs whole, and an MDLM's is its whole context. */
    plan->config.max_rows =
        MAX(plan->config.max_rows, diffusion->kind == DIFFUSION_MASKED ? limits.context : diffusion->block);
    plan->config.max_selected = MAX(plan->config.max_selected, diffusion->block);
    if (!l->survey->model->pooling) return;
    /* An encoder reads each text whole, and remembers nothing. */
    plan->config.max_rows = plan->prefill_chunk = MAX(limits.chunk, limits.context);
    plan->config.max_sequences = (uint32_t)ceil_div(plan->config.max_rows, SHORT_TEXT);
    plan->config.max_selected = plan->config.pages = plan->config.slots = 1;
}

/* The first config that is measured has the longest context, so its scratch serves for the shorter ones. */
static bool measure(const Layout *l, Error *error) {
    Venue *venue = l->venue;
    DeviceConfig config = l->plan->config;
    if (venue->measured_rows == config.max_rows) return true;
    config.pages = config.slots = 1;
    config.log = (Log){0};
    if (!venue->api->measure(l->program, &config, &venue->needs, error)) return false;
    venue->measured_rows = config.max_rows;
    return true;
}

static uint64_t process_bytes(const Layout *l) {
    const DeviceConfig *c = &l->plan->config;
    uint64_t vocabulary = l->survey->model->vocabulary;
    uint64_t logit_rows = l->options->max_logit_rows ? c->max_selected : 1; /* the caller's copy */
    logit_rows += l->survey->model->diffusion.block;
    return CODE_BYTES + l->survey->gpu.info.host_bytes + l->program->arena.total +
           vocabulary * (TOKEN_BYTES + logit_rows * sizeof(float)) +
           (uint64_t)MAX(l->options->max_sessions, 1) * SESSION_BYTES +
           (uint64_t)l->program->bank_count * widest_bank(l->program) * EXPERT_NOTE_BYTES;
}

static uint64_t media_bytes(const Layout *l) {
    uint64_t share =
        MIN(MAX(l->survey->budgets[TIER_RAM] / MEDIA_SHARE, LEAST_MEDIA_BYTES), MOST_MEDIA_BYTES);
    return l->options->media_live ? l->options->media_live : share;
}

/* A step's rows may all be an image's. */
static uint64_t vision_ram(const Layout *l, uint64_t tower) {
    uint64_t rows = (uint64_t)l->plan->config.max_rows * l->survey->model->width * sizeof(float);
    return tower ? tower + rows + media_bytes(l) : 0;
}

/* Unasked, an n-gram table takes only a little of the RAM, and none that experts could use. */
static void place_ngrams(const Layout *l) {
    Plan *plan = l->plan;
    uint64_t bytes = program_sizes(l->program).ngram_bytes;
    if (l->options->ngram_residency || !is_resident(plan->route) ||
        bytes > MIN(spare(l, TIER_RAM), l->survey->budgets[TIER_RAM] / NGRAM_SHARE))
        return;
    plan->holds_ngrams = true;
    plan->bytes[TIER_DISK][PART_WEIGHTS] -= bytes;
    plan->bytes[TIER_RAM][PART_WEIGHTS] += bytes;
}

/* A tower takes nothing from the text model on a GPU, nor in RAM unless it was asked for. */
static void place_tower(const Layout *l) {
    const TowerBytes *tower = &l->survey->companions.tower;
    uint64_t *ram = &l->plan->bytes[TIER_RAM][PART_VISION];
    bool on_gpu = l->home == TIER_VRAM && tower->vram && tower->vram <= spare(l, TIER_VRAM);
    uint64_t need = vision_ram(l, on_gpu ? tower->ram_beside : tower->ram);
    if (need > *ram + spare(l, TIER_RAM)) return;
    *ram = need;
    if (on_gpu) l->plan->bytes[TIER_VRAM][PART_VISION] = tower->vram;
}

/* Everything but the weights. */
static void place_fixed(const Layout *l) {
    Plan *plan = l->plan;
    const DeviceConfig *c = &plan->config;
    const DeviceNeeds *needs = &l->venue->needs;
    uint64_t host_context = l->options->host_context;
    memset(plan->bytes, 0, sizeof plan->bytes);
    plan->bytes[l->home][PART_CONTEXT] = needs->page * c->pages + needs->slot * c->slots;
    plan->bytes[l->home][PART_SCRATCH] = needs->scratch + (c->spills ? needs->staging : 0);
    plan->bytes[l->home][PART_PROCESS] = l->venue->info.own_bytes;
    plan->bytes[TIER_RAM][PART_SCRATCH] += needs->host + c->readers * reader_buffer_bytes(l->program);
    plan->bytes[TIER_RAM][PART_PROCESS] = process_bytes(l);
    plan->bytes[TIER_RAM][PART_PROCESS] += l->survey->companions.drafter_ram;
    plan->bytes[TIER_VRAM][PART_PROCESS] += l->survey->companions.drafter_vram;
    plan->bytes[TIER_RAM][PART_VISION] =
        optics_wanted(l->options) ? vision_ram(l, l->survey->companions.tower.ram) : 0;
    plan->bytes[TIER_RAM][PART_PREFIX_CACHE] = host_context == WEIR_NONE ? 0 : host_context;
}

/* A GPU reads a streamed layer from RAM, where it stays. A CPU reads it from disk into one of its frames. */
static void place_weights(const Layout *l, uint32_t streamed_layers) {
    Plan *plan = l->plan;
    bool gpu = l->home == TIER_VRAM;
    plan->config.streamed_layers = streamed_layers;
    plan->streamed_bytes = plan->layer_frame_bytes = 0;
    for (uint32_t layer = 0; layer < l->program->layers; layer++) {
        if (!layer_is_streamed(l->program, &plan->config, layer)) continue;
        uint64_t bytes = layer_record_bytes(l->program, plan->api, layer);
        plan->streamed_bytes += bytes;
        plan->layer_frame_bytes = MAX(plan->layer_frame_bytes, bytes);
    }
    const DeviceNeeds *needs = &l->venue->needs;
    uint64_t away = MIN(plan->streamed_bytes + (plan->config.spills ? needs->tables : 0), needs->weights);
    plan->bytes[l->home][PART_WEIGHTS] =
        needs->weights - away + (gpu ? 1 : LAYER_FRAMES) * plan->layer_frame_bytes;
    ProgramSizes sizes = program_sizes(l->program);
    plan->holds_ngrams = l->options->ngram_residency == WEIR_RESIDENCY_RAM;
    plan->bytes[l->home + 1][PART_WEIGHTS] = away + (gpu ? 0 : sizes.table_bytes - sizes.ngram_bytes);
    if (gpu)
        plan->bytes[TIER_DISK][PART_WEIGHTS] = plan_spills(plan) ? 0 : sizes.table_bytes - sizes.ngram_bytes;
    plan->bytes[plan->holds_ngrams ? TIER_RAM : TIER_DISK][PART_WEIGHTS] += sizes.ngram_bytes;
}

/* The most that the options allow for the pool that is filled from disk. */
static uint64_t expert_ram_limit(const Layout *l) {
    const weir_model_options *o = l->options;
    uint64_t limit = o->expert_ram ? o->expert_ram : l->experts;
    if (plan_spills(l->plan) && o->expert_pin)
        limit = o->expert_pin == WEIR_NONE ? 0 : MIN(limit, o->expert_pin);
    return MIN(MAX(limit, l->fewest), l->experts);
}

/* Weights that every token reads come first. The pools of experts then take what is left. */
static void place_paged(const Layout *l) {
    Plan *plan = l->plan;
    Tier lowest = plan_spills(plan) ? TIER_RAM : l->home;
    uint64_t *pool = &plan->bytes[lowest][PART_EXPERTS], above = 0;
    *pool = l->options->expert_ram ? expert_ram_limit(l) : l->fewest;
    place_weights(l, 0);
    for (uint32_t count = l->home == TIER_VRAM ? 2 : LAYER_FRAMES + 1;
         is_streamed(plan->route) && count < l->program->layers && overflows(l, l->home); count++)
        place_weights(l, count);
    *pool += MIN(spare(l, lowest), expert_ram_limit(l) - *pool);
    if (plan_spills(plan) && spare(l, TIER_VRAM) >= l->gpu_fewest)
        above = plan->bytes[TIER_VRAM][PART_EXPERTS] = MIN(spare(l, TIER_VRAM), l->gpu_experts);
    /* What leaves the GPU goes back to disk unless RAM holds everything, so then some are always there. */
    uint64_t left = l->experts - *pool;
    plan->bytes[TIER_DISK][PART_EXPERTS] = MAX(left - MIN(above, left), MIN(left, l->fewest));
}

static bool lay_out(const Layout *l, Limits limits, Error *error) {
    configure(l, limits);
    if (!measure(l, error)) return false;
    place_fixed(l);
    if (is_resident(l->plan->route)) {
        place_weights(l, 0);
        l->plan->bytes[l->home][PART_EXPERTS] = l->experts;
    } else {
        place_paged(l);
    }
    return true;
}

static bool shrink_context(const Layout *l, Limits *limits) {
    if (limits->contexts > 1 && !l->options->kv_capacity)
        limits->contexts /= 2;
    else if (limits->snapshots > LEAST_SNAPSHOTS)
        limits->snapshots = MAX(limits->snapshots / 2, LEAST_SNAPSHOTS);
    else if (!l->options->max_context && limits->context > SHORTEST_USEFUL_CONTEXT)
        limits->context = MAX(limits->context / 2, SHORTEST_USEFUL_CONTEXT);
    else
        return false;
    return true;
}

/* Never on one CPU, where no budget may change a bit of the logits. */
static bool shrink_chunk(const Layout *l, Limits *limits) {
    if (l->options->prefill_chunk || limits->chunk <= CPU_CHUNK) return false;
    limits->chunk /= 2;
    return true;
}

/* Returns false once the layout is to stay as it is. */
static bool shrink(const Layout *l, Limits *limits) {
    const uint64_t *parts = l->plan->bytes[l->home], budget = l->survey->budgets[l->home];
    bool paged = !is_resident(l->plan->route), over = overflows(l, l->home);
    if ((over || (paged && parts[PART_CONTEXT] > budget / CONTEXT_SHARE)) && shrink_context(l, limits))
        return true;
    return (over || (paged && parts[PART_SCRATCH] > budget / SCRATCH_SHARE)) && shrink_chunk(l, limits);
}

static bool fit(const Layout *l, Error *error) {
    const weir_model_options *o = l->options;
    uint32_t sessions = MAX(o->max_sessions, 1);
    uint32_t usual = o->layer_split > 1 ? PIPELINED_CHUNK : CPU_CHUNK;
    if (plan_spills(l->plan))
        usual = o->layer_split > 1 || l->plan->route == ROUTE_GPU_PAGED ? LONG_GPU_CHUNK : GPU_CHUNK;
    uint32_t context = o->max_context ? o->max_context : USUAL_CONTEXT;
    if (o->kv_capacity && !o->max_context) context = (uint32_t)MIN(context, MAX(o->kv_capacity, 2));
    Limits limits = {MIN(context, l->survey->model->context), sessions, sessions + LEAST_SNAPSHOTS,
                     o->prefill_chunk ? o->prefill_chunk : usual};
    if (program_has_tails(l->program)) limits.chunk = MIN(limits.chunk, MOST_TAILED_ROWS);
    if (!is_resident(l->plan->route) && l->home == TIER_RAM) limits.snapshots = sessions + 1;
    do {
        if (!lay_out(l, limits, error)) return false;
    } while (shrink(l, &limits));
    return true;
}

/* Of memory that is merely free, the cache leaves most to other programs and models. */
static void finish(const Layout *l) {
    const weir_model_options *o = l->options;
    Plan *plan = l->plan;
    uint64_t *cache = &plan->bytes[TIER_RAM][PART_PREFIX_CACHE];
    place_tower(l);
    place_ngrams(l);
    plan->media_live = plan->bytes[TIER_RAM][PART_VISION] ? media_bytes(l) : 0;
    if (!o->host_context && !plan->streamed_bytes && !l->survey->model->pooling)
        *cache = MIN(spare(l, TIER_RAM) / (o->ram ? 1 : 4), MOST_HOST_CONTEXT);
    plan->host_context = *cache;
    plan->ram_bytes = tier_bytes(plan, TIER_RAM);
    plan->vram_bytes = tier_bytes(plan, TIER_VRAM);
    /* A page cache with no room of its own gains nothing, and makes the kernel look for pages to swap. */
    uint64_t paged = plan->bytes[TIER_DISK][PART_EXPERTS] + plan->streamed_bytes, free = l->survey->free_ram;
    bool cramped = free - MIN(plan->ram_bytes, free) < MIN(paged, free / 8);
    plan->io = o->io == WEIR_IO_AUTO && cramped ? WEIR_IO_DIRECT : o->io;
}

static void refuse_budget(const Layout *l, Tier tier, Verdict *verdict) {
    uint64_t need = tier_bytes(l->plan, tier), asked = tier == TIER_RAM ? l->options->ram : l->options->vram;
    uint64_t budget = l->survey->budgets[tier];
    bool as_asked = asked && asked == budget;
    const char *memory = tier == TIER_RAM ? "RAM" : "GPU memory", *flag = tier == TIER_RAM ? "ram" : "vram";
    verdict->refusal = REFUSAL_BUDGET;
    verdict->lacks = tier;
    error_set(&verdict->why, ERROR_BUDGET_TOO_SMALL,
              "with a context of %u tokens it needs %s of %s, and %s %s", l->plan->config.max_context,
              size_words(need).text, memory, as_asked ? "the budget is" : "it may take",
              size_words(budget).text);
    if (as_asked)
        error_set_remedy(&verdict->why, "Give it --%s %s, or choose a smaller model or context.", flag,
                         size_option(need).text);
    else
        error_set_remedy(&verdict->why,
                         "Free %s of %s, lower --%s-headroom-mib, or choose a smaller model or context.",
                         size_words(need - budget).text, memory, flag);
    verdict->why.need_bytes = need;
}

static bool refuse(Verdict *verdict, Refusal refusal, const char *message, const char *remedy) {
    verdict->refusal = refusal;
    error_set(&verdict->why, ERROR_UNSUPPORTED, "%s", message);
    error_set_remedy(&verdict->why, "%s", remedy);
    return true;
}

/* Whether the route is out of the question, whatever the budget. */
static bool refuse_outright(const Layout *l, Verdict *verdict) {
    Route route = l->plan->route;
    const weir_model_options *o = l->options;
    if (l->venue->refusal) {
        verdict->refusal = l->venue->refusal;
        verdict->why = l->venue->why;
        return true;
    }
    if (route == ROUTE_GPU_RESIDENT && l->plan->host_banks)
        return refuse(verdict, REFUSAL_EXCLUDED, "some experts are to stay off the GPU",
                      "Leave out --cpu-moe and --n-cpu-moe.");
    bool direct = route_on_gpu(route) && !plan_spills(l->plan);
    if (direct && (is_streamed(route) || l->plan->host_banks))
        return refuse(verdict, REFUSAL_UNSUPPORTED, "this GPU cannot read weights from RAM",
                      "Use --device cpu.");
    if ((route == ROUTE_CPU_RESIDENT || (route == ROUTE_GPU_RESIDENT && direct)) && o->expert_ram &&
        o->expert_ram < l->experts)
        return refuse(verdict, REFUSAL_EXCLUDED, "the experts take more than the RAM that is set for them",
                      "Raise --expert-ram-mib, or leave it out.");
    if (!is_resident(route) && !is_streamed(route) && l->experts == 0)
        return refuse(verdict, REFUSAL_NO_EXPERTS, "the model has no routed experts",
                      "None is needed: such a model streams its layers.");
    for (Route before = route; !is_resident(before--);)
        if (l->survey->routes[before].refusal == REFUSAL_NONE)
            return refuse(verdict, REFUSAL_NOT_NEEDED, "more of the model fits than this route keeps",
                          "Lower the budget to take it.");
    return false;
}

/* With fewer frames than two layers pick, the readers would stand idle. */
static bool size_experts(Layout *l, Error *error) {
    Arena arena = {0};
    uint32_t count = l->program->bank_count;
    const BankShape *all = bank_shapes(l->program, l->plan->api, 0, &arena);
    const BankShape *on_gpu = bank_shapes(l->program, l->plan->api, l->plan->host_banks, &arena);
    bool ok = (all && on_gpu) || fail_memory(error);
    if (ok && count) {
        l->experts = frames_most_bytes(all, count);
        l->fewest =
            MAX(frames_least_bytes(all, count), MIN(2 * all->record_bytes * all->picks, l->experts / 8));
        l->gpu_experts = frames_most_bytes(on_gpu, count);
        l->gpu_fewest = frames_least_bytes(on_gpu, count);
    }
    arena_free(&arena);
    return ok;
}

bool route_judge(Survey *survey, Route route, Error *error) {
    const weir_model_options *o = survey->options;
    const Program *program = &survey->model->program;
    bool gpu = route_on_gpu(route);
    Venue *venue = gpu ? &survey->gpu : &survey->cpu;
    Verdict *verdict = &survey->routes[route];
    verdict->plan =
        (Plan){.api = venue->api,
               .machine = venue->info,
               .config.threads = o->threads ? o->threads : system_cores(),
               .recurrent = program_has_slots(program),
               .decode_always = o->prefill_chunk == 1 || o->numerics == WEIR_NUMERICS_REPRODUCIBLE,
               .route = route,
               .host_banks = gpu ? banks_below(program, o->cpu_expert_layers) : 0,
               .expert_state = o->expert_state};
    Layout l = {survey, o, program, venue, &verdict->plan, gpu ? TIER_VRAM : TIER_RAM};
    if (!venue->refusal && !size_experts(&l, error)) return false;
    if (refuse_outright(&l, verdict)) return true;
    if (!fit(&l, error)) {
        if (error->code == ERROR_OUT_OF_MEMORY) return false;
        venue->refusal = REFUSAL_UNSUPPORTED;
        venue->why = *error;
        return refuse_outright(&l, verdict);
    }
    finish(&l);
    if (overflows(&l, l.home) || overflows(&l, TIER_RAM))
        refuse_budget(&l, overflows(&l, l.home) ? l.home : TIER_RAM, verdict);
    return true;
}
