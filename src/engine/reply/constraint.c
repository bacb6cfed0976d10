#include "engine/reply/constraint.h"

static bool check_tools(const Demands *d, Error *error) {
    bool found = false;
    for (size_t i = 0; i < d->tool_count; i++) found |= str_equal(d->tools[i].name, d->tool_name);
    if (d->choice == TOOLS_REQUIRED && d->tool_count == 0)
        return fail(error, ERROR_INVALID_ARGUMENT, "tool_choice requires a call, but there are no tools");
    if (d->tool_name.size && !found)
        return fail(error, ERROR_INVALID_ARGUMENT, "tool_choice names \"%.*s\", which is not among the tools",
                    STR_ARG(d->tool_name));
    if (d->tool_count == 0 || d->calls || d->choice == TOOLS_NONE) return true;
    error_set(error, ERROR_UNSUPPORTED,
              "tools: this chat template writes calls in a form that Weir cannot read");
    return fail_remedy(error, "Leave the tools out, or give another template with --chat-template.");
}

bool constraint_open(Constraint *c, const Voice *voice, const Demands *demands, Error *error) {
    if (!check_tools(demands, error)) return false;
    if (!demands_constrain(demands)) return true;
    const TokenTrie *trie = voice_trie(voice, error);
    return trie && (c->grammar = reply_grammar(demands, voice->tokenizer, error)) &&
           (c->matcher = matcher_open(c->grammar, trie, error)) &&
           ((c->mask = mem_alloc(token_trie_mask_words(trie), sizeof *c->mask)) || fail_memory(error));
}

void constraint_close(Constraint *c) {
    if (c->matcher) matcher_close(c->matcher);
    if (c->grammar) grammar_free(c->grammar);
    mem_free(c->mask);
}

bool constraint_allows(const Constraint *c, int32_t token) {
    return !c->matcher || matcher_allows(c->matcher, token);
}

uint64_t constraint_bans(const Constraint *c, const Pick *candidates, uint32_t count) {
    uint64_t banned = 0;
    for (uint32_t i = 0; c->matcher && i < count; i++)
        banned |= (uint64_t)!matcher_allows(c->matcher, candidates[i].id) << i;
    return banned;
}

bool constraint_update_mask(Constraint *c, Error *error) {
    return !c->matcher || matcher_mask(c->matcher, c->mask, error);
}

bool constraint_accept(Constraint *c, int32_t token, Error *error) {
    return !c->matcher || matcher_accept(c->matcher, token, error);
}

bool constraint_is_met(const Constraint *c) {
    return c->matcher && matcher_must_end(c->matcher);
}
