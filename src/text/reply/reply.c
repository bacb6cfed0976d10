#include "text/reply/reply.h"

#include "base/size.h"
#include "base/utf8.h"

bool reply_in_reasoning(const Reply *reply) {
    return reply->part == REPLY_REASONING || reply->part == REPLY_STRANDED ||
           (reply->part == REPLY_OPENING && reply->options.start == START_REASONING);
}

bool reply_is_settled(const Reply *reply) {
    return reply->bytes.size == 0 && reply->held.size == 0;
}

static bool contains(Str text, Str part) {
    return str_find(text, part, 0) != STR_NOT_FOUND;
}

static bool has_header(const ReplyOptions *o) {
    return o->reasoning && o->reasoning->answer_open.size;
}

bool reply_knows_tag(const Reply *reply, Str text) {
    const ReplyOptions *o = &reply->options;
    const ReasoningFormat *f = o->reasoning;
    /* Inside a message, a header's tags mean nothing unless a closing tag is held before them. */
    bool in_body = (reply->part == REPLY_REASONING || reply->part == REPLY_ANSWER) && !reply->held.size;
    if (o->calls && call_format_has(o->calls, text) && !(has_messages(f) && in_body)) return true;
    if (!f) return false;
    if (reply->part == REPLY_OPENING && contains(f->open, text)) return true;
    if (reply->part < REPLY_CLOSING ? contains(f->close, text) : str_equal(f->answer_close, text))
        return true;
    return !in_body && (contains(f->answer_open, text) || contains(f->next_message, text) ||
                        (has_messages(f) && contains(f->open, text)));
}

void reply_free(Reply *r) {
    Buffer *buffers[] = {&r->events.records, &r->bytes, &r->held, &r->space, &r->unchecked, &r->stranded};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) buffer_free(buffers[i]);
    call_reader_free(&r->reader);
    arena_free(&r->arena);
    *r = (Reply){0};
}

static bool copy_stops(Reply *r, Error *error) {
    ReplyOptions *o = &r->options;
    Str *stops = ARENA_NEW(&r->arena, Str, o->stop_count);
    if (!stops) return fail_memory(error);
    for (size_t i = 0; i < o->stop_count; i++) {
        Str stop = o->stops[i];
        if (stop.size == 0 || utf8_valid_size(stop) != stop.size)
            return fail(error, ERROR_INVALID_ARGUMENT, "stop string %zu is %s", i + 1,
                        stop.size ? "not UTF-8" : "empty");
        stops[i] = (Str){arena_copy(&r->arena, stop.data, stop.size), stop.size};
        if (!stops[i].data) return fail_memory(error);
    }
    o->stops = stops;
    return true;
}

static ReplyPart first_part(const ReplyOptions *o) {
    if (!o->reasoning || o->start == START_ANSWER) return REPLY_ANSWER;
    if (o->start == START_NO_REASONING) return has_header(o) ? REPLY_HEADER : REPLY_ANSWER;
    return o->start == START_MID_REASONING ? REPLY_REASONING : REPLY_OPENING;
}

bool reply_start(Reply *r, ReplyOptions o, Error *error) {
    reply_free(r);
    if (!o.calls) o.tool_count = 0;
    r->reader = (CallReader){o.calls, signatures_make(&r->arena, o.tools, o.tool_count), o.tool_count,
                             o.tolerant, o.single_call};
    o.tools = NULL;
    r->options = o;
    r->part = first_part(&o);
    return (r->reader.signatures || fail_memory(error)) && copy_stops(r, error);
}

/* ---- Giving out what is decided ---- */

static void drop_front(Buffer *buffer, size_t size) {
    if (size == 0) return;
    memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer_truncate(buffer, buffer->size - size);
}

static size_t leading_space(Str text) {
    Str trimmed = str_trim(text);
    return trimmed.size ? (size_t)(trimmed.data - text.data) : text.size;
}

/* Where `marker` first is, or else where the end of a text that may go on starts to spell it, or else the
 * text's size. */
static size_t find_marker(Str text, Str marker, Ending ending) {
    size_t at = str_find(text, marker, 0);
    if (at != STR_NOT_FOUND || ending) return MIN(at, text.size);
    at = text.size >= marker.size ? text.size - marker.size + 1 : 0;
    while (at < text.size && !str_starts(marker, str_slice(text, at, text.size))) at++;
    return at;
}

static bool has_at(Str text, size_t at, Str marker) {
    return text.data && str_starts(str_slice(text, at, text.size), marker);
}

