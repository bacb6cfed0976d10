#include "text/reply/call.h"

#include "base/size.h"

/* No decision waits for more text than this, which keeps the work linear. */
enum { LOOKAHEAD = 1024 };

/* Tries markup at one place in the text. Once a try has run into the end of a text that may go on, `waiting`
 * is set and all later tries fail. */
typedef struct Cursor {
    Str text;
    size_t at;
    bool may_grow, is_last;
    bool waiting;
    bool cut; /* a try has run into the end of the reply */
} Cursor;

static Cursor cursor_on(Str text, Ending ending) {
    bool short_of_limit = text.size < LOOKAHEAD;
    return (Cursor){{text.data ? text.data : "", MIN(text.size, LOOKAHEAD)},
                    0,
                    short_of_limit && !ending,
                    short_of_limit && ending};
}

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool runs_out(Cursor *c, size_t at) {
    if (at < c->text.size) return false;
    c->waiting |= c->may_grow;
    c->cut |= c->is_last;
    return true;
}

static bool take_with(Cursor *c, Str marker, bool any_space) {
    size_t at = c->at;
    for (size_t i = 0; i < marker.size && !c->waiting; i++) {
        if (any_space && is_space(marker.data[i])) continue;
        while (any_space && at < c->text.size && is_space(c->text.data[at])) at++;
        if (runs_out(c, at) || c->text.data[at++] != marker.data[i]) return false;
    }
    if (!c->waiting) c->at = at;
    return !c->waiting;
}

/* Takes a marker, whatever white space is before it or in it. An empty one is always there. */
static bool take(Cursor *c, Str marker) {
    return take_with(c, marker, true);
}

/* The same, but an empty one is never there. */
static bool take_some(Cursor *c, Str marker) {
    return str_trim(marker).size && take(c, marker);
}

static bool take_both(Cursor *c, Str first, Str second) {
    size_t start = c->at;
    if (take(c, first) && take_some(c, second)) return true;
    c->at = start;
    return false;
}

static bool sees(Cursor *c, Str marker) {
    size_t start = c->at;
    bool seen = take_some(c, marker);
    c->at = start;
    return seen;
}

/* Takes text up to one of the bytes in `ends`, and trims it. */
static bool take_until(Cursor *c, const char *ends, Str *word) {
    size_t at = c->at;
    while (at < c->text.size && is_space(c->text.data[at])) at++;
    while (at < c->text.size && !strchr(ends, c->text.data[at])) at++;
    if (c->waiting || runs_out(c, at)) return false;
    *word = str_trim(str_slice(c->text, c->at, at));
    c->at = at;
    return word->size > 0;
}

/* Each state's function returns how much it has used, and waits by using nothing and staying in its state. */

static size_t enter(CallReader *r, CallState state, size_t used) {
    r->state = state;
    return used;
}

static void give_arguments(CallReader *r) {
    events_add(&r->events, EVENT_ARGUMENTS, buffer_str(&r->arguments.json));
    buffer_truncate(&r->arguments.json, 0);
}

/* Fails if the name is not one that may be called. */
static bool begin_call(CallReader *r, Str name) {
    r->signature = NULL;
    for (size_t i = 0; i < r->signature_count && !r->signature; i++)
        if (str_equal(r->signatures[i].name, name)) r->signature = &r->signatures[i];
    if (!r->signature && !(r->tolerant && r->format->open.size && name.size)) return false;
    r->undeclared |= !r->signature;
    r->call_ended = false;
    r->calls++;
    events_add(&r->events, EVENT_CALL, name);
    return true;
}

static size_t read_head(CallReader *r, Str text, Ending ending) {
    const CallFormat *f = r->format;
    Cursor c = cursor_on(text, ending);
    bool opened = take(&c, r->calls ? f->separator : f->open) || r->tolerant, bare = f->before_key.size;
    size_t body = c.at;
    Str name;
    if (opened && take(&c, f->before_name) && take_until(&c, TOOL_NAME_ENDS, &name) &&
        take(&c, f->after_name) && (bare || sees(&c, STR("{"))) &&
        (str_trim(f->after_name).size || sees(&c, f->before_key) || sees(&c, f->close))) {
        if (!begin_call(r, name)) return enter(r, CALL_OVER, 0);
        json_scan_restart(&r->arguments.scan);
        if (bare)
            arguments_open(&r->arguments);
        else
            take_until(&c, "{", &name);
        return enter(r, bare ? CALL_KEY : CALL_JSON, c.at);
    }
    c.at = r->scanned = body;
    if (opened && f->arguments_member && sees(&c, STR("{\""))) {
        json_scan_restart(&r->arguments.scan);
        buffer_truncate(&r->arguments.bare, 0);
        return enter(r, CALL_OBJECT, 0);
    }
    return enter(r, c.waiting ? CALL_HEAD : CALL_OVER, 0);
}

