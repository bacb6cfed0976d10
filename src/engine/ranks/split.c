#include "engine/ranks/split.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/size.h"
#include "base/system.h"
#include "engine/fingerprint.h"
#include "engine/placement/cards.h"
#include "engine/ranks/messages.h"
#include "state/checksum.h"

/* Raise this when a message changes. */
enum { PROTOCOL = 2 };

/* The other ranks serve one model at a time. */
static atomic_flag engaged = ATOMIC_FLAG_INIT;

/* Those that the options name, or else all that there are. */
static bool find_cards(const weir_model_options *o, Cards *cards, Error *error) {
    const DeviceApi *api;
    DeviceInfo info;
    Error ignored;
    if (!cards_parse(o->gpus, cards, error)) return false;
    if (o->gpus || !cards_allowed(o) || !cards_probe(o, &api, &info, &ignored)) return true;
    for (; cards->count < MIN(info.cards, MOST_CARDS); cards->count++)
        cards->numbers[cards->count] = cards->count;
    return true;
}

bool split_check(weir_model_options *o, bool used, Error *error) {
    Cards cards;
    if (!cards_parse(o->gpus, &cards, error)) return false;
    if (ranks_asked(o) < 2 && !o->ranks) o->layer_split = cards.count;
    uint32_t asked = ranks_asked(o), count = o->ranks ? o->ranks->count : 1;
    const char *flag = o->layer_split > 1 ? "--layer-split" : "--tp";
    if (o->layer_split > 1 && o->tensor_parallel > 1)
        return fail(error, ERROR_INVALID_ARGUMENT, "--layer-split and --tp exclude each other");
    if (asked > MOST_RANKS)
        return fail(error, ERROR_INVALID_ARGUMENT, "%s is %u, over its limit of %d", flag, asked, MOST_RANKS);
    if (!used || asked < 2 || asked == count) return true;
    if (!o->ranks && find_cards(o, &cards, error) && asked <= cards.count) return true;
    if (o->ranks)
        error_set(error, ERROR_INVALID_ARGUMENT, "%s %u needs that many ranks, and this job has %u", flag,
                  asked, count);
    else
        error_set(error, ERROR_INVALID_ARGUMENT, "%s %u needs that many GPUs or ranks, and there %s %u", flag,
                  asked, cards.count == 1 ? "is" : "are", cards.count);
    return fail_remedy(error, "Put \"mpirun -n %u\" before the command%s.", asked,
                       o->ranks ? "" : ", or name that many with --gpus");
}

bool split_seat(Seat *seat, uint32_t rank, uint32_t neighbours, bool local, weir_model_options *o,
                Error *error) {
    Cards cards;
    if (!find_cards(o, &cards, error)) return false;
    /* No rank has loaded a weight yet. */
    if (neighbours > 1 && (local || !o->ram))
        o->ram = (o->ram ? o->ram : system_free_memory() / 8 * 7) / neighbours;
    if (local) o->threads = MAX((o->threads ? o->threads : system_cores()) / neighbours, 1);
    if (local && rank && o->expert_state && o->expert_state[0]) {
        snprintf(seat->expert_state, sizeof seat->expert_state, "%s.%u", o->expert_state, rank);
        o->expert_state = seat->expert_state;
    }
    /* A process that is given one GPU cannot know which its neighbours have. */
    if (cards.count == 0 || neighbours == 1 || (o->gpus && cards.count == 1)) return true;
    uint32_t own = cards.numbers[rank % neighbours % cards.count], sharing = 0;
    for (uint32_t other = 0; other < neighbours; other++)
        sharing += cards.numbers[other % cards.count] == own;
    snprintf(seat->gpu, sizeof seat->gpu, "%u", own % MOST_CARDS);
    o->gpus = seat->gpu;
    if (sharing == 1 || o->vram) return true;
    if (!plan_budget(o, &o->vram, error)) return false;
    o->vram /= sharing;
    return true;
}

static bool greet(const weir_ranks *ranks, Error *error) {
    char versions[MOST_RANKS][64] = {0};
    snprintf(versions[ranks->rank], sizeof *versions, "%s (protocol %d.%d.%zu)", weir_version(), PROTOCOL,
             DEVICE_ABI, sizeof(weir_model_options));
    ranks_exchange(ranks, versions, sizeof *versions);
    for (uint32_t rank = 1; rank < ranks->count; rank++) {
        if (memcmp(versions[rank], versions[0], sizeof *versions) == 0) continue;
        error_set(error, ERROR_UNSUPPORTED, "rank %u runs Weir %.64s, and rank 0 runs %.64s", rank,
                  versions[rank], versions[0]);
        return fail_remedy(error, "Install the same version on every host.");
    }
    return true;
}

static void assist(const weir_ranks *ranks, void *context) {
    const Split *split = context;
    weir_model_options options = split->options;
    options.ranks = ranks;
    options.file = NULL;
    weir_ranks_assist(split->path, &options);
}

bool split_summon(Split *split, const char *path, const Model *model, const weir_model_options *o,
                  Error *error) {
    split->path = path;
    split->options = *o;
    if (o->ranks && atomic_flag_test_and_set(&engaged))
        return fail(error, ERROR_BUSY, "the ranks hold another model");
    if (!o->ranks && !(split->local = local_open(ranks_asked(o), assist, split, error))) return false;
    split->ranks = o->ranks ? o->ranks : local_ranks(split->local);
    ranks_announce(split->ranks, &(Order){ORDER_OPEN}, sizeof(Order));
    if (!greet(split->ranks, error)) return false;
    weir_model_options terms = *o;
    if (!model->drafter.kind) terms.spec = WEIR_SPEC_NONE;
    ranks_announce(split->ranks, &terms, sizeof terms);
    return true;
}