/* The stop string that is complete first wins, as it would if the bytes came one by one. */
static void check_stops(Reply *r, Ending ending) {
    Str text = buffer_str(&r->unchecked);
    size_t decided = text.size, stop_start = 0, stop_end = SIZE_MAX;
    for (size_t i = 0; i < r->options.stop_count; i++) {
        Str stop = r->options.stops[i];
        size_t at = find_marker(text, stop, ending), end = at + stop.size;
        decided = MIN(decided, at);
        if (end <= text.size && (end < stop_end || (end == stop_end && at < stop_start))) {
            stop_start = at;
            stop_end = end;
            r->stop_index = i;
        }
    }
    r->stopped = stop_end != SIZE_MAX;
    events_add(&r->events, EVENT_TEXT, str_slice(text, 0, r->stopped ? stop_start : decided));
    drop_front(&r->unchecked, r->stopped ? text.size : decided);
    if (r->stopped) r->part = REPLY_OVER;
}

static void give(Reply *r, EventKind kind, Str text) {
    if (r->stopped || text.size == 0 || (kind == EVENT_TEXT && r->options.only_calls && r->calls)) return;
    if (kind == EVENT_TEXT && r->options.stop_count) {
        buffer_add(&r->unchecked, text);
        check_stops(r, ENDING_NONE);
    } else {
        events_add(&r->events, kind, text);
    }
}

static void give_space(Reply *r, EventKind kind) {
    if (!r->skip_space) give(r, kind, buffer_str(&r->space));
    buffer_truncate(&r->space, 0);
}

/* Gives text, but holds back the white space at its end. */
static void say(Reply *r, EventKind kind, Str text) {
    Str words = str_trim(text);
    size_t start = leading_space(text), end = start + words.size;
    buffer_add(&r->space, str_slice(text, 0, start));
    if (words.size == 0) return;
    bool *has_said = kind == EVENT_TEXT ? &r->has_text : &r->has_reasoning;
    if (r->new_paragraph && *has_said) give(r, kind, STR("\n\n"));
    give_space(r, kind);
    give(r, kind, words);
    buffer_add(&r->space, str_slice(text, end, text.size));
    r->skip_space = r->after_call = r->new_paragraph = false;
    *has_said = true;
    r->after_backtick = words.data[words.size - 1] == '`';
}

static void give_calls(Reply *r) {
    Str text;
    for (EventKind kind; !r->stopped && (kind = events_take(&r->reader.events, &text));) {
        if (kind == EVENT_CALL) {
            check_stops(r, ENDING_CUT);
            if (r->options.single_call && r->calls) break;
            buffer_truncate(&r->space, 0);
            r->skip_space = !r->has_text;
            r->after_call = true;
            r->calls++;
        }
        events_add(&r->events, kind, text);
    }
    events_clear(&r->reader.events);
}

/* ---- The parts. Each is given the text that is not used yet, and waits by using none and staying ---- */

static size_t enter(Reply *r, ReplyPart part, size_t used) {
    if (!r->stopped) r->part = part;
    return used;
}

static size_t enter_after_tag(Reply *r, ReplyPart part, size_t used) {
    buffer_truncate(&r->space, 0);
    r->skip_space = part == REPLY_REASONING || !r->options.exact_answer;
    r->after_backtick = r->not_a_call = false;
    r->new_paragraph = has_header(&r->options);
    return enter(r, part, used);
}

static size_t read_opening(Reply *r, Str text, Ending ending) {
    Str open = str_trim(r->options.reasoning->open), close = r->options.reasoning->close;
    size_t space = leading_space(text);
    buffer_add(&r->space, str_slice(text, 0, space));
    if (space) return space;
    if (str_starts(text, open)) return enter_after_tag(r, REPLY_REASONING, open.size);
    /* A model that was told not to think may still close the tag. */
    if (str_starts(text, close)) return enter_after_tag(r, REPLY_CLOSING, close.size);
    if (!ending && (str_starts(open, text) || str_starts(close, text))) return 0;
    if (r->options.start == START_REASONING) return enter_after_tag(r, REPLY_REASONING, 0);
    return enter(r, has_header(&r->options) ? REPLY_HEADER : REPLY_ANSWER, 0);
}

/* Where a call might begin, as find_marker has it. `sure` is whether all of its opener is there. */
static size_t find_call(const Reply *r, Str text, Ending ending, bool *sure) {
    const CallFormat *f = r->options.calls;
    *sure = false;
    if (r->options.tool_count == 0 || !f->open.size || has_messages(r->options.reasoning)) return text.size;
    /* Models sometimes leave out the outer tag. */
    bool inner_too = r->options.tolerant && str_starts(f->before_name, STR("<"));
    Str outer = call_format_opener(f), inner = inner_too ? f->before_name : outer;
    size_t at = find_marker(text, outer, ending);
    size_t inner_at = find_marker(str_slice(text, 0, MIN(at + inner.size, text.size)), inner, ending);
    at = MIN(at, inner_at);
    *sure = has_at(text, at, outer) || has_at(text, at, inner);
    return at;
}

