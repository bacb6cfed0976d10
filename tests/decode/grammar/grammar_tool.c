/* grammar_tool MODEL: answers each line of JSON with another. A request has
 *   grammar  see build_rule
 *   walks    how many texts to draw at random under the mask; one that does not finish is null
 *   replays  lists of tokens; the answer says of each whether it is a whole text of the grammar
 *   timed    make a mask before each token of a replay, and report the seconds
 * On the way it checks masks against matcher_allows, and rollbacks against the masks seen before. */
#include "base/random.h"
#include "base/size.h"
#include "base/system.h"
#include "decode/grammar/matcher.h"
#include "support/check.h"

enum { MAX_STEPS = 400, MAX_PARTS = 128 };

static Rule build_rule(GrammarBuilder *b, const Json *spec);

static Rule build_list(GrammarBuilder *b, Str kind, const Json *spec) {
    const Json *parts = json_at(spec, 1);
    size_t count = json_length(parts);
    REQUIRE(count <= MAX_PARTS);
    Rule rules[MAX_PARTS];
    GrammarMember members[MAX_PARTS];
    for (size_t i = 0; i < count; i++) {
        rules[i] = build_rule(b, json_at(parts, i));
        members[i] = (GrammarMember){rules[i], json_bool(json_at(json_at(spec, 2), i), false)};
    }
    if (str_is(kind, "sequence")) return grammar_sequence(b, rules, count);
    if (str_is(kind, "choice")) return grammar_choice(b, rules, count);
    REQUIRE(str_is(kind, "any_order"));
    return grammar_any_order(b, members, count, build_rule(b, json_at(spec, 3)));
}

/* A list of a builder function's name and its arguments. */
static Rule build_rule(GrammarBuilder *b, const Json *spec) {
    Str kind = json_str(json_at(spec, 0));
    const Json *first = json_at(spec, 1), *second = json_at(spec, 2);
    if (str_is(kind, "literal")) return grammar_literal(b, json_str(first));
    if (str_is(kind, "tag")) return grammar_tag(b, json_str(first), json_int(second, -1));
    if (str_is(kind, "text_without")) return grammar_text_without(b, json_str(first));
    if (str_is(kind, "regex")) return grammar_regex(b, json_str(first));
    if (str_is(kind, "json_object")) return grammar_json_object(b);
    if (str_is(kind, "repeat"))
        return grammar_repeat(b, build_rule(b, first), json_int(second, 0),
                              json_int(json_at(spec, 3), GRAMMAR_UNBOUNDED));
    if (!str_is(kind, "schema")) return build_list(b, kind, spec);
    SchemaOptions options = {json_get(second, "root"), json_bool(json_get(second, "lenient"), false),
                             json_bool(json_get(second, "any_order"), false),
                             json_str(json_get(second, "bare_until"))};
    return grammar_schema(b, first, options);
}

typedef struct Tool {
    const Tokenizer *tokenizer;
    const TokenTrie *trie;
    int32_t size;
    uint32_t *mask;
    int32_t *allowed;
    Random random;
    Error error;
} Tool;

static uint64_t make_mask(Tool *t, Matcher *matcher) {
    REQUIRE_OK(matcher_mask(matcher, t->mask, &t->error), t->error);
    return str_hash((Str){(const char *)t->mask, token_trie_mask_words(t->trie) * sizeof *t->mask});
}

static void check_mask(Tool *t, Matcher *matcher) {
    bool may_end = matcher_may_end(matcher), goes_on = false;
    for (int32_t token = 0; token < (int32_t)token_trie_mask_words(t->trie) * 32; token++) {
        REQUIRE(mask_has(t->mask, token) == matcher_allows(matcher, token));
        if (token < t->size && tokenizer_is_end(t->tokenizer, token))
            REQUIRE(mask_has(t->mask, token) == may_end);
        else
            goes_on |= mask_has(t->mask, token);
    }
    REQUIRE(matcher_must_end(matcher) == !goes_on && !matcher_allows(matcher, -1));
}

/* Draws among all the allowed tokens, the single bytes, or the bytes that close things, so that walks both
 * vary and end. */
static int32_t draw(Tool *t, size_t step) {
    for (uint32_t way = random_below(&t->random, step < MAX_STEPS / 4 ? 3 : 6);; way = 0) {
        uint32_t count = 0;
        for (int32_t token = 0; token < t->size; token++) {
            if (!mask_has(t->mask, token)) continue;
            Str piece = tokenizer_piece(t->tokenizer, token);
            bool closes = piece.size == 1 && piece.data[0] && strchr("\"]},@.>", piece.data[0]);
            if (way == 0 || (way == 1 ? piece.size == 1 : closes || tokenizer_is_end(t->tokenizer, token)))
                t->allowed[count++] = token;
        }
        if (count) return t->allowed[random_below(&t->random, count)];
        REQUIRE(way != 0);
    }
}

