#include "engine/reply/generation.h"

#include "base/system.h"

struct Generation {
    const Voice *voice;
    Sampler sampler;
    Reply reply;
    uint32_t tokens, max_tokens;
    bool ignore_eos;
    weir_finish finish;
    Buffer shown_text;
};

static bool take_sampling(const Voice *voice, const weir_sampling *given, Sampling *sampling, Error *error) {
    weir_sampling s;
    *sampling = voice->sampling;
    if (!given) return true;
    if (!api_take_options(&s, sizeof s, given, error)) return false;
    *sampling = (Sampling){
        s.temperature, s.top_k, s.top_p, s.min_p, s.repeat_penalty, s.presence_penalty, s.frequency_penalty};
    return sampling_check(sampling, error);
}

static bool start_reply(Generation *g, const Prompt *prompt, bool chat, const weir_generate_options *o,
                        Error *error) {
    Str *stops = mem_alloc(o->stop_count, sizeof *stops);
    if (!stops) return fail_memory(error);
    for (size_t i = 0; i < o->stop_count; i++) stops[i] = str_of_text(o->stop[i]);
    ReplyOptions options = {.stops = stops, .stop_count = o->stop_count};
    if (chat) {
        options.format = g->voice->chat.format;
        options.in_reasoning = prompt->in_reasoning;
        options.drop_first_space = tokenizer_info(g->voice->tokenizer)->strips_first_space;
    }
    bool ok = reply_start(&g->reply, options, error);
    mem_free(stops);
    return ok;
}

Generation *generation_open(const Voice *voice, const weir_conversation *conversation, const Prompt *prompt,
                            const weir_generate_options *options, Error *error) {
    weir_generate_options o;
    Sampling sampling;
    Generation *g = mem_alloc(1, sizeof *g);
    if (!g) return (void)fail_memory(error), NULL;
    g->voice = voice;
    if (!api_take_options(&o, sizeof o, options, error) ||
        !take_sampling(voice, o.sampling, &sampling, error) ||
        !start_reply(g, prompt, conversation, &o, error) ||
        !sampler_open(&g->sampler, voice->live_tokens, error)) {
        generation_close(g);
        return NULL;
    }
    sampler_start(&g->sampler, sampling, o.has_seed ? o.seed : system_entropy(), prompt->tokens.ids,
                  prompt->tokens.count);
    g->max_tokens = o.max_tokens ? o.max_tokens : UINT32_MAX;
    g->ignore_eos = o.ignore_eos;
    return g;
}

void generation_close(Generation *g) {
    if (!g) return;
    sampler_close(&g->sampler);
    reply_free(&g->reply);
    buffer_free(&g->shown_text);
    mem_free(g);
}

/* Reads the whole row of logits only when the device's few candidates do not settle the draw. */
bool generation_choose(Generation *g, const LogitRow *row, int32_t *token, Error *error) {
    const Model *model = row->model;
    Device *device = row->device;
    Pick candidates[MAX_PICKS];
    if (!device->api->read(device, model->candidates, row->row, 1, candidates, error)) return false;
    *token =
        sampler_from_candidates(&g->sampler, candidates, value_width(&model->program, model->candidates));
    if (*token == SAMPLE_UNDECIDED) {
        if (!device->api->read(device, model->logits, row->row, 1, row->room, error)) return false;
        *token = sampler_from_logits(&g->sampler, row->room);
    }
    return *token != SAMPLE_NOT_FINITE ||
           fail(error, ERROR_BAD_MODEL,
                "%s gave logits that are not numbers: its weights are probably damaged", g->voice->path);
}

bool generation_end(Generation *g, weir_finish finish, Error *error) {
    bool ok = reply_finish(&g->reply, error);
    g->finish = g->reply.stopped ? WEIR_FINISH_STOP : finish;
    return ok;
}

bool generation_accept(Generation *g, int32_t token, Error *error) {
    const Tokenizer *tokenizer = g->voice->tokenizer;
    sampler_accept(&g->sampler, token);
    g->tokens++;
    Str piece = tokenizer ? tokenizer_piece(tokenizer, token) : STR("");
    bool ends = tokenizer && tokenizer_is_end(tokenizer, token);
    bool hidden =
        ends || (tokenizer && tokenizer_is_control(tokenizer, token) && !reply_knows_tag(&g->reply, piece));
    if (!hidden && !reply_add(&g->reply, piece, error)) return false;
    if (g->reply.stopped || (ends && !g->ignore_eos)) return generation_end(g, WEIR_FINISH_END, error);
    return g->tokens < g->max_tokens || generation_end(g, WEIR_FINISH_MAX_TOKENS, error);
}

weir_finish generation_finish(const Generation *g) {
    return g->finish;
}

bool generation_has_event(const Generation *g) {
    return g->reply.reasoning.size || g->reply.answer.size;
}

/* Hands the decided text to the caller by exchanging buffers, so that no event allocates. */
void generation_next_event(Generation *g, weir_event *event) {
    Reply *reply = &g->reply;
    Buffer *decided = reply->reasoning.size ? &reply->reasoning : &reply->answer, spare = g->shown_text;
    event->kind = reply->reasoning.size ? WEIR_EVENT_REASONING
                  : reply->answer.size  ? WEIR_EVENT_TEXT
                  : g->finish           ? WEIR_EVENT_DONE
                                        : WEIR_EVENT_PROGRESS;
    g->shown_text = *decided;
    *decided = spare;
    buffer_truncate(decided, 0);
    event->text = (weir_text){buffer_str(&g->shown_text).data, g->shown_text.size};
    event->finish = event->kind == WEIR_EVENT_DONE ? g->finish : WEIR_FINISH_NONE;
}
