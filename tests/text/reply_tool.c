/* Parses one reply for each line of JSON on standard input, and prints its events. It also parses each in
 * many random splits, and fails unless they all give the same. */
#include "base/random.h"
#include "base/report.h"
#include "base/size.h"
#include "base/utf8.h"
#include "support/check.h"
#include "text/reply/reply.h"

enum { SPLITS = 6 };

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
    for (size_t at = 0, size; at < text.size; at += size) {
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
                          .parameters = json_get(json_at(tool_list, i), "parameters")};
    return (ReplyOptions){
        .reasoning = reasoning_format_of(STR("<think>")),
        .start = json_bool(json_get(request, "in_reasoning"), false) ? START_REASONING : START_OPEN,
        .exact_answer = json_bool(json_get(request, "exact"), false),
        .stops = stops,
        .stop_count = json_length(stop_list),
        .calls = &call_formats[(size_t)json_int(json_get(request, "row"), 0) % call_format_count],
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

static void answer(Str line, Random *random) {
    Arena arena = {0};
    Error error;
    const Json *request = json_parse(&arena, line, &error);
    REQUIRE_OK(request, error);
    ReplyOptions options = options_of(request, &arena);
    Ending ending = json_bool(json_get(request, "cut"), false) ? ENDING_CUT : ENDING_TURN;
    Buffer text = bytes_of(json_str(json_get(request, "text")));
    Buffer whole = parse(options, buffer_str(&text), ending, 0, random);
    for (uint32_t i = 0; i < SPLITS; i++) {
        Buffer split = parse(options, buffer_str(&text), ending, 1u << i, random);
        if (!CHECK(str_equal(buffer_str(&split), buffer_str(&whole))))
            fprintf(stderr, "%s whole: %s\n split: %s\n", line.data, whole.data, split.data);
        buffer_free(&split);
    }
    puts(whole.data);
    buffer_free(&whole);
    buffer_free(&text);
    arena_free(&arena);
}

int main(void) {
    Random random = {1};
    char *line = NULL;
    size_t room = 0;
    for (ssize_t size; check_failures < 5 && (size = getline(&line, &room, stdin)) > 0;)
        answer((Str){line, (size_t)size}, &random);
    free(line);
    return check_result();
}
