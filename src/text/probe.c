/* A template says nothing of what it supports, and many drop in silence what they do not. So it is given
 * small conversations, and each part is looked for in the result. */
#include "base/size.h"
#include "text/render.h"

/* The repairs that leave what is being probed to the template. */
enum { MILD_REPAIRS = FIT_FULL_TOOLS | FIT_SHORT_IDS };

#define SCHEMA                                                                                               \
    "{\"type\": \"object\", \"properties\": {\"probe_key\": {\"type\": \"string\", \"description\": "        \
    "\"d\"}}, "                                                                                              \
    "\"required\": [\"probe_key\"]}"
#define ARGUMENTS "{\"probe_key\": \"probe_value\"}"

typedef struct Probe {
    Chat *chat;
    Rendered rendered;
    bool failed; /* for want of memory, which must not pass for a refusal */
} Probe;

static void try_template(Probe *p, unsigned fit, const Conversation *c) {
    Error error; /* a refusal shows nothing, which is the answer */
    if (p->rendered.exhausted) return;
    rendered_free(&p->rendered);
    Rendering how = {p->chat, p->chat->fit | fit, .add_header = true};
    p->failed |=
        !render_repaired(&how, c, MILD_REPAIRS, &p->rendered, &error) && error.code == ERROR_OUT_OF_MEMORY;
}

static size_t place_of(const Probe *p, const char *part) {
    return str_find(buffer_str(&p->rendered.text), str_from(part), 0);
}

static bool shows(const Probe *p, const char *part) {
    return place_of(p, part) != STR_NOT_FOUND;
}

/* Adopts `fit` unless the template shows `part` without it. */
static void require(Probe *p, const Conversation *c, const char *part, Fit fit) {
    try_template(p, 0, c);
    if (!shows(p, part)) p->chat->fit |= fit;
}

/* The same, for a `fit` that would change sound conversations too. So it leaves refusals to be repaired. */
static void require_if_dropped(Probe *p, const Conversation *c, const char *part, Fit fit) {
    try_template(p, 0, c);
    if (p->rendered.text.size && !shows(p, part)) p->chat->fit |= fit;
}

static void probe_system(Probe *p) {
    Message first[] = {{ROLE_SYSTEM, STR("probe_system")},
                       {ROLE_USER, STR("probe_user")},
                       {ROLE_ASSISTANT, STR("probe_answer")}};
    require(p, &(Conversation){first, 2}, "probe_system", FIT_NO_SYSTEM);
    require_if_dropped(p, &(Conversation){first, 3}, "probe_system", FIT_SYSTEM_NEEDS_USER);

    Message late[] = {first[1], first[2], first[0]};
    try_template(p, FIT_LATE_SYSTEM, &(Conversation){late, COUNT_OF(late)});
    if (shows(p, "probe_system") && place_of(p, "probe_system") > place_of(p, "probe_answer"))
        p->chat->fit |= FIT_LATE_SYSTEM;
}

static bool shows_markup(const Probe *p, Str marker, bool exactly) {
    Str text = buffer_str(&p->rendered.text);
    for (size_t at = 0; at < text.size; at++) {
        if (text.data[at] != marker.data[0]) continue;
        Cursor c = cursor_on(str_slice(text, at, text.size), ENDING_CUT);
        if (exactly ? cursor_take_exactly(&c, marker) : cursor_take(&c, marker)) return true;
    }
    return false;
}

/* The row that writes the call as the template has, or failing that as it has but for white space. */
static const CallFormat *format_shown(Probe *p) {
    JsonMember member = {STR("probe_key"), json_of_text(STR("probe_value"))};
    const CallFormat *found = NULL;
    Buffer call = {0};
    for (size_t i = 0; i < 2 * call_format_count && !found; i++) {
        const CallFormat *format = &call_formats[i % call_format_count];
        buffer_truncate(&call, 0);
        call_write_start(&call, format, STR(MARKUP_ID), STR("probe_call"),
                         &(Json){JSON_OBJECT, 1, .members = &member});
        if (call.failed) break;
        if (format->notation == NOTATION_PYTHON)
            buffer_truncate(&call, strcspn(call.data, "\"")); /* or a ' */
        if (shows_markup(p, str_trim(buffer_str(&call)), i < call_format_count)) found = format;
    }
    p->failed |= call.failed;
    buffer_free(&call);
    return found;
}

static const CallFormat *format_mentioned(const Probe *p) {
    for (size_t i = 0; i < call_format_count; i++)
        if (call_formats[i].mention.size && shows(p, call_formats[i].mention.data)) return &call_formats[i];
    return NULL;
}