static void walk(Tool *t, Matcher *matcher) {
    int32_t tokens[MAX_STEPS];
    uint64_t hashes[MAX_STEPS];
    size_t count = 0;
    bool ended = false;
    for (size_t step = 0; step < MAX_STEPS && !ended; step++) {
        hashes[count] = make_mask(t, matcher);
        if (random_below(&t->random, 16) == 0) check_mask(t, matcher);
        size_t back = random_below(&t->random, 64);
        if (back && back < 4 && matcher_rollback(matcher, back)) {
            REQUIRE(back <= count);
            count -= back;
            REQUIRE(make_mask(t, matcher) == hashes[count]);
        }
        int32_t other = random_below(&t->random, t->size), token = tokens[count++] = draw(t, step);
        REQUIRE(mask_has(t->mask, other) || !matcher_accept(matcher, other, &t->error));
        REQUIRE_OK(matcher_accept(matcher, token, &t->error), t->error);
        ended = tokenizer_is_end(t->tokenizer, token);
    }
    REQUIRE(!matcher_rollback(matcher, MIN(count, MATCHER_MAX_ROLLBACK) + 1));
    printf(ended ? "[" : "null");
    for (size_t i = 0; ended && i + 1 < count; i++) printf("%s%d", i ? "," : "", tokens[i]);
    if (ended) printf("]");
}

static void replay(Tool *t, Matcher *matcher, const Json *tokens, bool timed, double *seconds) {
    bool ok = true;
    for (size_t i = 0; ok && i < json_length(tokens); i++) {
        int32_t token = json_int(json_at(tokens, i), -1);
        double start = system_seconds();
        ok = !timed || (matcher_mask(matcher, t->mask, &t->error) && mask_has(t->mask, token));
        ok = ok && matcher_accept(matcher, token, &t->error);
        *seconds += system_seconds() - start;
    }
    printf(ok && matcher_may_end(matcher) ? "true" : "false");
}

static void run_grammar(Tool *t, const Grammar *grammar, const Json *request) {
    const Json *replays = json_get(request, "replays");
    size_t walks = json_int(json_get(request, "walks"), 0);
    double seconds = 0;
    printf("\"results\":[");
    for (size_t i = 0; i < walks + json_length(replays); i++) {
        Matcher *matcher = matcher_open(grammar, t->trie, &t->error);
        REQUIRE_OK(matcher, t->error);
        if (i) printf(",");
        if (i < walks)
            walk(t, matcher);
        else
            replay(t, matcher, json_at(replays, i - walks), json_bool(json_get(request, "timed"), false),
                   &seconds);
        matcher_close(matcher);
    }
    printf("],\"mask_seconds\":%g", seconds);
}

static void answer(Tool *t, Str line) {
    Arena arena = {0};
    const Json *request = json_parse(&arena, line, &t->error);
    REQUIRE_OK(request, t->error);
    t->random.state = str_hash(line);
    t->error = (Error){0};
    double start = system_seconds();
    GrammarBuilder *builder = grammar_begin();
    Grammar *grammar = grammar_finish(builder, build_rule(builder, json_get(request, "grammar")), &t->error);
    printf("{\"compile_seconds\":%g,", system_seconds() - start);
    if (grammar) run_grammar(t, grammar, request);
    Buffer message = {0};
    json_write_string(&message, str_from(t->error.message));
    printf("%s\"error\":%d,\"message\":%s}\n", grammar ? "," : "", t->error.code, message.data);
    fflush(stdout);
    buffer_free(&message);
    grammar_free(grammar);
    arena_free(&arena);
}

int main(int count, char **arguments) {
    REQUIRE(count == 2);
    Error error = {0};
    Checkpoint *checkpoint = checkpoint_open(arguments[1], &error);
    Tokenizer *tokenizer = checkpoint ? tokenizer_open(checkpoint, &(Log){0}, &error) : NULL;
    double start = system_seconds();
    TokenTrie *trie = tokenizer ? token_trie_open(tokenizer, &error) : NULL;
    REQUIRE_OK(trie, error);
    printf("{\"trie_seconds\":%g}\n", system_seconds() - start);
    fflush(stdout);
    Tool tool = {tokenizer, trie, tokenizer_size(tokenizer),
                 mem_alloc(token_trie_mask_words(trie), sizeof(uint32_t)),
                 mem_alloc(tokenizer_size(tokenizer), sizeof(int32_t))};
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) answer(&tool, (Str){line, size});
    free(line);
    mem_free(tool.mask);
    mem_free(tool.allowed);
    token_trie_close(trie);
    tokenizer_close(tokenizer);
    checkpoint_close(checkpoint);
    return 0;
}