/* A tag straight after a backtick is being talked about. */
static bool is_quoted(const Reply *r) {
    return r->after_backtick && r->space.size == 0;
}

/* What looked like the start of a call is not one. */
static size_t pass_over(Reply *r, EventKind kind, Str text) {
    size_t size = 0;
    if (text.size) utf8_next(text, &size);
    say(r, kind, str_slice(text, 0, size));
    return size;
}

static size_t read_reasoning(Reply *r, Str text, Ending ending) {
    Str close = r->options.reasoning->close;
    bool sure;
    size_t tag = find_marker(text, close, ending), call = find_call(r, text, ending, &sure);
    say(r, EVENT_REASONING, str_slice(text, 0, MIN(tag, call)));
    if (tag <= call)
        return has_at(text, tag, close) ? enter_after_tag(r, REPLY_CLOSING, tag + close.size) : tag;
    if (!sure || call) return call;
    if (is_quoted(r)) return pass_over(r, EVENT_REASONING, text);
    call_reader_restart(&r->reader);
    r->searched = 0;
    return enter(r, REPLY_STRANDED, 0);
}

static size_t keep_stranded(Reply *r, Str text, size_t size) {
    buffer_add(&r->stranded, str_slice(text, 0, size));
    r->searched -= size;
    return size;
}

static size_t leave_stranded(Reply *r, Str text, bool are_calls) {
    size_t used = are_calls ? text.size : r->stranded.size ? 0 : pass_over(r, EVENT_REASONING, text);
    if (are_calls)
        give_calls(r);
    else
        say(r, EVENT_REASONING, buffer_str(&r->stranded));
    events_clear(&r->reader.events);
    buffer_truncate(&r->stranded, 0);
    return enter(r, are_calls ? REPLY_OVER : REPLY_REASONING, used);
}

static size_t read_stranded(Reply *r, Str text, Ending ending) {
    CallReader *reader = &r->reader;
    Str close = r->options.reasoning->close;
    r->searched += find_marker(str_slice(text, r->searched, text.size), close, ending);
    bool closed = has_at(text, r->searched, close);
    Str before = str_slice(text, 0, r->searched);
    if (closed) ending = ENDING_CUT;

    if (reader->state != CALL_OVER) {
        size_t used = keep_stranded(r, text, call_read(reader, before, ending));
        if (used || reader->state != CALL_OVER) return used;
    }
    if (!reader->whole || reader->undeclared) return leave_stranded(r, text, false);
    bool sure;
    size_t call = find_call(r, before, ending, &sure);
    size_t skipped = r->options.tolerant ? call : leading_space(before);
    if (skipped) return keep_stranded(r, text, skipped);
    if (sure && call == 0) {
        call_reader_restart(reader);
        return read_stranded(r, text, ending);
    }
    return call == 0 && !ending ? 0 : leave_stranded(r, text, before.size == 0 && ending == ENDING_TURN);
}

static size_t read_closing(Reply *r, Str text, Ending ending) {
    Str framing = r->options.exact_answer ? r->options.reasoning->after_close : STR("");
    ReplyPart next = has_header(&r->options) ? REPLY_HEADER : REPLY_ANSWER;
    if (str_starts(text, framing)) return enter(r, next, framing.size);
    if (!str_starts(framing, text)) return enter(r, next, 0);
    return ending ? enter(r, next, text.size) : 0;
}

static size_t begin_calls(Reply *r) {
    call_reader_restart(&r->reader);
    return enter(r, REPLY_CALLS, 0);
}

static size_t read_header(Reply *r, Str text, Ending ending) {
    const ReasoningFormat *f = r->options.reasoning;
    Cursor c = cursor_on(text, ending);
    if (has_messages(f)) {
        if (cursor_take(&c, f->next_message) || cursor_take(&c, f->close))
            return enter_after_tag(r, REPLY_HEADER, c.at);
        if (cursor_take(&c, f->open)) return enter_after_tag(r, REPLY_REASONING, c.at);
    }
    bool may_call = has_messages(f) && r->options.tool_count && !r->not_a_call;
    if (cursor_take(&c, may_call ? markup_usual(f->answer_open) : f->answer_open))
        return enter_after_tag(r, REPLY_ANSWER, c.at);
    if (c.waiting) return 0;
    if (may_call) return begin_calls(r);
    return enter(r, REPLY_ANSWER, has_messages(f) && c.cut && ending == ENDING_CUT ? text.size : 0);
}

