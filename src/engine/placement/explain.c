/* weir_plan */
#include "base/size.h"
#include "engine/draft_model.h"
#include "engine/placement/answer.h"
#include "engine/placement/choice.h"
#include "engine/placement/estimate.h"
#include "engine/placement/words.h"
#include "engine/ranks/split.h"
#include "engine/vision/optics.h"

static const char *const route_names[ROUTE_COUNT] = {"gpu_resident", "gpu_paged", "gpu_streamed",
                                                     "cpu_resident", "cpu_paged", "cpu_streamed"};
static const char *const tier_names[TIER_COUNT] = {"vram", "ram", "disk"};
static const char *const part_names[PART_COUNT] = {"weights", "experts", "context", "prefix_cache",
                                                   "scratch", "process", "vision"};
static const char *const io_names[] = {"auto", "direct", "buffered"};
static const char *const refusal_names[REFUSAL_COUNT] = {
    [REFUSAL_BUDGET] = "BUDGET_TOO_SMALL", [REFUSAL_NO_DEVICE] = "NO_DEVICE",
    [REFUSAL_UNSUPPORTED] = "UNSUPPORTED", [REFUSAL_EXCLUDED] = "EXCLUDED",
    [REFUSAL_NO_EXPERTS] = "NO_EXPERTS",   [REFUSAL_NOT_NEEDED] = "NOT_NEEDED",
};

static void report_failure(Buffer *out, const char *code, const Error *error) {
    report_text(out, "code", str_from(code));
    report_text(out, "message", str_from(error->message));
    report_text(out, "remedy", str_from(error_remedy(error)));
    if (error->code == ERROR_BUDGET_TOO_SMALL) report_count(out, "need_bytes", error->need_bytes);
}

static void report_error(Buffer *out, const Error *error) {
    report_open(out, "error", '{');
    report_failure(out, error_name(error->code), error);
    report_close(out, '}');
}

static void report_plan(Buffer *out, const Survey *survey, const Plan *plan, const Evidence *evidence) {
    Estimate estimate = estimate_route(survey, plan, evidence);
    report_text(out, "summary", str_from(plan_words(plan).text));
    report_count(out, "vram_bytes", plan->vram_bytes);
    report_count(out, "ram_bytes", plan->ram_bytes);
    report_count(out, "disk_bytes",
                 plan->bytes[TIER_DISK][PART_WEIGHTS] + plan->bytes[TIER_DISK][PART_EXPERTS]);
    report_number(out, "decode_tok_s", estimate.tokens_per_second);
    report_number(out, "expert_hit_rate", estimate.hit_rate);
    report_count(out, "disk_bytes_per_token", (uint64_t)estimate.disk_bytes);
    report_count(out, "max_context", plan->config.max_context);
    report_count(out, "kv_capacity", (uint64_t)(plan->config.pages - 1) * PAGE_TOKENS);
    report_count(out, "prefill_chunk", plan->prefill_chunk);
    report_count(out, "streamed_layers", plan->config.streamed_layers);
    report_text(out, "io", str_from(io_names[plan->io]));
    report_open(out, "tiers", '{');
    for (Tier tier = 0; tier < TIER_COUNT; tier++) {
        report_open(out, tier_names[tier], '{');
        for (Part part = 0; part < PART_COUNT; part++)
            report_count(out, part_names[part], plan->bytes[tier][part]);
        report_close(out, '}');
    }
    report_close(out, '}');
}

static void report_routes(Buffer *out, const Survey *survey, const Evidence *evidence) {
    report_open(out, "routes", '[');
    for (Route route = 0; route < ROUTE_COUNT; route++) {
        const Verdict *verdict = &survey->routes[route];
        report_open(out, NULL, '{');
        report_text(out, "route", str_from(route_names[route]));
        report_flag(out, "ok", !verdict->refusal);
        if (verdict->refusal)
            report_failure(out, refusal_names[verdict->refusal], &verdict->why);
        else
            report_plan(out, survey, &verdict->plan, evidence);
        if (verdict->refusal == REFUSAL_BUDGET)
            report_text(out, "need_of", str_from(tier_names[verdict->lacks]));
        report_close(out, '}');
    }
    report_close(out, ']');
}

static void report_model(Buffer *out, const Sight *sight, const Model *model) {
    ProgramSizes sizes = program_sizes(&model->program);
    report_text(out, "path", str_from(sight->checkpoint->path));
    report_flag(out, "stored", sight->stored);
    report_text(out, "quant", str_from(sight->offer ? sight->offer->quant : NULL));
    report_text(out, "architecture", str_from(model->family->architecture));
    report_count(out, "weight_bytes", sizes.dense_bytes + sizes.table_bytes + sizes.expert_bytes);
}

typedef struct Findings {
    Survey survey;
    Evidence evidence;
    bool gathered;
} Findings;

/* Leaves the object open. */
static bool explain(const Sight *sight, const Model *model, Companions companions,
                    const weir_model_options *o, Findings *f, Buffer *out, Error *error) {
    const Survey *survey = &f->survey;
    if (!survey_make(model, companions, o, &f->survey, error)) return false;
    if (!f->gathered)
        evidence_gather(survey, sight->stored ? main_file(sight->checkpoint) : NULL, &f->evidence);
    f->gathered = true;
    report_open(out, NULL, '{');
    report_model(out, sight, model);
    report_count(out, "ram_budget_bytes", survey->budgets[TIER_RAM]);
    report_count(out, "vram_budget_bytes", survey->budgets[TIER_VRAM]);
    report_text(out, "route", str_from(survey->chosen ? route_names[survey->chosen->route] : NULL));
    if (survey->chosen) {
        report_plan(out, survey, survey->chosen, &f->evidence);
    } else {
        survey_fail(survey, error);
        report_error(out, error);
    }
    report_routes(out, survey, &f->evidence);
    return survey->chosen;
}