static bool begin_object_call(CallReader *r, Str json) {
    Arena arena = {0};
    Error error = {0};
    const Json *call = json_parse(&arena, json, &error);
    const Json *arguments = json_get(call, r->format->arguments_member);
    if (!arguments) arguments = json_get(call, "parameters");
    const Json *unquoted =
        json_is(arguments, JSON_STRING) ? json_parse(&arena, json_str(arguments), &error) : NULL;
    if (unquoted) arguments = unquoted;
    bool begun =
        (!arguments || arguments->type == JSON_OBJECT) && begin_call(r, json_str(json_get(call, "name")));
    if (begun) json_write_spaced(&r->arguments.json, arguments ? arguments : &(Json){JSON_OBJECT});
    r->failed |= error.code == ERROR_OUT_OF_MEMORY;
    arena_free(&arena);
    return begun;
}

static size_t read_object(CallReader *r, Str text, Ending ending) {
    Arguments *a = &r->arguments;
    r->scanned += json_scan(&a->scan, str_slice(text, r->scanned, text.size), &a->bare);
    if (a->scan.state < SCAN_DONE && !ending) return 0;
    if (a->scan.state != SCAN_DONE || !begin_object_call(r, buffer_str(&a->bare)))
        return enter(r, CALL_OVER, 0);
    r->call_ended = true;
    return enter(r, CALL_TAIL, r->scanned);
}

static size_t read_json(CallReader *r, Str text, Ending ending) {
    Arguments *a = &r->arguments;
    size_t used = json_scan(&a->scan, text, &a->json);
    if (a->scan.state == SCAN_DONE) return enter(r, CALL_TAIL, used);
    if (used || (a->scan.state != SCAN_BAD && !ending)) return used;

    Cursor c = cursor_on(text, ending);
    bool stops_early = sees(&c, r->format->close) || (ending == ENDING_TURN && a->scan.state != SCAN_BAD);
    if (c.waiting) return 0;
    if (r->tolerant && stops_early) {
        json_scan_close(&a->scan, &a->json);
        return enter(r, CALL_TAIL, 0);
    }
    buffer_add(&a->json, buffer_str(&a->scan.pending));
    return enter(r, CALL_BAD_JSON, 0);
}

/* The client gets the text as it is, and can tell the model what is wrong with it. */
static size_t read_bad_json(CallReader *r, Str text, Ending ending) {
    const CallFormat *f = r->format;
    for (size_t at = 0; at < text.size; at++) {
        Cursor c = cursor_on(str_slice(text, at, text.size), ending);
        if (!is_space(text.data[at]) && (take_both(&c, f->end, f->close) || take_some(&c, f->close)))
            return enter(r, CALL_OVER, at + c.at);
        if (c.waiting) return at;
        buffer_add_byte(&r->arguments.json, text.data[at]);
    }
    return enter(r, ending ? CALL_OVER : CALL_BAD_JSON, text.size);
}

static size_t read_key(CallReader *r, Str text, Ending ending) {
    const CallFormat *f = r->format;
    Cursor c = cursor_on(text, ending);
    Str key;
    if (take(&c, f->before_key) && take_until(&c, (char[]){f->after_key.data[0], '\n', 0}, &key) &&
        take(&c, f->after_key)) {
        argument_begin(&r->arguments, key, signature_types(r->signature, key));
        return enter(r, CALL_VALUE_START, c.at);
    }
    c.at = 0;
    /* A limit that falls before the closing tags have begun may have cut off more arguments. */
    bool unfinished = c.cut;
    bool closes = sees(&c, f->end) || sees(&c, f->close) ||
                  (r->tolerant && c.cut && (ending == ENDING_TURN || !unfinished));
    if (c.waiting) return 0;
    if (closes) arguments_close(&r->arguments);
    if (closes || c.cut) return enter(r, closes ? CALL_TAIL : CALL_OVER, c.cut ? text.size : 0);
    return r->tolerant ? 1 : enter(r, CALL_OVER, 0);
}