bool split_answer(Split *split, weir_model_options *o, Error *error) {
    weir_model_options terms;
    split->ranks = o->ranks;
    if (!greet(o->ranks, error)) return false;
    ranks_announce(o->ranks, &terms, sizeof terms);
    o->layer_split = terms.layer_split;
    o->tensor_parallel = terms.tensor_parallel;
    o->numerics = terms.numerics;
    o->max_context = terms.max_context;
    o->max_sessions = terms.max_sessions;
    o->max_logit_rows = terms.max_logit_rows;
    o->prefill_chunk = terms.prefill_chunk;
    o->kv_capacity = terms.kv_capacity;
    o->kv_dtype = terms.kv_dtype;
    o->rope_yarn_factor = terms.rope_yarn_factor;
    o->lm_head_draft = terms.lm_head_draft;
    o->spec = terms.spec;
    if (terms.spec == WEIR_SPEC_NONE) o->draft_model = NULL;
    o->host_context = WEIR_NONE;
    return true;
}

static bool check_sameness(const weir_ranks *ranks, uint64_t own, const char *what, const char *remedy,
                           Error *error) {
    uint64_t all[MOST_RANKS] = {0};
    all[ranks->rank] = own;
    ranks_exchange(ranks, all, sizeof *all);
    for (uint32_t rank = 1; rank < ranks->count; rank++) {
        if (all[rank] == all[0]) continue;
        error_set(error, ERROR_INVALID_ARGUMENT, "ranks 0 and %u have different %s", rank, what);
        return fail_remedy(error, "%s", remedy);
    }
    return true;
}

static void log_share(const Split *split, const Model *model, ShareRule rule, const weir_model_options *o) {
    Log log = {o->log, o->user};
    if (rule.parts)
        log_line(&log, LOG_INFO, "rank %u has part %u of %u of the channels", split->ranks->rank,
                 rule.part + 1, rule.parts);
    else
        log_line(&log, LOG_INFO, "rank %u has %u of %u layers, from layer %u", split->ranks->rank,
                 rule_layers(model, rule), model->layers, rule.first);
}

bool split_meet(Split *split, bool ok, const Checkpoint *checkpoint, const Model *model,
                weir_model_options *o, Error *error) {
    const weir_ranks *ranks = split->ranks;
    uint64_t contents = 0, *budgets = split->budgets;
    ok = ok &&
         split_seat(&split->seat, ranks->rank, MAX(ranks->on_this_host, 1), ranks_are_local(ranks), o,
                    error) &&
         checkpoint_contents(checkpoint, &contents, error) && plan_budget(o, &budgets[ranks->rank], error);
    if (!ranks_agree(ranks, ok, error) ||
        !check_sameness(ranks, contents, "model files", "Give every host a copy of the same file.", error) ||
        !check_sameness(ranks, model->program.op_count, "drafters", "Give every rank the same --draft-model.",
                        error))
        return false;
    ranks_exchange(ranks, budgets, sizeof *budgets);
    return true;
}

bool split_divide(Split *split, Model *model, const weir_model_options *o, Error *error) {
    const weir_ranks *ranks = split->ranks;
    Division division;
    Model whole = *model;
    if (!division_make(&whole, o, split->budgets, (SumOp){ranks->sum, ranks->user}, &division, error))
        return false;
    for (uint32_t rank = 0; rank < ranks->count; rank++)
        split->mark = checksum(split->mark, &division.rules[rank].first, sizeof(uint32_t));
    if (!division_apply(&whole, division.rules[ranks->rank], model, &split->share, error)) return false;
    split->whole = whole.program;
    log_share(split, model, division.rules[ranks->rank], o);
    return true;
}

typedef struct Limits {
    uint32_t chunk, rows, selected, context, pages;
    uint32_t slots; /* UINT32_MAX where they hold nothing */
    uint64_t kernels;
} Limits;

bool split_settle(Split *split, bool ok, Plan *plan, Error *error) {
    const weir_ranks *ranks = split->ranks;
    if (!ranks_agree(ranks, ok, error)) return false;
    DeviceConfig *c = &plan->config;
    uint64_t kernels = str_hash(str_from(plan_kernels(plan))) ^ str_hash(str_from(plan->api->name));
    Limits all[MOST_RANKS] = {0};
    all[ranks->rank] = (Limits){plan->prefill_chunk,
                                c->max_rows,
                                c->max_selected,
                                c->max_context,
                                c->pages,
                                plan->recurrent ? c->slots : UINT32_MAX,
                                kernels};
    ranks_exchange(ranks, all, sizeof *all);
    uint32_t slots = UINT32_MAX;
    for (const Limits *l = all; l < all + ranks->count; l++) {
        plan->prefill_chunk = MIN(plan->prefill_chunk, l->chunk);
        c->max_rows = MIN(c->max_rows, l->rows);
        c->max_selected = MIN(c->max_selected, l->selected);
        c->max_context = MIN(c->max_context, l->context);
        c->pages = MIN(c->pages, l->pages);
        slots = MIN(slots, l->slots);
        split->mark = checksum(split->mark, &l->kernels, sizeof l->kernels);
    }
    if ((plan->recurrent = slots != UINT32_MAX)) c->slots = slots;
    /* Where channels are shared out, every rank routes for itself, and must round as the others do. */
    return split->share.in_width || split->share.out ||
           check_sameness(ranks, kernels, "kernels", "Name a set that they all have with --kernels.", error);
}

void split_close(Split *split) {
    if (split->local)
        weir_ranks_dismiss(split->ranks);
    else if (split->ranks && !split->ranks->rank)
        atomic_flag_clear(&engaged);
    local_close(split->local);
    program_free(&split->whole);
}
