#include "text/fit.h"

#include "base/size.h"

/* For a turn that a template insists on. */
#define FILLER "..."
#define RESULT_OPEN "<tool_response>"
#define RESULT_CLOSE "</tool_response>"

/* A message as the template will see it. */
typedef struct Turn {
    Role role;
    Buffer text;
    Str reasoning, call_id, name;
    const ToolCall *calls;
    size_t call_count;
} Turn;

typedef struct Fitter {
    unsigned fit;
    const CallFormat *format;
    Arena *arena;
    bool failed;
    Turn *turns;
    size_t count;
    Buffer notes;           /* system text that waits for a turn to join */
    const Message *caller;  /* the assistant's latest message */
    size_t shown, answered; /* of its calls */
} Fitter;

/* ---- JSON ---- */

static Json new_container(Fitter *f, JsonType type, size_t room) {
    void *children = arena_alloc(f->arena, room, type == JSON_OBJECT ? sizeof(JsonMember) : sizeof(Json));
    f->failed |= !children;
    return type == JSON_OBJECT ? (Json){type, .members = children} : (Json){type, .items = children};
}

static void put(Json *object, const char *key, Json value) {
    if (object->members) object->members[object->count++] = (JsonMember){str_from(key), value};
}

static void put_if_any(Json *object, const char *key, Str text) {
    if (text.size) put(object, key, json_of_text(text));
}

static void push(Json *list, Json value) {
    if (list->items) list->items[list->count++] = value;
}

static Json copy_text(Fitter *f, const Buffer *text) {
    char *copy = text->size <= UINT32_MAX ? arena_copy(f->arena, text->data, text->size) : NULL;
    f->failed |= !copy || text->failed;
    return json_of_text((Str){copy, copy ? text->size : 0});
}

static Json wrap_function(Fitter *f, Str id, Json function) {
    Json wrapper = new_container(f, JSON_OBJECT, 3);
    put_if_any(&wrapper, "id", id);
    put(&wrapper, "type", json_of_text(STR("function")));
    put(&wrapper, "function", function);
    return wrapper;
}

static Json tool_json(Fitter *f, const Tool *tool) {
    bool full = f->fit & FIT_FULL_TOOLS;
    Json function = new_container(f, JSON_OBJECT, 3), nothing = new_container(f, JSON_OBJECT, 2);
    put(&nothing, "type", json_of_text(STR("object")));
    put(&nothing, "properties", (Json){JSON_OBJECT});
    put(&function, "name", json_of_text(tool->name));
    if (tool->description.data || full) put(&function, "description", json_of_text(tool->description));
    if (tool->parameters && (tool->parameters->count || !full))
        put(&function, "parameters", *tool->parameters);
    else if (full)
        put(&function, "parameters", nothing);
    return wrap_function(f, STR(""), function);
}

/* Always an object, because most templates walk its members. */
static Json arguments_json(Fitter *f, Str text) {
    Error error = {0};
    const Json *value = json_parse(f->arena, text, &error);
    if (json_is(value, JSON_STRING)) value = json_parse(f->arena, json_str(value), &error);
    f->failed |= error.code == ERROR_OUT_OF_MEMORY;
    if (json_is(value, JSON_OBJECT)) return *value;
    Json wrapper = new_container(f, JSON_OBJECT, 1);
    if (str_trim(text).size && !json_is(value, JSON_NULL)) put(&wrapper, "raw_arguments", json_of_text(text));
    return wrapper;
}

static Str fit_id(Fitter *f, Str id) {
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    enum { SIZE = 9, BASE = sizeof digits - 1 };
    if (!(f->fit & FIT_SHORT_IDS) || (id.size == SIZE && strspn(id.data, digits) == SIZE)) return id;
    char *short_id = arena_alloc(f->arena, SIZE + 1, 1);
    f->failed |= !short_id;
    if (!short_id) return id;
    uint64_t hash = str_hash(id);
    for (size_t i = 0; i < SIZE; i++, hash /= BASE) short_id[i] = digits[hash % BASE];
    return (Str){short_id, SIZE};
}

static Json call_json(Fitter *f, const ToolCall *call) {
    Json function = new_container(f, JSON_OBJECT, 2), arguments = arguments_json(f, call->arguments);
    if (f->fit & FIT_TEXT_ARGUMENTS) {
        Buffer text = {0};
        json_write_spaced(&text, &arguments);
        arguments = copy_text(f, &text);
        buffer_free(&text);
    }
    put(&function, "name", json_of_text(call->name));
    put(&function, "arguments", arguments);
    return wrap_function(f, fit_id(f, call->id), function);
}