static bool probe_calls(Probe *p, Tool *tool) {
    static const unsigned shapes[] = {0, FIT_TEXT_ARGUMENTS, FIT_NULL_CONTENT,
                                      FIT_TEXT_ARGUMENTS | FIT_NULL_CONTENT};
    ToolCall call = {STR("probe1234"), tool->name, STR(ARGUMENTS)};
    Message messages[] = {{ROLE_USER, STR("probe_user")},
                          {ROLE_ASSISTANT, .calls = &call, .call_count = 1},
                          {ROLE_TOOL, STR("probe_result")}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        try_template(p, shapes[i], &(Conversation){messages, COUNT_OF(messages), 0, tool, 1});
        /* A template that expects text prints an object as Python does. */
        if (!shows(p, "probe_value") || shows(p, "{'probe_key': 'probe_value'}") || !shows(p, "probe_result"))
            continue;
        p->chat->fit |= shapes[i];
        p->chat->calls = format_shown(p);
        return true;
    }
    return false;
}

static void probe_histories(Probe *p, Tool *tool) {
    ToolCall calls[] = {{STR("probe1234"), tool->name, STR(ARGUMENTS)},
                        {STR("probe5678"), tool->name, STR("{\"probe_key\": \"probe_second\"}")}};
    Message user = {ROLE_USER, STR("probe_user")}, result = {ROLE_TOOL, STR("probe_result")};
    Message both[] = {user, {ROLE_ASSISTANT, .calls = calls, .call_count = 2}, result, result};
    require(p, &(Conversation){both, COUNT_OF(both), 0, tool, 1}, "probe_second", FIT_ONE_CALL);
    require(p, &(Conversation){(Message[]){user, result}, 2, 0, tool, 1}, "probe_result", FIT_PLAIN_ORPHANS);
    Message unasked[] = {{ROLE_ASSISTANT, .calls = calls, .call_count = 1}, result, user};
    require_if_dropped(p, &(Conversation){unasked, COUNT_OF(unasked), 0, tool, 1}, "probe_value",
                       FIT_TOOLS_NEED_USER);
    require_if_dropped(p, &(Conversation){&result, 1, 0, tool, 1}, "probe_call", FIT_TOOLS_NEED_USER);
}

static bool shows_results(Probe *p, Tool *tool) {
    Message messages[] = {{ROLE_USER, STR("probe_user")},
                          {ROLE_ASSISTANT, STR("probe_answer")},
                          {ROLE_TOOL, STR("probe_result")}};
    try_template(p, FIT_OWN_RESULTS, &(Conversation){messages, COUNT_OF(messages), 0, tool, 1});
    return shows(p, "probe_result");
}

static void probe_tools(Probe *p, Tool *tool) {
    Chat *chat = p->chat;
    Message question = {ROLE_USER, STR("probe_user")};
    try_template(p, 0, &(Conversation){&question, 1, 0, tool, 1});
    bool shows_tools = shows(p, "probe_call");
    const CallFormat *mentioned = format_mentioned(p);
    bool shows_calls = probe_calls(p, tool);
    chat->has_tools = shows_tools && (shows_calls ? chat->calls : mentioned);
    if (!shows_tools || (!shows_calls && !mentioned)) chat->fit |= FIT_PLAIN_TOOLS;
    /* One that needs null content drops the calls beside a text. */
    if (!shows_calls || (!shows_tools && (!chat->calls || chat->fit & FIT_NULL_CONTENT))) {
        chat->fit |= FIT_PLAIN_CALLS;
        chat->calls = shows_tools && mentioned ? mentioned : call_formats;
        if (chat->calls != call_formats && shows_results(p, tool)) chat->fit |= FIT_OWN_RESULTS;
    } else {
        probe_histories(p, tool);
    }
}

bool chat_probe(Chat *chat) {
    Probe probe = {chat};
    Arena arena = {0};
    Error ignored;
    const Json *schema = json_parse(&arena, STR(SCHEMA), &ignored);
    try_template(&probe, 0, &(Conversation){&(Message){ROLE_USER, STR("probe_user")}, 1});
    if (probe.rendered.text.size) { /* or else it needs variables from the caller, and can teach nothing */
        probe_system(&probe);
        probe_tools(&probe, &(Tool){STR("probe_call"), STR("d"), schema});
    }
    rendered_free(&probe.rendered);
    arena_free(&arena);
    return schema && !probe.failed;
}
