/* Tools and the choice among them. The protocols' spellings do not clash, so one reader takes them all. */
#include "protocol/reading.h"

#define CUSTOM_PARAMETERS                                                                                    \
    "{\"type\":\"object\",\"properties\":{\"input\":{\"type\":\"string\"}},\"required\":[\"input\"],"        \
    "\"additionalProperties\":false}"

Str tool_flat_name(Request *r, Str space, Str name) {
    if (!space.size) return name;
    Buffer flat = {0};
    buffer_add(&flat, space);
    if (!str_ends(space, STR("__"))) buffer_add(&flat, STR("__"));
    buffer_add(&flat, name);
    return request_keep(r, &flat);
}

const Tool *tool_find(const Request *r, Str flat_name) {
    for (size_t i = 0; i < r->tool_count; i++)
        if (str_equal(r->tools[i].flat_name, flat_name)) return &r->tools[i];
    return NULL;
}

/* Chat Completions and Ollama put the details in a member of their own; the others do not. */
static Field details_of(const Field *entry, const char *key) {
    Field inner = field_object(entry, key);
    return inner.value ? inner : *entry;
}

static bool is_allowed(const Field *allowed, const Tool *tool) {
    for (size_t i = 0; i < field_count(allowed); i++) {
        Field entry = field_item(allowed, i), details = details_of(&entry, "function");
        Str name = field_text(&details, "name");
        if (str_equal(name, tool->name) || (tool->space.size && str_equal(name, tool->space))) return true;
    }
    return !allowed->value;
}

/* The model is shown a custom tool's grammar, since agents offer no other description of the format. */
static Str custom_description(Request *r, const Field *details) {
    Field format = field_object(details, "format");
    Str grammar = field_text(&format, "definition");
    Buffer text = {0};
    buffer_add(&text, field_text(details, "description"));
    if (grammar.size) buffer_add(&text, STR("\n\nThe input follows this grammar:\n"));
    buffer_add(&text, grammar);
    return request_keep(r, &text);
}

static void add_tool(Request *r, const Field *details, Str space, bool custom, const Field *allowed) {
    Field name = field_member(details, "name"), schema = field_object(details, "parameters");
    if (!schema.value) schema = field_object(details, "input_schema");
    Tool tool = {.space = space, .name = field_required_text(details, "name"), .custom = custom};
    if (!tool.name.size || space.size + tool.name.size > REQUEST_MAX_NAME)
        field_refuse(&name, "must have 1 to %d bytes", REQUEST_MAX_NAME);
    if (r->offered_tools++ == REQUEST_MAX_TOOLS)
        field_refuse(details, "is past the limit of %d tools", REQUEST_MAX_TOOLS);
    if (r->failure.status || !is_allowed(allowed, &tool)) return;

    tool.flat_name = tool_flat_name(r, space, tool.name);
    weir_tool declared = {
        sizeof declared, text_of_str(tool.flat_name),
        text_of_str(custom ? custom_description(r, details) : field_text(details, "description")),
        custom ? text_of_str(STR(CUSTOM_PARAMETERS)) : request_keep_json(r, schema.value),
        custom || field_flag(details, "strict", false)};
    if (declared.parameters.size > REQUEST_MAX_SCHEMA)
        field_refuse(&schema, "is over the limit of %d MiB", REQUEST_MAX_SCHEMA >> 20);
    weir_conversation *conversation = request_conversation(r);
    if (conversation && weir_conversation_add_tool(conversation, &declared) != WEIR_OK)
        field_refuse(details, "is refused: %s", weir_last_error()->message);
    if (mem_grow(&r->tools, &r->tool_capacity, r->tool_count + 1, sizeof tool))
        r->tools[r->tool_count++] = tool;
    else
        failure_memory(&r->failure);
}

static void read_list(Request *r, const Field *list, Str space, const Field *allowed) {
    for (size_t i = 0; i < field_count(list); i++) {
        Field entry = field_item(list, i);
        Str type = field_text(&entry, "type");
        /* On Messages, "custom" is the type of an ordinary function. */
        bool custom = str_is(type, "custom") && !json_get(entry.value, "input_schema");
        if (str_is(type, "namespace")) {
            Field inner = field_member(&entry, "tools");
            read_list(r, &inner, field_required_text(&entry, "name"), allowed);
        } else if (custom && json_get(entry.value, "custom")) {
            field_refuse(&entry, "is a custom tool, which this server takes only on /v1/responses");
        } else if (!type.size || str_is(type, "function") || str_is(type, "custom")) {
            Field details = details_of(&entry, "function");
            add_tool(r, &details, space, custom, allowed);
        } /* Any other type is a hosted tool, which the model is not offered. */
    }
}

static void choose_by_name(Request *r, const Field *choice) {
    Field details = details_of(choice, "function");
    Str name = tool_flat_name(r, field_text(&details, "namespace"), field_required_text(&details, "name"));
    if (!tool_find(r, name)) field_refuse(choice, "names \"%.*s\", which is not in tools", STR_ARG(name));
    r->how.reply.tool_choice = WEIR_TOOLS_REQUIRED;
    r->how.reply.tool_name = text_of_str(name);
}

static void choose(Request *r, const Field *choice, Str mode) {
    if (str_is(mode, "none")) {
        r->how.reply.tool_choice = WEIR_TOOLS_NONE;
    } else if (str_is(mode, "required") || str_is(mode, "any")) {
        r->how.reply.tool_choice = WEIR_TOOLS_REQUIRED;
        if (!r->tool_count) field_refuse(choice, "requires a call, and tools holds none that can be called");
    } else if (str_is(mode, "function") || str_is(mode, "tool") || str_is(mode, "custom")) {
        choose_by_name(r, choice);
    } else if (!str_is(mode, "auto")) {
        field_refuse(choice, "must be auto, none, required or one of the request's own tools");
    }
}

void read_tools(Request *r, const Field *body) {
    Field tools = field_member(body, "tools"), choice = field_member(body, "tool_choice"), subset,
          allowed = {NULL, &r->failure};
    Str mode = choice.value ? json_str(choice.value) : STR("auto");
    r->how.reply.single_call = !field_flag(body, "parallel_tool_calls", true);
    if (json_is(choice.value, JSON_OBJECT)) {
        mode = field_required_text(&choice, "type");
        r->how.reply.single_call |= field_flag(&choice, "disable_parallel_tool_use", false);
    }
    if (str_is(mode, "allowed_tools")) {
        subset = details_of(&choice, "allowed_tools");
        allowed = field_member(&subset, "tools");
        mode = field_required_text(&subset, "mode");
        if (field_count(&allowed) > REQUEST_MAX_TOOLS)
            field_refuse(&choice, "is past the limit of %d tools", REQUEST_MAX_TOOLS);
    }
    read_list(r, &tools, (Str){0}, &allowed);
    choose(r, &choice, mode);
}
