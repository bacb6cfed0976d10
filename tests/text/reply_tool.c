/* Parses one reply for each line of JSON on standard input, and prints its events. It also parses each in
 * many random splits, and fails unless they all give the same. With a tokenizer's folder and a
 * template's file as arguments, the formats are the template's, and each reply also comes token by token. */
#include "base/random.h"
#include "base/report.h"
#include "base/size.h"
#include "base/utf8.h"
#include "decode/grammar/matcher.h"
#include "decode/reply_grammar.h"
#include "support/check.h"
#include "text/chat.h"

enum { SPLITS = 6, BY_TOKENS = 1 << SPLITS };

static Chat chat;
static TokenTrie *trie;
static TokenList tokens; /* of the reply in hand */

/* Joins neighbouring events of one kind, which is all that a split may change. */
static void collect(Reply *reply, Events *all) {
    Str text;
    for (EventKind kind; (kind = events_take(&reply->events, &text));) {
        REQUIRE(text.size && utf8_valid_size(text) == text.size && !text.data[text.size]);
        events_add(all, kind, text);
    }
}

static void report_events(Buffer *out, const char *key, Events *events) {
    static const char *const kinds[] = {NULL, "reasoning", "text", "call", "arguments"};
    report_open(out, key, '[');
    Str text;
    for (EventKind kind; (kind = events_take(events, &text));) {
        report_open(out, NULL, '[');
        report_text(out, NULL, str_from(kinds[kind]));
        report_text(out, NULL, text);
        report_close(out, ']');
    }
    report_close(out, ']');
}

/* In pieces of up to `longest` bytes, or with 0 whole. */
static Buffer parse(ReplyOptions options, Str text, Ending ending, uint32_t longest, Random *random) {
    Reply reply = {0};
    Events events = {0};
    Error error;
    REQUIRE_OK(reply_start(&reply, options, &error), error);
    for (size_t i = 0; longest == BY_TOKENS && i < tokens.count; i++) {
        Str piece = tokenizer_piece(chat.tokenizer, tokens.ids[i]);
        if (!tokenizer_is_control(chat.tokenizer, tokens.ids[i]) || reply_knows_tag(&reply, piece))
            REQUIRE_OK(reply_add(&reply, piece, &error), error);
        collect(&reply, &events);
    }
    for (size_t at = 0, size; longest != BY_TOKENS && at < text.size; at += size) {
        size = longest ? 1 + random_below(random, longest) : text.size;
        REQUIRE_OK(reply_add(&reply, str_slice(text, at, MIN(at + size, text.size)), &error), error);
        collect(&reply, &events);
    }
    size_t early = events.records.size;
    REQUIRE_OK(reply_finish(&reply, ending, &error), error);
    collect(&reply, &events);

    Buffer out = {0};
    report_open(&out, NULL, '{');
    report_count(&out, "held_to_the_end", events.records.size - early);
    report_events(&out, "events", &events);
    if (reply.stopped) report_count(&out, "stop", reply.stop_index);
    report_close(&out, '}');
    buffer_free(&events.records);
    reply_free(&reply);
    return out;
}

static ReplyOptions options_of(const Json *request, Arena *arena) {
    const Json *stop_list = json_get(request, "stops"), *tool_list = json_get(request, "tools");
    Str *stops = ARENA_NEW(arena, Str, json_length(stop_list));
    Tool *tools = ARENA_NEW(arena, Tool, json_length(tool_list));
    REQUIRE(stops && tools);
    for (size_t i = 0; i < json_length(stop_list); i++) stops[i] = json_str(json_at(stop_list, i));
    for (size_t i = 0; i < json_length(tool_list); i++)
        tools[i] = (Tool){json_str(json_get(json_at(tool_list, i), "name")),
                          .parameters = json_get(json_at(tool_list, i), "parameters"), .strict = true};
    size_t row = (size_t)json_int(json_get(request, "row"), 0) % call_format_count;
    const Json *tags = json_get(request, "reasoning_row");
    const ReasoningFormat *reasoning =
        tags ? &reasoning_formats[(size_t)json_int(tags, 0) % reasoning_format_count]
             : reasoning_format_of(STR("<think>"));
    return (ReplyOptions){
        .reasoning = trie ? chat.reasoning : reasoning,
        .start = json_bool(json_get(request, "in_reasoning"), false) ? START_REASONING : START_OPEN,
        .exact_answer = json_bool(json_get(request, "exact"), false),
        .stops = stops,
        .stop_count = json_length(stop_list),
        .calls = trie ? chat.calls : &call_formats[row],
        .tools = tools,
        .tool_count = json_length(tool_list),
        .tolerant = json_bool(json_get(request, "tolerant"), false),
        .single_call = json_bool(json_get(request, "single"), false),
    };
}