static Json part_json(Fitter *f, const char *type, Str text) {
    Json part = new_container(f, JSON_OBJECT, 2);
    put(&part, "type", json_of_text(str_from(type)));
    put_if_any(&part, "text", text);
    return part;
}

static bool is_mark(char byte) {
    return byte == IMAGE_MARK || byte == VIDEO_MARK || byte == AUDIO_MARK;
}

/* A string, or with attachments a list of parts, whose placeholders the template then writes itself. */
static Json content_json(Fitter *f, const Buffer *content) {
    Json whole = copy_text(f, content);
    Str text = json_str(&whole);
    size_t marks = 0;
    for (size_t i = 0; i < text.size; i++) marks += is_mark(text.data[i]);
    if (marks == 0) return whole;
    Json parts = new_container(f, JSON_ARRAY, 2 * marks + 1);
    char *bytes = (char *)text.data;
    for (size_t start = 0, end = 0; start < text.size; start = ++end) {
        while (end < text.size && !is_mark(bytes[end])) end++;
        if (end > start) push(&parts, part_json(f, "text", str_slice(text, start, end)));
        if (end < text.size)
            push(&parts, part_json(f,
                                   bytes[end] == IMAGE_MARK   ? "image"
                                   : bytes[end] == VIDEO_MARK ? "video"
                                                              : "audio",
                                   STR("")));
        bytes[end] = 0;
    }
    return parts;
}

static Json turn_json(Fitter *f, const Turn *turn) {
    static const char *const roles[ROLE_COUNT] = {"system", "user", "assistant", "tool"};
    static const char *const reasoning_keys[] = {"reasoning_content", "reasoning", "thinking"};
    Json message = new_container(f, JSON_OBJECT, 5 + COUNT_OF(reasoning_keys));
    bool null_content = f->fit & FIT_NULL_CONTENT && turn->call_count && turn->text.size == 0;
    put(&message, "role", json_of_text(str_from(roles[turn->role])));
    put(&message, "content", null_content ? (Json){JSON_NULL} : content_json(f, &turn->text));
    for (size_t i = 0; i < COUNT_OF(reasoning_keys) && !(f->fit & FIT_NO_REASONING); i++)
        put_if_any(&message, reasoning_keys[i], turn->reasoning);
    if (turn->call_count) {
        Json calls = new_container(f, JSON_ARRAY, turn->call_count);
        for (size_t i = 0; i < turn->call_count; i++) push(&calls, call_json(f, &turn->calls[i]));
        put(&message, "tool_calls", calls);
    }
    if (turn->role == ROLE_TOOL) put_if_any(&message, "tool_call_id", fit_id(f, turn->call_id));
    put_if_any(&message, "name", turn->name);
    return message;
}

/* ---- Turns ---- */

static void add_paragraph(Buffer *to, Str text) {
    if (to->size && text.size) buffer_add(to, STR("\n\n"));
    buffer_add(to, text);
}

static bool last_is(const Fitter *f, Role role) {
    return f->count && f->turns[f->count - 1].role == role;
}

/* There is room for every turn that a conversation can become. */
static Turn *open_turn(Fitter *f, Role role, bool join) {
    join &= role != ROLE_TOOL && last_is(f, role) && f->turns[f->count - 1].call_count == 0;
    if (!join) f->turns[f->count++] = (Turn){role};
    return &f->turns[f->count - 1];
}

static void take_notes(Fitter *f, Turn *turn) {
    add_paragraph(&turn->text, buffer_str(&f->notes));
    buffer_truncate(&f->notes, 0);
}

static void give_notes_a_turn(Fitter *f) {
    bool as_system = f->fit & FIT_LATE_SYSTEM && !(f->fit & (FIT_NO_SYSTEM | FIT_ALTERNATE));
    if (f->notes.size) take_notes(f, open_turn(f, as_system ? ROLE_SYSTEM : ROLE_USER, true));
}

/* Joining the turn before it, where that can be, keeps an earlier prompt the start of a later one. */
static void add_late_system(Fitter *f, const Message *m) {
    bool joins = last_is(f, ROLE_USER) || last_is(f, ROLE_TOOL);
    add_paragraph(joins ? &f->turns[f->count - 1].text : &f->notes, m->text);
}