static size_t read_value_start(CallReader *r, Str text, Ending ending) {
    if (text.size == 0 && !ending) return 0;
    Str after_key = r->format->after_key;
    bool framed = after_key.data[after_key.size - 1] == '\n';
    return enter(r, CALL_VALUE, framed && text.size && text.data[0] == '\n');
}

/* Whether the markup that follows a value is next. */
static bool sees_after_value(const CallFormat *f, Cursor *c) {
    size_t start = c->at;
    bool seen = take(c, f->before_key) || take_some(c, f->close) || take_both(c, f->end, f->close) ||
                take_both(c, f->end, f->before_name);
    c->at = start;
    return seen;
}

/* The closing tag is only text unless the right markup follows it. */
static bool take_value_end(const CallReader *r, Cursor *c, Ending ending) {
    const CallFormat *f = r->format;
    bool newline = c->text.data[0] == '\n';
    c->at = newline && f->after_value.data[0] == '\n';
    if (take_with(c, str_trim(f->after_value), false)) return sees_after_value(f, c) || c->cut;
    if (!r->tolerant) return false;
    if (c->cut && ending == ENDING_TURN) {
        c->at = c->text.size;
        return true;
    }
    c->at = 0;
    return newline && take_with(c, STR("\n<"), false) && (c->at = 0, sees_after_value(f, c));
}

static size_t read_value(CallReader *r, Str text, Ending ending) {
    char tag_start = str_trim(r->format->after_value).data[0];
    for (size_t at = 0; at < text.size; at++) {
        if (text.data[at] != '\n' && text.data[at] != tag_start) continue;
        Cursor c = cursor_on(str_slice(text, at, text.size), ending);
        bool ends = take_value_end(r, &c, ending);
        if (!ends && !c.waiting) continue;
        argument_add(&r->arguments, str_slice(text, 0, at));
        if (!ends) return at;
        argument_end(&r->arguments);
        return enter(r, CALL_KEY, at + c.at);
    }
    argument_add(&r->arguments, text);
    if (!ending) return text.size;
    bool mend = r->tolerant && ending == ENDING_TURN;
    (mend ? argument_end : argument_abandon)(&r->arguments);
    return enter(r, mend ? CALL_KEY : CALL_OVER, text.size);
}

static size_t read_tail(CallReader *r, Str text, Ending ending) {
    const CallFormat *f = r->format;
    Cursor c = cursor_on(text, ending);
    Str members;
    bool more_members =
        f->arguments_member && !r->call_ended && sees(&c, STR(",")) && take_until(&c, "}", &members);
    if (take_some(&c, f->end) || more_members) {
        r->call_ended = true;
        return c.at;
    }
    bool another = take_both(&c, f->separator, f->before_name);
    bool closed = !another && take(&c, f->close);
    if (c.waiting) return 0;
    r->whole = closed || (another && r->single) || (r->tolerant && !another);
    if (another) return enter(r, r->single ? CALL_OVER : CALL_HEAD, 0);
    return enter(r, CALL_OVER, !closed && c.cut ? text.size : c.at);
}

void call_reader_restart(CallReader *r) {
    r->state = CALL_HEAD;
    r->calls = 0;
    r->whole = r->undeclared = false;
}

size_t call_read(CallReader *r, Str text, Ending ending) {
    static size_t (*const readers[])(CallReader *, Str, Ending) = {
        read_head, read_object, read_json, read_bad_json, read_key, read_value_start, read_value, read_tail};
    size_t at = 0;
    while (r->state != CALL_OVER) {
        CallState before = r->state;
        size_t used = readers[before](r, str_slice(text, at, text.size), ending);
        give_arguments(r);
        at += used;
        if (used == 0 && r->state == before) break;
    }
    return at;
}

bool call_reader_failed(const CallReader *r) {
    return r->failed || r->events.records.failed || arguments_failed(&r->arguments);
}

void call_reader_free(CallReader *r) {
    buffer_free(&r->events.records);
    arguments_free(&r->arguments);
}
