#include "text/reply.h"

#include "base/size.h"
#include "base/utf8.h"

// clang-format off
#define TAG(text) {text, sizeof(text) - 1}
// clang-format on

static const ReplyFormat formats[] = {
    {TAG("<think>"), TAG("</think>")},
    {TAG("[THINK]"), TAG("[/THINK]")},
};

const ReplyFormat *reply_format_of(Str template_source) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (str_find(template_source, formats[i].reasoning_open, 0) != STR_NOT_FOUND ||
            str_find(template_source, formats[i].reasoning_close, 0) != STR_NOT_FOUND)
            return &formats[i];
    return NULL;
}

bool reply_knows_tag(const Reply *reply, Str text) {
    const ReplyFormat *format = reply->options.format;
    return format && reply->part != REPLY_ANSWER &&
           (str_equal(text, format->reasoning_open) || str_equal(text, format->reasoning_close));
}

void reply_free(Reply *reply) {
    buffer_free(&reply->reasoning);
    buffer_free(&reply->answer);
    buffer_free(&reply->bytes);
    buffer_free(&reply->held);
    arena_free(&reply->arena);
    *reply = (Reply){0};
}

bool reply_start(Reply *reply, ReplyOptions options, Error *error) {
    reply_free(reply);
    Str *stops = ARENA_NEW(&reply->arena, Str, options.stop_count);
    if (!stops) return fail_memory(error);
    for (size_t i = 0; i < options.stop_count; i++) {
        Str stop = options.stops[i];
        if (stop.size == 0 || utf8_valid_size(stop) != stop.size)
            return fail(error, ERROR_INVALID_ARGUMENT, "stop string %zu is %s", i + 1,
                        stop.size ? "not UTF-8" : "empty");
        stops[i] = (Str){arena_copy(&reply->arena, stop.data, stop.size), stop.size};
        if (!stops[i].data) return fail_memory(error);
    }
    options.stops = stops;
    reply->options = options;
    reply->part = !options.format ? REPLY_ANSWER : options.in_reasoning ? REPLY_REASONING : REPLY_OPENING;
    reply->skip_space = reply->part == REPLY_REASONING;
    return true;
}

/* Takes `size` bytes off the front of a buffer, and gives them to `to` if there is one. */
static void move_front(Buffer *from, size_t size, Buffer *to) {
    if (size == 0) return;
    if (to) buffer_append(to, from->data, size);
    memmove(from->data, from->data + size, from->size - size);
    buffer_truncate(from, from->size - size);
}

static size_t leading_space(Str text) {
    Str trimmed = str_trim(text);
    return trimmed.size ? (size_t)(trimmed.data - text.data) : text.size;
}

/* Where the end of `text` starts to spell `marker`, or its size. */
static size_t partial_match(Str text, Str marker) {
    size_t at = text.size >= marker.size ? text.size - marker.size + 1 : 0;
    while (at < text.size && !str_starts(marker, str_slice(text, at, text.size))) at++;
    return at;
}

static void enter(Reply *reply, ReplyPart part, size_t tag_end) {
    move_front(&reply->held, tag_end, NULL);
    reply->part = part;
    reply->skip_space = true;
}

/* Each of the three returns whether it has moved on to another part. */

static bool read_opening(Reply *reply, bool last) {
    Str open = reply->options.format->reasoning_open, close = reply->options.format->reasoning_close;
    Str held = buffer_str(&reply->held);
    size_t space = leading_space(held);
    Str rest = str_slice(held, space, held.size);
    if (str_starts(rest, open))
        enter(reply, REPLY_REASONING, space + open.size);
    else if (str_starts(rest, close)) /* a model that was told not to think may still close the tag */
        enter(reply, REPLY_ANSWER, space + close.size);
    else if (last || !(str_starts(open, rest) || str_starts(close, rest)))
        reply->part = REPLY_ANSWER;
    return reply->part != REPLY_OPENING;
}

static bool read_reasoning(Reply *reply, bool last) {
    Str close = reply->options.format->reasoning_close, held = buffer_str(&reply->held);
    size_t tag = str_find(held, close, 0);
    size_t end = tag != STR_NOT_FOUND ? tag : last ? held.size : partial_match(held, close);
    /* Space before the tag is framing too, so trailing space waits for what follows it. */
    Str before = str_slice(held, 0, end), trimmed = str_trim(before);
    size_t decided = trimmed.size ? leading_space(before) + trimmed.size : 0;
    move_front(&reply->held, decided, &reply->reasoning);
    if (tag != STR_NOT_FOUND) enter(reply, REPLY_ANSWER, tag - decided + close.size);
    return tag != STR_NOT_FOUND;
}

static bool read_answer(Reply *reply, bool last) {
    Str held = buffer_str(&reply->held);
    /* The stop string that is complete first wins, as it would if the bytes came one by one. */
    size_t decided = held.size, stop_start = 0, stop_end = SIZE_MAX;
    for (size_t i = 0; i < reply->options.stop_count; i++) {
        Str stop = reply->options.stops[i];
        size_t at = str_find(held, stop, 0), partial = last ? held.size : partial_match(held, stop);
        decided = MIN(decided, partial);
        if (at != STR_NOT_FOUND &&
            (at + stop.size < stop_end || (at + stop.size == stop_end && at < stop_start))) {
            stop_start = at;
            stop_end = at + stop.size;
        }
    }
    reply->stopped = stop_end != SIZE_MAX;
    move_front(&reply->held, reply->stopped ? stop_start : decided, &reply->answer);
    return false;
}

static bool advance(Reply *reply, bool last, Error *error) {
    static bool (*const readers[])(Reply *, bool) = {read_opening, read_reasoning, read_answer};
    if (reply->stopped) return true;

    Str bytes = buffer_str(&reply->bytes);
    size_t whole = 0;
    for (size_t at = 0; at < bytes.size && (utf8_next(bytes, &at) != UTF8_INCOMPLETE || last);) whole = at;
    utf8_append_repaired(&reply->held, str_slice(bytes, 0, whole));
    move_front(&reply->bytes, whole, NULL);

    do {
        if (reply->skip_space) move_front(&reply->held, leading_space(buffer_str(&reply->held)), NULL);
        reply->skip_space = reply->skip_space && reply->held.size == 0;
    } while (readers[reply->part](reply, last));
    return !(reply->bytes.failed || reply->held.failed || reply->reasoning.failed || reply->answer.failed) ||
           fail_memory(error);
}

bool reply_add(Reply *reply, Str bytes, Error *error) {
    if (reply->options.drop_first_space && bytes.size) {
        reply->options.drop_first_space = false;
        bytes = str_slice(bytes, bytes.data[0] == ' ', bytes.size);
    }
    buffer_add(&reply->bytes, bytes);
    return advance(reply, false, error);
}

bool reply_finish(Reply *reply, Error *error) {
    return advance(reply, true, error);
}