static Turn *open_user_turn(Fitter *f, bool join) {
    if (f->fit & FIT_FULL_ANSWERS && last_is(f, ROLE_TOOL)) open_turn(f, ROLE_ASSISTANT, false);
    return open_turn(f, ROLE_USER, join);
}

static void add_user(Fitter *f, const Message *m) {
    Turn *turn = open_user_turn(f, f->fit & FIT_ALTERNATE);
    take_notes(f, turn);
    add_paragraph(&turn->text, m->text);
    turn->name = m->name;
}

static void show_calls(Fitter *f, Turn *turn, size_t count) {
    turn->calls = f->caller->calls + f->shown;
    turn->call_count = count;
    f->shown += count;
}

static bool has_calls_to_show(const Fitter *f) {
    return f->caller && f->shown < f->caller->call_count;
}

static void write_call(Fitter *f, Buffer *out, Str name, const Json *arguments) {
    if (out->size) buffer_add_byte(out, '\n');
    call_write_start(out, f->format, STR("0"), name, arguments);
    call_write_end(out, f->format);
}

static void add_assistant(Fitter *f, const Message *m) {
    give_notes_a_turn(f);
    /* Many templates drop the text beside calls, so none is moved there. */
    bool may_join = m->call_count == 0 || f->fit & FIT_PLAIN_CALLS;
    Turn *turn = open_turn(f, ROLE_ASSISTANT, may_join && f->fit & FIT_ALTERNATE);
    add_paragraph(&turn->text, m->text);
    if (m->reasoning.size) turn->reasoning = m->reasoning;
    turn->name = m->name;
    f->caller = m;
    f->shown = f->answered = 0;
    for (; f->fit & FIT_PLAIN_CALLS && has_calls_to_show(f); f->shown++) {
        Json arguments = arguments_json(f, m->calls[f->shown].arguments);
        write_call(f, &turn->text, m->calls[f->shown].name, &arguments);
    }
    if (has_calls_to_show(f)) show_calls(f, turn, f->fit & FIT_ONE_CALL ? 1 : m->call_count);
}

/* By its id, or else by its place. */
static const ToolCall *call_answered(Fitter *f, const Message *result) {
    size_t count = f->caller ? f->caller->call_count : 0, place = f->answered++;
    if (place < count && (!result->call_id.size || str_equal(f->caller->calls[place].id, result->call_id)))
        return &f->caller->calls[place];
    for (size_t i = 0; result->call_id.size && i < count; i++)
        if (str_equal(f->caller->calls[i].id, result->call_id)) return &f->caller->calls[i];
    return NULL;
}

static void add_result(Fitter *f, const Message *m, bool follows_result) {
    bool expected = last_is(f, ROLE_TOOL) || (f->count && f->turns[f->count - 1].call_count);
    bool plain = f->fit & FIT_PLAIN_CALLS && !(f->fit & FIT_OWN_RESULTS);
    if (plain || (f->fit & FIT_PLAIN_ORPHANS && !expected)) {
        Turn *turn = open_turn(f, ROLE_USER, follows_result || f->fit & FIT_ALTERNATE);
        take_notes(f, turn);
        buffer_add(&turn->text, turn->text.size ? STR("\n" RESULT_OPEN "\n") : STR(RESULT_OPEN "\n"));
        buffer_add(&turn->text, m->text);
        buffer_add(&turn->text, STR("\n" RESULT_CLOSE));
        return;
    }
    if (last_is(f, ROLE_TOOL) && has_calls_to_show(f)) show_calls(f, open_turn(f, ROLE_ASSISTANT, false), 1);
    const ToolCall *call = call_answered(f, m);
    Turn *turn = open_turn(f, ROLE_TOOL, false);
    take_notes(f, turn);
    add_paragraph(&turn->text, m->text);
    turn->call_id = m->call_id.size || !call ? m->call_id : call->id;
    turn->name = m->name.size || !call ? m->name : call->name;
}

static void show_unanswered_calls(Fitter *f) {
    while (has_calls_to_show(f)) show_calls(f, open_turn(f, ROLE_ASSISTANT, false), 1);
}

