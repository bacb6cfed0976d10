#include "engine/reply/generation.h"

#include "base/system.h"
#include "engine/reply/logprobs.h"
#include "engine/reply/reasoning.h"

struct Generation {
    const Voice *voice;
    Sampler sampler;
    Reply reply;
    Reasoning reasoning;
    Logprobs logprobs;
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
    if (o->output || o->tool_choice)
        return fail(error, ERROR_UNSUPPORTED, "output and tool_choice need grammars");
    return !wrong || fail(error, ERROR_INVALID_ARGUMENT, "%s is out of range", wrong);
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
    sampler_start(&g->sampler, sampling, o->has_seed ? o->seed : system_entropy(), prompt->tokens.ids,
                  prompt->tokens.count);
    for (size_t i = 0; i < o->bias_count; i++)
        if (!sampler_add_bias(&g->sampler, o->bias[i].token, o->bias[i].score, error)) return false;
    return true;
}

static ReplyOptions chat_options(const Voice *voice, const Conversation *c, const Prompt *prompt,
                                 const weir_generate_options *o) {
    bool continues = prompt->start == START_ANSWER || prompt->start == START_MID_REASONING;
    return (ReplyOptions){
        .reasoning = voice->chat.reasoning,
        .start = prompt->start,
        .drop_first_space = tokenizer_info(voice->tokenizer)->strips_first_space && !continues && !o->output,
        .exact_answer = o->output == WEIR_OUTPUT_REGEX,
        .calls = voice->chat.calls,
        .tools = c->tools,
        .tool_count = o->tool_choice == WEIR_TOOLS_NONE ? 0 : c->tool_count,
        .tolerant = o->tolerant_calls,
        .single_call = o->single_call,
        .calls_or_text = o->output != WEIR_OUTPUT_TEXT,
    };
}

static bool start_reply(Generation *g, ReplyOptions options, const weir_generate_options *o, Error *error) {
    if (options.tool_count && !options.calls) {
        error_set(error, ERROR_UNSUPPORTED,
                  "tools: this chat template writes calls in a form that Weir cannot read");
        return fail_remedy(error, "Leave the tools out, or give another template with --chat-template.");
    }
    Str *stops = mem_alloc(o->stop_count, sizeof *stops);
    if (!stops) return fail_memory(error);
    for (size_t i = 0; i < o->stop_count; i++) stops[i] = str_of_text(o->stop[i]);
    options.stops = stops;
    options.stop_count = o->stop_count;
    bool ok = reply_start(&g->reply, options, error);
    mem_free(stops);
    return ok;
}

static bool start(Generation *g, const Conversation *c, const Prompt *prompt, const weir_generate_options *o,
                  Error *error) {
    ReplyOptions reading = c ? chat_options(g->voice, c, prompt, o) : (ReplyOptions){0};
    g->max_tokens = o->max_tokens ? o->max_tokens : UINT32_MAX;
    g->ignore_eos = o->ignore_eos;
    g->logprobs.width = o->logprobs ? 1 + o->top_logprobs : 0;
    return check_options(o, error) && start_sampler(g, prompt, o, error) &&
           start_reply(g, reading, o, error) && reasoning_open(&g->reasoning, g->voice, c, o, error);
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
    reasoning_close(&g->reasoning);
    logprobs_free(&g->logprobs);
    buffer_free(&g->shown.records);
    mem_free(g);
}

static bool draw_from_candidates(Generation *g, const LogitRow *row, int32_t *token, Error *error) {
    const Model *model = row->model;
    Pick candidates[MAX_PICKS];
    uint32_t count = value_width(&model->program, model->candidates);
    if (!row->device->api->read(row->device, model->candidates, row->row, 1, candidates, error)) return false;
    *token = sampler_from_candidates(&g->sampler, candidates, count, 0);
    return true;
}

/* Reads the whole row of logits only when the device's few candidates do not settle the draw. */
bool generation_choose(Generation *g, const LogitRow *row, int32_t *token, Error *error) {
    *token = reasoning_forced_token(&g->reasoning, &g->reply);
    if (*token < 0 && !draw_from_candidates(g, row, token, error)) return false;
    if (*token >= 0 && !g->logprobs.width) return true;

    if (!row->device->api->read(row->device, row->model->logits, row->row, 1, row->room, error) ||
        (g->logprobs.width && !logprobs_begin(&g->logprobs, &g->sampler, row->room, error)))
        return false;
    if (*token < 0) *token = sampler_from_logits(&g->sampler, row->room);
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
    if (g->reasoning.forced && g->reply.part >= REPLY_CLOSING && g->reply.part != REPLY_CALLS &&
        str_equal(piece, g->voice->chat.reasoning->close))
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
    if (!was_inside && !reply_in_reasoning(reply)) return true;
    if (was_opening) g->reasoning.tokens = g->tokens - 1;
    reasoning_accept(&g->reasoning, token, forced);
    return true;
}

bool generation_accept(Generation *g, int32_t token, Error *error) {
    const Tokenizer *tokenizer = g->voice->tokenizer;
    sampler_accept(&g->sampler, token);
    g->tokens++;
    bool ends = tokenizer && tokenizer_is_end(tokenizer, token);
    if (tokenizer && !ends && !read_token(g, token, error)) return false;
    if (g->reply.part == REPLY_OVER || (ends && !g->ignore_eos))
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
}
