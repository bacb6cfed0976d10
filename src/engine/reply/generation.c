#include "engine/reply/generation.h"

#include "base/system.h"
#include "engine/reply/constraint.h"
#include "engine/reply/labels.h"
#include "engine/reply/logprobs.h"
#include "engine/reply/reasoning.h"

_Static_assert((int)WEIR_OUTPUT_REGEX == OUTPUT_REGEX && (int)WEIR_TOOLS_REQUIRED == TOOLS_REQUIRED,
               "the public enums and the grammar's are the same lists");

struct Generation {
    const Voice *voice;
    Sampler sampler;
    Reply reply;
    Constraint constraint;
    Reasoning reasoning;
    Logprobs logprobs;
    Labels labels;
    uint64_t seed;
    uint32_t tokens, max_tokens;
    bool ignore_eos;
    weir_finish finish;
    Events shown; /* what the caller is being shown, which later tokens leave alone */
    uint32_t shown_calls;
};

static bool check_options(const weir_generate_options *o, Error *error) {
    const char *wrong = o->top_logprobs > WEIR_MAX_TOP_LOGPROBS          ? "top_logprobs"
                        : (unsigned)o->output > WEIR_OUTPUT_REGEX        ? "output"
                        : (unsigned)o->loop_guard > WEIR_LOOP_CONCLUDE   ? "loop_guard"
                        : (unsigned)o->tool_choice > WEIR_TOOLS_REQUIRED ? "tool_choice"
                                                                         : NULL;
    return !wrong || fail(error, ERROR_INVALID_ARGUMENT, "%s is out of range", wrong);
}

static bool check_diffusion(const Demands *d, const weir_generate_options *o, Error *error) {
    const char *lacked = d->tool_count && d->choice != TOOLS_NONE ? "call tools"
                         : o->output                              ? "be held to a schema or a pattern"
                         : o->logprobs                            ? "give log-probabilities"
                         : o->bias_count                          ? "take a bias"
                                                                  : NULL;
    return !lacked || fail(error, ERROR_UNSUPPORTED, "a diffusion model cannot %s", lacked);
}

static bool take_sampling(const Voice *voice, const weir_sampling *given, Sampling *sampling, Error *error) {
    weir_sampling s;
    *sampling = voice->sampling;
    if (!given) return true;
    if (!api_take_options(&s, sizeof s, given, error)) return false;
    *sampling = (Sampling){
        s.temperature, s.top_k, s.top_p, s.min_p, s.repeat_penalty, s.presence_penalty, s.frequency_penalty};
    return sampling_check(sampling, error);
}

static bool start_sampler(Generation *g, const Prompt *prompt, const weir_generate_options *o, Error *error) {
    Sampling sampling;
    if (!take_sampling(g->voice, o->sampling, &sampling, error) ||
        !sampler_open(&g->sampler, g->voice->live_tokens, error))
        return false;
    g->seed = o->has_seed ? o->seed : system_entropy();
    sampler_start(&g->sampler, sampling, g->seed, prompt->tokens.ids, prompt->tokens.count);
    for (size_t i = 0; i < o->bias_count; i++)
        if (!sampler_add_bias(&g->sampler, o->bias[i].token, o->bias[i].score, error)) return false;
    return true;
}

static bool continues(const Prompt *prompt) {
    return prompt->start == START_ANSWER || prompt->start == START_MID_REASONING;
}

static Demands demands_of(const Voice *voice, const Conversation *c, const Prompt *prompt,
                          const weir_generate_options *o) {
    Demands d = {(Output)o->output, str_of_text(o->constraint)};
    if (!c) return d;
    d.choice = (ToolChoice)o->tool_choice;
    if (d.choice == TOOLS_REQUIRED) d.tool_name = str_of_text(o->tool_name);
    d.tools = c->tools;
    d.tool_count = c->tool_count;
    d.calls = voice_chat(voice, c)->calls;
    d.reasoning = voice_chat(voice, c)->reasoning;
    d.start = prompt->start;
    bool settled = prompt->reasoning_closed || c->options.thinking == THINKING_OFF;
    if (d.start == START_OPEN && settled && d.output != OUTPUT_TEXT) d.start = START_NO_REASONING;
    return d;
}