static bool explain_rank(const Sight *sight, const Model *whole, ShareRule rule, Companions companions,
                         const weir_model_options *o, Findings *f, Buffer *out, double *seconds,
                         Error *error) {
    Model part;
    Share share;
    if (!division_apply(whole, rule, &part, &share, error)) return false;
    size_t before = out->size;
    bool ok = explain(sight, &part, companions, o, f, out, error);
    if (ok) *seconds = 1 / estimate_route(&f->survey, f->survey.chosen, &f->evidence).tokens_per_second;
    if (out->size > before) {
        report_count(out, "first_layer", rule.first);
        report_count(out, "layers", rule_layers(whole, rule));
        report_count(out, "sent_bytes_per_token", share_sent_bytes(&share));
        report_close(out, '}');
    }
    program_free(&share.program);
    return ok;
}

/* On this machine's GPUs if it has enough, or else as if every rank had a machine like it. */
static bool seat_rank(const weir_model_options *o, uint32_t rank, Seat *seat, weir_model_options *own,
                      Error *error) {
    Error ignored;
    *own = *o;
    own->ranks = NULL;
    return !split_check(own, true, &ignored) || split_seat(seat, rank, ranks_asked(o), true, own, error);
}

/* As if messages took no time. */
static bool explain_split(const Sight *sight, const Model *model, Companions companions,
                          const weir_model_options *o, Findings *f, Buffer *out, Error *error) {
    uint64_t budgets[MOST_RANKS];
    Division division;
    Seat seat;
    weir_model_options own;
    double all = 0, seconds = 0;
    for (uint32_t rank = 0; rank < ranks_asked(o); rank++)
        if (!seat_rank(o, rank, &seat, &own, error) || !plan_budget(&own, &budgets[rank], error))
            return false;
    bool ok = division_make(model, o, budgets, (SumOp){0}, &division, error);
    if (!ok) return false;
    report_open(out, NULL, '{');
    report_model(out, sight, model);
    report_text(out, "split", str_from(o->layer_split > 1 ? "layers" : "channels"));
    report_open(out, "ranks", '[');
    for (uint32_t rank = 0; ok && rank < division.count; rank++) {
        ok = seat_rank(o, rank, &seat, &own, error) &&
             explain_rank(sight, model, division.rules[rank], rank ? (Companions){{0}} : companions, &own, f,
                          out, &seconds, error);
        all = o->layer_split > 1 ? all + seconds : MAX(all, seconds);
    }
    report_close(out, ']');
    if (ok)
        report_number(out, "decode_tok_s", 1 / all);
    else
        report_error(out, error);
    return ok;
}

/* A drafter either joins the model's program, and is then left open, or is planned apart. */
static bool look_at_drafter(const weir_model_options *o, Sight *drafter, Companions *companions,
                            Error *error) {
    if (!o->draft_model || o->spec == WEIR_SPEC_NONE) return true;
    weir_model_options own = draft_model_options(o);
    if (!sight_open(o->draft_model, &own, drafter, error) ||
        !(drafter->stored || sight_take_first(drafter, error)))
        return fail_context(error, "the draft model");
    if (!draft_model_is_whole(drafter->checkpoint, o)) return true;
    Model model = {0};
    Plan plan = {0};
    bool ok = model_read(drafter->checkpoint, NULL, &own, true, &model, error) &&
              plan_make(&model, (Companions){{0}}, &own, &plan, error);
    companions->drafter_ram = plan.ram_bytes;
    companions->drafter_vram = plan.vram_bytes;
    model_free(&model);
    sight_close(drafter);
    *drafter = (Sight){0};
    return ok || fail_context(error, "the draft model");
}

weir_status weir_plan(const char *name, const weir_model_options *options, char **json) {
    Error error;
    weir_model_options o;
    Sight sight = {0}, drafter = {0};
    Companions companions = {{0}};
    Model model = {0};
    Optics optics = {0};
    Buffer out = {0};
    Findings *findings = mem_alloc(1, sizeof *findings);
    bool ok = (findings || fail_memory(&error)) && api_take_options(&o, sizeof o, options, &error) &&
              split_check(&o, false, &error) && sight_open(name, &o, &sight, &error) &&
              (sight.stored || sight_choose(&sight, &o, &error)) &&
              look_at_drafter(&o, &drafter, &companions, &error) &&
              model_read(sight.checkpoint, drafter.checkpoint, &o, true, &model, &error) &&
              (!sight.stored || optics_open(&optics, name, sight.checkpoint, &model, &o, false, &error));
    companions.tower = optics.bytes;
    ok = ok && (ranks_asked(&o) > 1 ? explain_split : explain)(&sight, &model, companions, &o, findings, &out,
                                                               &error);
    mem_free(findings);
    optics_close(&optics);
    model_free(&model);
    sight_close(&drafter);
    sight_close(&sight);
    return give_answer(ok, &out, json, &error);
}
