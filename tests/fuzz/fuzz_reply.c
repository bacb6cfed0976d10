/* A row of each table, a byte of options, and a reply. Its events are UTF-8, and the same in any split. */
#include "base/utf8.h"
#include "fuzz/fuzz.h"
#include "text/reply/reply.h"

#define SCHEMA                                                                                               \
    "{\"properties\": {\"s\": {\"type\": \"string\"}, \"i\": {\"type\": \"integer\"}, "                      \
    "\"maybe\": {\"type\": [\"string\", \"array\", \"null\"]}}}"

static void parse(ReplyOptions options, Str text, Ending ending, size_t step, Buffer *out) {
    Reply reply = {0};
    Error error;
    bool ok = reply_start(&reply, options, &error);
    for (size_t at = 0; ok && at < text.size; at += step)
        ok = reply_add(&reply, str_slice(text, at, MIN(at + step, text.size)), &error);
    ok = ok && reply_finish(&reply, ending, &error);
    REQUIRE(ok || fault_has_struck());
    for (EventKind kind; ok && (kind = events_take(&reply.events, &text));) {
        REQUIRE(utf8_valid_size(text) == text.size);
        buffer_add_byte(out, (char)-kind);
        buffer_add(out, text);
    }
    out->failed |= !ok;
    reply_free(&reply);
}

void fuzz(Str input) {
    Arena arena = {0};
    Error error;
    const Str stops[] = {STR("END"), STR(" a")};
    const Tool tools[] = {{STR("f"), .parameters = json_parse(&arena, STR(SCHEMA), &error)}, {STR("f.g-2")}};
    uint8_t tags = take_byte(&input), row = take_byte(&input), flags = take_byte(&input);
    ReplyOptions options = {
        .reasoning = &reasoning_formats[tags % reasoning_format_count],
        .start = (ReplyStart)(tags / reasoning_format_count % (START_NO_REASONING + 1)),
        .exact_answer = flags & 1,
        .stops = stops,
        .stop_count = flags & 2,
        .calls = &call_formats[row % call_format_count],
        .tools = tools,
        .tool_count = flags & 4 ? 0 : COUNT_OF(tools),
        .tolerant = flags & 8,
        .single_call = flags & 16,
        .calls_or_text = flags & 32,
    };
    Ending ending = flags & 64 ? ENDING_CUT : ENDING_TURN;
    Buffer whole = {0}, split = {0};
    parse(options, input, ending, input.size, &whole);
    parse(options, input, ending, flags & 128 ? 5 : 1, &split);
    REQUIRE(whole.failed || split.failed || str_equal(buffer_str(&whole), buffer_str(&split)));
    buffer_free(&whole);
    buffer_free(&split);
    arena_free(&arena);
}