static bool start_reply(Generation *g, const Demands *d, bool starts_text, const weir_generate_options *o,
                        Error *error) {
    Str *stops = mem_alloc(o->stop_count, sizeof *stops);
    if (!stops) return fail_memory(error);
    for (size_t i = 0; i < o->stop_count; i++) stops[i] = str_of_text(o->stop[i]);
    ReplyOptions options = {
        .reasoning = d->reasoning,
        .start = d->start,
        .drop_first_space =
            starts_text && !d->output && tokenizer_info(g->voice->tokenizer)->strips_first_space,
        .exact_answer = d->output == OUTPUT_REGEX,
        .stops = stops,
        .stop_count = o->stop_count,
        .calls = d->calls,
        .tools = d->tools,
        .tool_count = d->choice == TOOLS_NONE ? 0 : d->tool_count,
        .tolerant = o->tolerant_calls && !g->constraint.matcher, /* a grammar leaves nothing to recover */
        .single_call = o->single_call,
        .calls_or_text = d->output != OUTPUT_TEXT,
        .only_calls = d->choice == TOOLS_REQUIRED,
    };
    bool ok = reply_start(&g->reply, options, error);
    mem_free(stops);
    return ok;
}

static bool start(Generation *g, const Conversation *c, const Prompt *prompt, const weir_generate_options *o,
                  Error *error) {
    Demands demands = demands_of(g->voice, c, prompt, o);
    if (!check_options(o, error) || (g->voice->diffuses && !check_diffusion(&demands, o, error)) ||
        !labels_open(&g->labels, o->labels, o->label_count, g->voice->live_tokens, error))
        return false;
    if (o->output && prompt->start == START_ANSWER)
        return fail(error, ERROR_UNSUPPORTED,
                    "an answer that has begun cannot be held to a schema or a pattern");
    if (!constraint_open(&g->constraint, g->voice, &demands, error)) return false;
    g->max_tokens = o->label_count ? 1 : o->max_tokens ? o->max_tokens : UINT32_MAX;
    g->ignore_eos = o->ignore_eos && !o->output && demands.choice != TOOLS_REQUIRED;
    g->logprobs.width = o->logprobs && !o->label_count ? 1 + o->top_logprobs : 0;
    return start_sampler(g, prompt, o, error) &&
           start_reply(g, &demands, c && !continues(prompt), o, error) &&
           reasoning_open(&g->reasoning, g->voice, c, o, error);
}

Generation *generation_open(const Voice *voice, const weir_conversation *conversation, const Prompt *prompt,
                            const weir_generate_options *options, Error *error) {
    weir_generate_options o;
    Generation *g = mem_alloc(1, sizeof *g);
    if (!g) return (void)fail_memory(error), NULL;
    g->voice = voice;
    if (api_take_options(&o, sizeof o, options, error) &&
        start(g, conversation ? &conversation->conversation : NULL, prompt, &o, error))
        return g;
    generation_close(g);
    return NULL;
}

void generation_close(Generation *g) {
    if (!g) return;
    sampler_close(&g->sampler);
    reply_free(&g->reply);
    constraint_close(&g->constraint);
    reasoning_close(&g->reasoning);
    logprobs_free(&g->logprobs);
    labels_close(&g->labels);
    buffer_free(&g->shown.records);
    mem_free(g);
}

bool generation_foresee(const Generation *g, Draw *draw) {
    return !g->constraint.matcher && !g->logprobs.width && !g->sampler.bias &&
           g->tokens + 1 < g->max_tokens && reasoning_forced_token(&g->reasoning, &g->reply) < 0 &&
           sampler_foresee(&g->sampler, draw);
}

static bool read_row(const LogitRow *row, ValueId value, void *out, Error *error) {
    if (row->followed) row->device->api->read_earlier(row->device, value, row->row, out);
    return row->followed || row->device->api->read(row->device, value, row->row, 1, out, error);
}

static bool choose_candidate(Generation *g, const LogitRow *row, int32_t *token, Error *error) {
    const Model *model = row->model;
    Pick candidates[MAX_PICKS];
    uint32_t count = value_width(&model->program, model->candidates);
    if (!read_row(row, model->candidates, candidates, error)) return false;
    *token = sampler_from_candidates(&g->sampler, candidates, count,
                                     constraint_bans(&g->constraint, candidates, count));
    return true;
}

/* Reads the whole row of logits, and makes a mask, only when the device's few candidates do not settle the
 * draw. */
bool generation_choose(Generation *g, const LogitRow *row, int32_t *token, Error *error) {
    if (g->labels.count)
        return read_row(row, row->model->logits, row->room, error) &&
               labels_weigh(&g->labels, row->room, token, error);
    *token = reasoning_forced_token(&g->reasoning, &g->reply);
    if (*token < 0 || !constraint_allows(&g->constraint, *token)) *token = SAMPLE_UNDECIDED;
    if (*token < 0 && g->sampler.sampling.top_k && !choose_candidate(g, row, token, error)) return false;
    if (*token < 0 && row->followed && row->drawn >= 0) *token = row->drawn, sampler_skip(&g->sampler);
    if (*token >= 0 && !g->logprobs.width) return true;

    if (!read_row(row, row->model->logits, row->room, error) ||
        (g->logprobs.width && !logprobs_begin(&g->logprobs, &g->sampler, row->room, error)))
        return false;
    if (*token < 0) {
        if (!constraint_update_mask(&g->constraint, error)) return false;
        *token = sampler_from_logits(&g->sampler, row->room, g->constraint.mask);
    }
    if (*token == SAMPLE_NOT_FINITE)
        return fail(error, ERROR_BAD_MODEL,
                    "%s gave logits that are not numbers: its weights are probably damaged", g->voice->path);
    if (g->logprobs.width) logprobs_end(&g->logprobs, *token, row->room[*token]);
    return true;
}