/* The answer's closing tag is only text unless the reply ends with it, or goes on with more markup. */
static size_t read_answer_close(Reply *r, Str text, Ending ending) {
    const ReplyOptions *o = &r->options;
    Cursor c = cursor_on(text, ending);
    c.at = o->reasoning->answer_close.size;
    cursor_skip_space(&c);
    bool closes = cursor_runs_out(&c, c.at) ||
                  (!o->calls_or_text && (cursor_sees(&c, o->reasoning->next_message) ||
                                         (o->tool_count && cursor_sees(&c, o->calls->open))));
    if (c.waiting) return 0;
    if (!closes && !c.cut) return pass_over(r, EVENT_TEXT, text);
    if (o->exact_answer) give_space(r, EVENT_TEXT);
    return enter_after_tag(r, REPLY_HEADER, o->reasoning->answer_close.size);
}

static size_t read_answer(Reply *r, Str text, Ending ending) {
    const ReplyOptions *o = &r->options;
    bool only_first = o->tool_count && (o->calls_or_text || !o->calls->open.size);
    bool may_call = o->tool_count && !(only_first && r->has_text) && !has_messages(o->reasoning);
    if (!may_call && !has_header(o)) {
        size_t start = r->skip_space ? leading_space(text) : 0;
        give_space(r, EVENT_TEXT);
        give(r, EVENT_TEXT, str_slice(text, start, text.size));
        r->skip_space &= start == text.size;
        return text.size;
    }
    bool sure = may_call && text.size > 0;
    size_t call = !may_call    ? text.size
                  : only_first ? leading_space(text)
                               : find_call(r, text, ending, &sure);
    Str close = has_header(o) ? o->reasoning->answer_close : STR("");
    Str before_call = str_slice(text, 0, MIN(call + close.size, text.size));
    size_t tag = close.size ? find_marker(before_call, close, ending) : text.size;
    say(r, EVENT_TEXT, str_slice(text, 0, MIN(tag, call)));
    if (ending && text.size == 0 && !r->after_call) give_space(r, EVENT_TEXT);
    if (tag <= call && tag < text.size)
        return tag || !has_at(text, 0, close) ? tag : read_answer_close(r, text, ending);
    if (!sure || call) return call;
    return is_quoted(r) ? pass_over(r, EVENT_TEXT, text) : begin_calls(r);
}

static size_t read_calls(Reply *r, Str text, Ending ending) {
    bool messages = has_messages(r->options.reasoning);
    size_t used = call_read(&r->reader, text, ending);
    give_calls(r);
    if (r->reader.state != CALL_OVER) return used;
    r->not_a_call = r->reader.calls == 0;
    if (r->not_a_call && messages)
        return enter(r, REPLY_HEADER, r->reader.cut_short && ending == ENDING_CUT ? text.size : 0);
    if (r->not_a_call) return enter(r, REPLY_ANSWER, pass_over(r, EVENT_TEXT, text));
    r->after_backtick = false;
    return enter(r, r->options.single_call ? REPLY_OVER : messages ? REPLY_HEADER : REPLY_ANSWER, used);
}

static void take_whole_characters(Reply *r, Ending ending) {
    Str bytes = buffer_str(&r->bytes);
    size_t whole = 0;
    for (size_t at = 0; at < bytes.size && (utf8_next(bytes, &at) != UTF8_INCOMPLETE || ending);) whole = at;
    utf8_append_repaired(&r->held, str_slice(bytes, 0, whole));
    drop_front(&r->bytes, whole);
}

static bool advance(Reply *r, Ending ending, Error *error) {
    static size_t (*const readers[])(Reply *, Str, Ending) = {
        read_opening, read_reasoning, read_stranded, read_closing, read_header, read_answer, read_calls};
    take_whole_characters(r, ending);
    size_t at = 0;
    while (r->part != REPLY_OVER) {
        ReplyPart before = r->part;
        size_t used = readers[before](r, str_slice(buffer_str(&r->held), at, r->held.size), ending);
        at += used;
        if (used == 0 && r->part == before) break;
    }
    drop_front(&r->held, at);
    if (ending && !r->stopped) check_stops(r, ending);
    return !(r->bytes.failed || r->held.failed || r->space.failed || r->unchecked.failed ||
             r->stranded.failed || r->events.records.failed || call_reader_failed(&r->reader)) ||
           fail_memory(error);
}

bool reply_add(Reply *r, Str bytes, Error *error) {
    if (r->options.drop_first_space && bytes.size) {
        r->options.drop_first_space = false;
        bytes = str_slice(bytes, bytes.data[0] == ' ', bytes.size);
    }
    buffer_add(&r->bytes, bytes);
    return advance(r, ENDING_NONE, error);
}

bool reply_finish(Reply *r, Ending ending, Error *error) {
    bool ok = advance(r, ending, error);
    r->part = REPLY_OVER;
    return ok;
}
