/* A byte that says what follows, a seed, and then a pattern, an answer's schema, or a tool's schema in one of
 * the call formats. A random walk through the grammar meets no dead end, and the reply that it ends with is
 * read as the grammar meant it. */
#include "base/random.h"
#include "decode/grammar/matcher.h"
#include "decode/reply_grammar.h"
#include "fuzz/fuzz.h"

enum { LONGEST_WALK = 300 };

static Tokenizer *tokenizer;
static TokenTrie *trie;

static void open_tokenizer(void) {
    Error error;
    Checkpoint *checkpoint = checkpoint_open(model_folder(), &error);
    REQUIRE_OK(checkpoint && (tokenizer = tokenizer_open(checkpoint, &(Log){0}, &error)), error);
    REQUIRE_OK(trie = token_trie_open(tokenizer, &error), error);
    checkpoint_close(checkpoint);
}

/* Returns whether the text is complete. */
static bool walk(Matcher *matcher, Random *random, Buffer *text) {
    Error error;
    uint32_t mask[32], size = tokenizer_size(tokenizer);
    REQUIRE(token_trie_mask_words(trie) <= COUNT_OF(mask));
    for (int step = 0; step < LONGEST_WALK && !matcher_may_end(matcher); step++) {
        bool ok = matcher_mask(matcher, mask, &error);
        REQUIRE_OK(ok || fault_has_struck() || strstr(error.message, "too many ways"), error);
        if (!ok) return false;
        int32_t token = (int32_t)random_below(random, random_below(random, 4) ? 128 : size);
        if (step % 4 == 0) token = (uint8_t) "\"'<]})\n"[token % 7]; /* or else strings would seldom end */
        while (!mask_has(mask, token)) token = (token + 1) % (int32_t)size;
        ok = matcher_accept(matcher, token, &error);
        REQUIRE_OK(ok || error.code != ERROR_INVALID_ARGUMENT, error);
        if (!ok) return false;
        buffer_add(text, tokenizer_piece(tokenizer, token));
    }
    return matcher_may_end(matcher);
}

static void check_json(Str text) {
    Arena arena = {0};
    Error error;
    if (!json_parse(&arena, text, &error) && !fault_has_struck() && !strstr(error.message, "deep")) {
        fprintf(stderr, "%s in %.*s\n", error.message, (int)text.size, text.data);
        abort();
    }
    arena_free(&arena);
}

static void check_call(const Demands *d, Str text) {
    Reply reply = {0};
    Error error;
    Str name, arguments;
    if (reply_start(&reply, (ReplyOptions){.calls = d->calls, d->tools, d->tool_count}, &error) &&
        reply_add(&reply, text, &error) && reply_finish(&reply, ENDING_TURN, &error) && !fault_has_struck()) {
        bool is_call = events_take(&reply.events, &name) == EVENT_CALL &&
                       events_take(&reply.events, &arguments) == EVENT_ARGUMENTS &&
                       !events_waiting(&reply.events);
        if (!is_call) fprintf(stderr, "%.*s\n", (int)text.size, text.data);
        REQUIRE(is_call);
        check_json(arguments);
    }
    reply_free(&reply);
}

void fuzz(Str input) {
    if (!trie) open_tokenizer();
    Arena arena = {0};
    Error error;
    uint8_t kind = take_byte(&input);
    Random random = {take_byte(&input)};
    Demands demands = {kind ? OUTPUT_SCHEMA : OUTPUT_REGEX, input};
    Tool tool = {STR("f"), .parameters = kind > 1 ? json_parse(&arena, input, &error) : NULL};
    if (json_is(tool.parameters, JSON_OBJECT))
        demands = (Demands){
            .choice = TOOLS_REQUIRED, tool.name, &tool, 1, &call_formats[(kind - 2) % call_format_count]};
    Grammar *grammar = reply_grammar(&demands, tokenizer, &error);
    if (demands.calls) REQUIRE_OK(grammar || fault_has_struck(), error);
    Matcher *matcher = grammar ? matcher_open(grammar, trie, &error) : NULL;
    Buffer text = {0};
    if (matcher && walk(matcher, &random, &text)) {
        if (demands.calls) check_call(&demands, buffer_str(&text));
        if (demands.output == OUTPUT_SCHEMA) check_json(buffer_str(&text));
    }
    buffer_free(&text);
    matcher_close(matcher);
    grammar_free(grammar);
    arena_free(&arena);
}