static void describe_tools(Fitter *f, const Conversation *c, Buffer *out) {
    add_paragraph(out, STR("You can call these tools, which are described in JSON:\n"));
    for (size_t i = 0; i < c->tool_count; i++) {
        Json tool = tool_json(f, &c->tools[i]);
        json_write_spaced(out, json_get(&tool, "function"));
        buffer_add_byte(out, '\n');
    }
    JsonMember example = {STR("PARAMETER"), json_of_text(STR("VALUE"))};
    buffer_add(out, STR("\nTo call one, write this and end your turn. Its result will follow."));
    write_call(f, out, STR("NAME"), &(Json){JSON_OBJECT, 1, .members = &example});
}

/* Some templates take a user's turn that looks like a result for one. */
static void add_first_user(Fitter *f, const Message *next) {
    bool is_result = next && (next->role == ROLE_TOOL || str_starts(str_trim(next->text), STR(RESULT_OPEN)));
    if (next && next->role == ROLE_USER && !is_result) return;
    Turn *turn = open_turn(f, ROLE_USER, false);
    take_notes(f, turn);
    if (is_result && turn->text.size == 0) buffer_add(&turn->text, STR(FILLER));
}

/* Returns how many messages it has taken. */
static size_t add_opening(Fitter *f, const Conversation *c) {
    size_t count = 0;
    while (count < c->count && c->messages[count].role == ROLE_SYSTEM)
        add_paragraph(&f->notes, c->messages[count++].text);
    if (c->tool_count && f->fit & FIT_PLAIN_TOOLS) describe_tools(f, c, &f->notes);
    if ((count || f->notes.size) && !(f->fit & FIT_NO_SYSTEM))
        take_notes(f, open_turn(f, ROLE_SYSTEM, false));
    if (f->fit & FIT_USER_FIRST) add_first_user(f, count < c->count ? &c->messages[count] : NULL);
    return count;
}

static void add_turns(Fitter *f, const Conversation *c) {
    Role previous = ROLE_SYSTEM;
    for (size_t i = add_opening(f, c); i < c->count; i++) {
        const Message *m = &c->messages[i];
        if (m->role == ROLE_USER || m->role == ROLE_ASSISTANT) show_unanswered_calls(f);
        switch (m->role) {
        case ROLE_SYSTEM: add_late_system(f, m); continue;
        case ROLE_USER: add_user(f, m); break;
        case ROLE_ASSISTANT: add_assistant(f, m); break;
        default: add_result(f, m, previous == ROLE_TOOL); break;
        }
        previous = m->role;
    }
    show_unanswered_calls(f);
    give_notes_a_turn(f);
    if (c->options.continue_last && f->count) buffer_add(&f->turns[f->count - 1].text, STR(CONTINUE_MARK));
    for (Turn *turn = f->turns; f->fit & FIT_FULL_ANSWERS && turn < f->turns + f->count; turn++)
        if (turn->role == ROLE_ASSISTANT && !turn->text.size && !turn->call_count)
            buffer_add(&turn->text, STR(FILLER));
}

bool fit_conversation(const Conversation *c, unsigned fit, const CallFormat *format, Arena *arena,
                      Json *messages, Json *tools) {
    if (fit & FIT_SYSTEM_NEEDS_USER && c->count && c->messages[c->count - 1].role != ROLE_USER)
        fit |= FIT_NO_SYSTEM;
    if (fit & FIT_TOOLS_NEED_USER && (c->tool_count || fit & FIT_FULL_TOOLS)) fit |= FIT_USER_FIRST;
    size_t most_turns = 2 * c->count + 2;
    for (size_t i = 0; i < c->count; i++) most_turns += c->messages[i].call_count;
    Fitter f = {fit, format ? format : call_formats, arena, .turns = ARENA_NEW(arena, Turn, most_turns)};
    if (!f.turns) return false;
    add_turns(&f, c);

    *messages = new_container(&f, JSON_ARRAY, f.count);
    for (size_t i = 0; i < f.count; i++) {
        push(messages, turn_json(&f, &f.turns[i]));
        buffer_free(&f.turns[i].text);
    }
    size_t tool_count = fit & FIT_PLAIN_TOOLS ? 0 : c->tool_count;
    *tools =
        tool_count || fit & FIT_FULL_TOOLS ? new_container(&f, JSON_ARRAY, tool_count) : (Json){JSON_NULL};
    for (size_t i = 0; i < tool_count; i++) push(tools, tool_json(&f, &c->tools[i]));
    bool ok = !f.failed && !f.notes.failed;
    buffer_free(&f.notes);
    return ok;
}
