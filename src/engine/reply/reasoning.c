#include "engine/reply/reasoning.h"

/* How long the closing waits for the model to finish a tag that it may have begun. */
enum { MOST_OVERDUE_TOKENS = 8 };

static bool add_closing(Reasoning *r, const Voice *voice, Str first, Str second, Error *error) {
    Buffer text = {0};
    buffer_add(&text, first);
    markup_write(&text, second, STR(""), STR(""));
    bool ok = text.failed ? fail_memory(error) : voice_encode(voice, buffer_str(&text), &r->closing, error);
    buffer_free(&text);
    return ok;
}

static bool encode_closing(Reasoning *r, const Voice *voice, const ReasoningFormat *format, Error *error) {
    bool ok = add_closing(r, voice, format->before_close, format->close, error);
    r->tag_size = r->closing.count;
    if (has_messages(format))
        ok = ok && add_closing(r, voice, format->before_close, format->close, error) &&
             add_closing(r, voice, format->next_message, format->answer_open, error);
    for (size_t i = 0; ok && i < r->closing.count; i++)
        ok = (uint32_t)r->closing.ids[i] < voice->live_tokens ||
             fail(error, ERROR_UNSUPPORTED, "the model has no token for %.*s, so its reasoning cannot be cut",
                  STR_ARG(format->close));
    return ok;
}

bool reasoning_open(Reasoning *r, const Voice *voice, const Conversation *conversation,
                    const weir_generate_options *o, Error *error) {
    *r = (Reasoning){.budget = UINT64_MAX};
    const ReasoningFormat *format = conversation ? voice_chat(voice, conversation)->reasoning : NULL;
    if (!format) return true;
    /* Some templates have no switch, and some models reason in spite of it. */
    if (o->thinking_budget == WEIR_NONE || conversation->options.thinking == THINKING_OFF)
        r->budget = 0;
    else if (o->thinking_budget)
        r->budget = o->thinking_budget;
    r->on_loop = o->loop_guard;
    return (!r->on_loop || loop_guard_open(&r->guard, error)) &&
           ((r->budget == UINT64_MAX && !r->on_loop) || encode_closing(r, voice, format, error));
}

void reasoning_close(Reasoning *r) {
    loop_guard_close(&r->guard);
    token_list_free(&r->closing);
}

static bool is_due(const Reasoning *r) {
    return r->tokens >= r->budget || r->looping;
}

int32_t reasoning_forced_token(const Reasoning *r, const Reply *reply) {
    if (!is_due(r) || r->forced == r->closing.count) return -1;
    if (r->forced >= 2 * r->tag_size) return r->closing.ids[r->forced];
    if (!reply_in_reasoning(reply)) return -1;
    bool may_start = reply_is_settled(reply) || r->overdue >= MOST_OVERDUE_TOKENS;
    return r->forced % r->tag_size || may_start ? r->closing.ids[r->forced] : -1;
}

void reasoning_accept(Reasoning *r, int32_t token, bool was_forced) {
    r->forced += was_forced;
    r->overdue += is_due(r);
    r->tokens++;
    if (r->on_loop && !r->looping) r->looping = loop_guard_add(&r->guard, token);
}
