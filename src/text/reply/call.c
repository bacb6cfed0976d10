#include "text/reply/call.h"

#include "base/size.h"

/* Each state's function returns how much it has used, and waits by using nothing and staying in its state. */

static size_t enter(CallReader *r, CallState state, size_t used) {
    r->state = state;
    return used;
}

static void give_arguments(CallReader *r) {
    events_add(&r->events, EVENT_ARGUMENTS, buffer_str(&r->arguments.json));
    buffer_truncate(&r->arguments.json, 0);
}

static const Signature *find_signature(const CallReader *r, Str name) {
    for (size_t i = 0; i < r->signature_count; i++)
        if (str_equal(r->signatures[i].name, name)) return &r->signatures[i];
    return NULL;
}

/* Fails if the name is not one that may be called. */
static bool begin_call(CallReader *r, Str name) {
    bool marked = r->format->open.size || !r->format->arguments_member; /* or else it may be any JSON */
    r->signature = find_signature(r, name);
    if (!r->signature && !(r->tolerant && marked && name.size)) return false;
    r->undeclared |= !r->signature;
    r->call_ended = false;
    r->calls++;
    events_add(&r->events, EVENT_CALL, name);
    return true;
}

static bool take_after_name(const CallFormat *f, Cursor *c) {
    if (!cursor_take(c, f->after_name)) return false;
    if (!f->before_key.size) return cursor_sees(c, f->notation == NOTATION_PYTHON ? STR("(") : STR("{"));
    return str_trim(f->after_name).size || cursor_sees(c, f->before_key) || cursor_sees(c, f->close);
}

/* A name may hold what follows one, so it is the shortest that is declared, or else the shortest. */
static bool take_name(const CallReader *r, Cursor *c, Str *name) {
    cursor_skip_space(c);
    size_t start = c->at, after_shortest = 0;
    for (size_t end = start; !c->waiting && !cursor_runs_out(c, end);) {
        char last = c->text.data[end++];
        if (strchr(TOOL_NAME_ENDS, last)) break;
        c->at = end;
        if (is_space(last) || !take_after_name(r->format, c)) continue;
        bool declared = find_signature(r, str_slice(c->text, start, end));
        if (after_shortest && !declared) continue;
        *name = str_slice(c->text, start, end);
        after_shortest = c->at;
        if (declared) break;
    }
    c->at = after_shortest;
    return after_shortest && !c->waiting;
}

static size_t read_head(CallReader *r, Str text, Ending ending) {
    const CallFormat *f = r->format;
    Cursor c = cursor_on(text, ending);
    bool opened = cursor_take(&c, r->calls ? f->separator : f->open) || r->tolerant,
         bare = f->before_key.size;
    size_t body = c.at;
    Str name;
    if (opened && cursor_take(&c, f->before_name) && take_name(r, &c, &name)) {
        if (!begin_call(r, name)) return enter(r, CALL_OVER, 0);
        json_scan_restart(&r->arguments.scan);
        r->respeller = (Respeller){f, .piece = r->respeller.piece};
        if (bare)
            arguments_open(&r->arguments);
        else
            cursor_skip_space(&c);
        return enter(r, bare ? CALL_KEY : CALL_JSON, c.at);
    }
    r->cut_short = c.cut;
    c.at = r->scanned = body;
    if (opened && f->arguments_member && cursor_sees(&c, STR("{\""))) {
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
    const Json *name = json_get(call, json_get(call, "name") ? "name" : "tool_name");
    bool begun = (!arguments || arguments->type == JSON_OBJECT) && begin_call(r, json_str(name));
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
    size_t used = respell(&r->respeller, &a->scan, text, ending, &a->json);
    if (a->scan.state == SCAN_DONE) return enter(r, CALL_TAIL, used);
    if (used || (a->scan.state != SCAN_BAD && !ending)) return used;

    Cursor c = cursor_on(text, ending);
    bool stops_early =
        cursor_sees(&c, r->format->close) || (ending == ENDING_TURN && a->scan.state != SCAN_BAD);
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
        if (!is_space(text.data[at]) &&
            (cursor_take_both(&c, f->end, f->close) || cursor_take_some(&c, f->close)))
            return enter(r, CALL_OVER, at + c.at);
        if (c.waiting) return at;
        buffer_add_byte(&r->arguments.json, text.data[at]);
    }
    return enter(r, ending ? CALL_OVER : CALL_BAD_JSON, text.size);
}