bool generation_end(Generation *g, weir_finish finish, Error *error) {
    bool by_model = finish == WEIR_FINISH_END;
    bool ok = reply_finish(&g->reply, by_model ? ENDING_TURN : ENDING_CUT, error);
    g->finish = by_model && g->reply.calls ? WEIR_FINISH_CALLS : g->reply.stopped ? WEIR_FINISH_STOP : finish;
    return ok;
}

static bool is_shown(const Generation *g, int32_t token, Str piece) {
    const Tokenizer *tokenizer = g->voice->tokenizer;
    /* A model whose reasoning was closed for it may not have noticed, and close it again. */
    if (g->reasoning.forced && g->reply.part == REPLY_ANSWER && !g->reply.options.calls_or_text &&
        !has_messages(g->reply.options.reasoning) && str_equal(piece, g->reply.options.reasoning->close))
        return false;
    return !tokenizer_is_control(tokenizer, token) || reply_knows_tag(&g->reply, piece);
}

static bool read_token(Generation *g, int32_t token, Error *error) {
    Reply *reply = &g->reply;
    Str piece = tokenizer_piece(g->voice->tokenizer, token);
    bool forced = token == reasoning_forced_token(&g->reasoning, reply),
         was_inside = reply_in_reasoning(reply);
    bool was_opening = reply->part == REPLY_OPENING && !was_inside;
    if (is_shown(g, token, piece) && !reply_add(reply, piece, error)) return false;
    if (!forced && !was_inside && !reply_in_reasoning(reply)) return true;
    if (was_opening) g->reasoning.tokens = g->tokens - 1;
    reasoning_accept(&g->reasoning, token, forced);
    return true;
}

bool generation_accept(Generation *g, int32_t token, Error *error) {
    const Tokenizer *tokenizer = g->voice->tokenizer;
    sampler_accept(&g->sampler, token);
    g->tokens++;
    bool ends = tokenizer && tokenizer_is_end(tokenizer, token);
    if (tokenizer && !ends &&
        !(constraint_accept(&g->constraint, token, error) && read_token(g, token, error)))
        return false;
    if (g->reply.part == REPLY_OVER || (ends && !g->ignore_eos) || constraint_is_met(&g->constraint))
        return generation_end(g, WEIR_FINISH_END, error);
    if (g->reasoning.looping && g->reasoning.on_loop == WEIR_LOOP_STOP)
        return generation_end(g, WEIR_FINISH_LOOP, error);
    return g->tokens < g->max_tokens || generation_end(g, WEIR_FINISH_MAX_TOKENS, error);
}

weir_finish generation_finish(const Generation *g) {
    return g->finish;
}

bool generation_has_event(const Generation *g) {
    return events_waiting(&g->shown) || events_waiting(&g->reply.events);
}

void generation_next_event(Generation *g, weir_event *event) {
    static const weir_event_kind kinds[] = {WEIR_EVENT_PROGRESS, WEIR_EVENT_REASONING, WEIR_EVENT_TEXT,
                                            WEIR_EVENT_CALL, WEIR_EVENT_ARGUMENTS};
    Str text;
    if (!events_waiting(&g->shown)) { /* exchanging the queues spares each event a copy */
        Events spare = g->shown;
        g->shown = g->reply.events;
        g->reply.events = spare;
    }
    EventKind kind = events_take(&g->shown, &text);
    g->shown_calls += kind == EVENT_CALL;
    event->kind = kind == EVENT_NONE && g->finish ? WEIR_EVENT_DONE : kinds[kind];
    event->text = (weir_text){text.data, text.size};
    event->finish = event->kind == WEIR_EVENT_DONE ? g->finish : WEIR_FINISH_NONE;
    event->reasoning_tokens = g->reasoning.tokens;
    event->calls = g->shown_calls;
    event->stop_index = g->reply.stop_index;
    event->logprobs = logprobs_show(&g->logprobs);
    event->label_probabilities = g->tokens ? g->labels.probabilities : NULL;
}

bool generation_weighs_labels(const Generation *g) {
    return g->labels.count > 0;
}

uint32_t generation_tokens_left(const Generation *g) {
    return g->max_tokens - g->tokens;
}

uint64_t generation_seed(const Generation *g) {
    return g->seed;
}

float generation_temperature(const Generation *g) {
    return g->sampler.sampling.temperature;
}