/* The text's bytes come as the characters up to U+00FF, so that they need not be UTF-8. */
static Buffer bytes_of(Str text) {
    Buffer bytes = {0};
    for (size_t at = 0; at < text.size;) buffer_add_byte(&bytes, (char)utf8_next(text, &at));
    return bytes;
}

/* Whether the grammar of strict tools, with this choice, takes all the tokens. */
static bool is_allowed(const ReplyOptions *o, ToolChoice choice) {
    Error error;
    Demands demands = {.choice = choice, .tools = o->tools, o->tool_count, o->calls, o->reasoning, o->start};
    Grammar *grammar = reply_grammar(&demands, chat.tokenizer, &error);
    REQUIRE_OK(grammar, error);
    Matcher *matcher = matcher_open(grammar, trie, &error);
    REQUIRE_OK(matcher, error);
    size_t taken = 0;
    while (taken < tokens.count && matcher_accept(matcher, tokens.ids[taken], &error)) taken++;
    bool allowed = taken == tokens.count && matcher_may_end(matcher);
    matcher_close(matcher);
    grammar_free(grammar);
    return allowed;
}

static void answer(Str line, Random *random) {
    Arena arena = {0};
    Error error;
    const Json *request = json_parse(&arena, line, &error);
    REQUIRE_OK(request, error);
    ReplyOptions options = options_of(request, &arena);
    Ending ending = json_bool(json_get(request, "cut"), false) ? ENDING_CUT : ENDING_TURN;
    Buffer text = bytes_of(json_str(json_get(request, "text")));
    Buffer whole = parse(options, buffer_str(&text), ending, 0, random);
    tokens.count = 0;
    if (trie)
        REQUIRE_OK(tokenizer_encode(chat.tokenizer, buffer_str(&text), NULL, 0, &tokens, &error), error);
    for (uint32_t i = 0; i < SPLITS + (trie != NULL); i++) {
        Buffer split = parse(options, buffer_str(&text), ending, 1u << i, random);
        if (!CHECK(str_equal(buffer_str(&split), buffer_str(&whole))))
            fprintf(stderr, "%s whole: %s\n split: %s\n", line.data, whole.data, split.data);
        buffer_free(&split);
    }
    const Json *choice = json_get(request, "choice");
    if (choice) {
        buffer_truncate(&whole, whole.size - 1);
        report_flag(&whole, "allowed", is_allowed(&options, (ToolChoice)json_int(choice, 0)));
        report_close(&whole, '}');
    }
    puts(whole.data);
    buffer_free(&whole);
    buffer_free(&text);
    arena_free(&arena);
}

static Tokenizer *open_chat(const char *folder, const char *template) {
    Error error;
    Buffer source = {0};
    Checkpoint *checkpoint = checkpoint_open(folder, &error);
    REQUIRE_OK(checkpoint && file_read_all(template, UINT32_MAX, &source, &error), error);
    Tokenizer *tokenizer = tokenizer_open(checkpoint, &(Log){0}, &error);
    REQUIRE_OK(tokenizer && (trie = token_trie_open(tokenizer, &error)), error);
    chat_open(&chat, tokenizer, buffer_str(&source));
    REQUIRE(chat.calls);
    checkpoint_close(checkpoint);
    buffer_free(&source);
    return tokenizer;
}

int main(int argc, char **argv) {
    Tokenizer *tokenizer = argc == 3 ? open_chat(argv[1], argv[2]) : NULL;
    Random random = {1};
    char *line = NULL;
    size_t room = 0;
    for (ssize_t size; check_failures < 5 && (size = getline(&line, &room, stdin)) > 0;)
        answer((Str){line, (size_t)size}, &random);
    free(line);
    token_list_free(&tokens);
    chat_close(&chat);
    if (tokenizer) token_trie_close(trie), tokenizer_close(tokenizer);
    return check_result();
}
