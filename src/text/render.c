#include "text/render.h"

#include "base/size.h"

/* Each family's name for keeping the reasoning of earlier turns. */
static const struct {
    const char *name;
    bool value;
} preserving[] = {{"preserve_thinking", true},  {"preserved_thinking", true},
                  {"keep_past_thinking", true}, {"clear_thinking", false},
                  {"drop_thinking", false},     {"truncate_history_thinking", false}};

enum { MOST_OWN_VARIABLES = 11 + COUNT_OF(preserving) };

typedef struct Variables {
    JinjaVariable *list;
    size_t count;
    Json values[MOST_OWN_VARIABLES];
} Variables;

static void set(Variables *v, const char *name, Json value, bool untrusted) {
    v->values[v->count] = value;
    v->list[v->count] = (JinjaVariable){name, &v->values[v->count], untrusted};
    v->count++;
}

static void set_flag(Variables *v, const char *name, bool flag) {
    set(v, name, (Json){JSON_BOOL, .boolean = flag}, false);
}

static void set_special_tokens(Variables *v, const Tokenizer *tokenizer) {
    static const char *const names[] = {"bos_token", "eos_token", "pad_token", "unk_token"};
    const TokenizerInfo *info = tokenizer_info(tokenizer);
    const int32_t ids[] = {info->bos, info->eos, info->pad, info->unk};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (ids[i] >= 0) set(v, names[i], json_of_text(tokenizer_piece(tokenizer, ids[i])), false);
}

/* The caller's own variables come last, so that they replace ours. */
static void set_options(Variables *v, const Rendering *how, const ChatOptions *o) {
    static const char *const efforts[EFFORT_COUNT] = {NULL, "low", "medium", "high"};
    Effort effort = how->fit & FIT_HIGH_EFFORT && o->effort == EFFORT_MEDIUM ? EFFORT_HIGH : o->effort;
    if (o->thinking) set_flag(v, how->chat->thinking_switch, o->thinking == THINKING_ON);
    if (effort && !(how->fit & FIT_NO_EFFORT)) {
        set(v, "reasoning_effort", json_of_text(str_from(efforts[effort])), false);
        set(v, "reasoning_strength", json_of_text(str_from(efforts[effort])), false);
    }
    for (size_t i = 0; o->preserve_thinking && i < COUNT_OF(preserving); i++)
        set_flag(v, preserving[i].name, preserving[i].value);
    for (size_t i = 0; o->variables && i < o->variables->count; i++) {
        const JsonMember *member = &o->variables->members[i];
        if (member->value.type != JSON_NULL && strlen(member->key.data) == member->key.size)
            v->list[v->count++] = (JinjaVariable){member->key.data, &member->value, true};
    }
}

bool render(const Rendering *how, const Conversation *c, Rendered *out, Error *error) {
    const Chat *chat = how->chat;
    Arena arena = {0};
    Json messages, tools;
    size_t given = c->options.variables ? c->options.variables->count : 0;
    Variables v = {ARENA_NEW(&arena, JinjaVariable, MOST_OWN_VARIABLES + given)};
    *out = (Rendered){0};
    bool ok = (v.list && fit_conversation(c, how->fit, chat->calls, &arena, &messages, &tools)) ||
              fail_memory(error);
    if (ok) {
        set(&v, "messages", messages, true);
        set(&v, "tools", tools, true);
        set(&v, "documents", (Json){JSON_NULL}, false);
        set_flag(&v, "add_generation_prompt", how->add_header);
        set_special_tokens(&v, chat->tokenizer);
        set_options(&v, how, &c->options);
        ok = jinja_render(chat->parsed, v.list, v.count, how->now, out, error) ||
             fail_context(error, "the chat template");
    }
    arena_free(&arena);
    return ok;
}

/* A template that has run into a limit would only do so again, as slowly. */
static bool was_refused(const Rendered *out, const Error *error) {
    return error->code == ERROR_TEMPLATE && !out->exhausted;
}

bool render_repaired(Rendering *how, const Conversation *c, unsigned repairs, Rendered *out, Error *error) {
    if (render(how, c, out, error)) return true;
    repairs &= ~how->fit;
    Rendering trial = *how;
    Error later = *error;
    unsigned last = 0;
    bool ok = false;
    for (unsigned repair = 1; !ok && repair <= repairs && was_refused(out, &later); repair *= 2) {
        if (!(repair & repairs)) continue;
        trial.fit |= last = repair;
        ok = render(&trial, c, out, &later);
    }
    if (!ok) return later.code == ERROR_OUT_OF_MEMORY && fail_memory(error);

    *how = trial;
    for (unsigned repair = last / 2; repair; repair /= 2) {
        Rendered without;
        trial.fit = how->fit & ~repair;
        if (!(repair & repairs)) continue;
        ok = render(&trial, c, &without, &later);
        if (!ok && later.code != ERROR_OUT_OF_MEMORY) continue;
        rendered_free(out);
        if (!ok) return fail_memory(error);
        *out = without;
        *how = trial;
    }
    return true;
}