/* Takes what follows a key. If that says whether the value is a string, it settles what the schema leaves
 * open. */
static bool take_after_key(const CallFormat *f, Cursor *c, unsigned *types) {
    if (cursor_take_some(c, f->after_string_key)) {
        if (*types & ADMITS_STRING || *types == ADMITS_UNSTATED) *types = ADMITS_STRING;
        return true;
    }
    if (f->after_string_key.size && *types & ADMITS_STRING)
        *types = (*types ^ ADMITS_STRING) | ADMITS_SOME_STRINGS;
    return cursor_take(c, f->after_key);
}

static size_t read_key(CallReader *r, Str text, Ending ending) {
    const CallFormat *f = r->format;
    Cursor c = cursor_on(text, ending);
    Str key;
    if (cursor_take(&c, f->before_key) &&
        cursor_take_until(&c, (char[]){f->after_key.data[0], '\n', 0}, &key)) {
        unsigned types = signature_types(r->signature, key);
        if (take_after_key(f, &c, &types)) {
            argument_begin(&r->arguments, key, types);
            return enter(r, CALL_VALUE_START, c.at);
        }
    }
    c.at = 0;
    /* A limit that falls before the closing tags have begun may have cut off more arguments. */
    bool unfinished = c.cut;
    bool closes = cursor_sees(&c, f->end) || cursor_sees(&c, f->close) ||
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
    bool seen = cursor_take(c, f->before_key) || cursor_take_some(c, f->close) ||
                cursor_take_both(c, f->end, f->close) || cursor_take_both(c, f->end, f->before_name);
    c->at = start;
    return seen;
}

/* The closing tag is only text unless the right markup follows it. */
static bool take_value_end(const CallReader *r, Cursor *c, Ending ending) {
    const CallFormat *f = r->format;
    bool newline = c->text.data[0] == '\n';
    c->at = newline && f->after_value.data[0] == '\n';
    if (cursor_take_exactly(c, str_trim(f->after_value))) return sees_after_value(f, c) || c->cut;
    if (!r->tolerant) return false;
    if (c->cut && ending == ENDING_TURN) {
        c->at = c->text.size;
        return true;
    }
    c->at = 0;
    return newline && cursor_take_exactly(c, STR("\n<")) && (c->at = 0, sees_after_value(f, c));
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
    bool more_members = f->arguments_member && !r->call_ended && cursor_sees(&c, STR(",")) &&
                        cursor_take_until(&c, "}", &members);
    if (cursor_take_some(&c, f->end) || more_members) {
        r->call_ended = true;
        return c.at;
    }
    bool another = f->before_name.size ? cursor_take_both(&c, f->separator, f->before_name)
                                       : f->shared_block && cursor_sees(&c, f->separator);
    bool closed = !another && cursor_take(&c, f->close);
    if (c.waiting) return 0;
    r->whole = closed || (another && r->single) || (r->tolerant && !another);
    if (another) return enter(r, r->single ? CALL_OVER : CALL_HEAD, 0);
    return enter(r, CALL_OVER, !closed && c.cut ? text.size : c.at);
}

void call_reader_restart(CallReader *r) {
    r->state = CALL_HEAD;
    r->calls = 0;
    r->whole = r->cut_short = r->undeclared = false;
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
    return r->failed || r->respeller.piece.failed || r->events.records.failed ||
           arguments_failed(&r->arguments);
}

void call_reader_free(CallReader *r) {
    buffer_free(&r->events.records);
    buffer_free(&r->respeller.piece);
    arguments_free(&r->arguments);
}
