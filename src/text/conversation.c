#include "text/conversation.h"

#include "base/size.h"
#include "base/utf8.h"

enum { MAX_TOOL_NAME = 256 };

typedef struct Field {
    Str *text;
    const char *what;
} Field;

static bool check_text(Str text, const char *what, Error *error) {
    if (text.size > INT32_MAX) return fail(error, ERROR_INVALID_ARGUMENT, "%s is over 2 GiB", what);
    size_t valid = utf8_valid_size(text);
    return valid == text.size ||
           fail(error, ERROR_INVALID_ARGUMENT, "%s is not UTF-8 at byte %zu", what, valid);
}

/* Moves the fields' texts into one new block. */
static char *store(const Field *fields, size_t count, Error *error) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        if (!check_text(*fields[i].text, fields[i].what, error)) return NULL;
        size += fields[i].text->size + 1;
    }
    char *storage = mem_alloc(size, 1), *next = storage;
    if (!storage) return (void)fail_memory(error), NULL;
    for (size_t i = 0; i < count; i++) {
        Str *text = fields[i].text;
        if (text->size) memcpy(next, text->data, text->size);
        text->data = next;
        next += text->size + 1;
    }
    return storage;
}

bool conversation_add(Conversation *c, Message m, Error *error) {
    if ((unsigned)m.role >= ROLE_COUNT)
        return fail(error, ERROR_INVALID_ARGUMENT, "%d is not a role", (int)m.role);
    if (!mem_grow(&c->messages, &c->capacity, c->count + 1, sizeof m)) return fail_memory(error);
    const Field fields[] = {{&m.text, "the message's text"},
                            {&m.reasoning, "the message's reasoning"},
                            {&m.call_id, "the message's call id"},
                            {&m.name, "the message's name"}};
    if (!(m.storage = store(fields, COUNT_OF(fields), error))) return false;
    c->messages[c->count++] = m;
    return true;
}

bool conversation_add_call(Conversation *c, ToolCall call, Error *error) {
    if (c->count == 0 || c->messages[c->count - 1].role != ROLE_ASSISTANT)
        return fail(error, ERROR_INVALID_ARGUMENT, "only an assistant's message can hold a call");
    Message *m = &c->messages[c->count - 1];
    if (!mem_grow(&m->calls, &m->call_capacity, m->call_count + 1, sizeof call)) return fail_memory(error);
    const Field fields[] = {{&call.id, "the call's id"},
                            {&call.name, "the call's name"},
                            {&call.arguments, "the call's arguments text"}};
    if (!(call.storage = store(fields, COUNT_OF(fields), error))) return false;
    m->calls[m->call_count++] = call;
    return true;
}

bool conversation_extend(Conversation *c, const MediaPart *parts, size_t count, Str text, Error *error) {
    if (c->count == 0 || c->messages[c->count - 1].role == ROLE_ASSISTANT)
        return fail(error, ERROR_INVALID_ARGUMENT,
                    "only a user's, a tool's or a system message can hold media");
    Message *m = &c->messages[c->count - 1];
    size_t before = m->text.size, size = before + text.size;
    for (size_t i = 0; i < count; i++) size += (parts[i].attachment != NULL) + parts[i].text.size;
    if (!check_text(text, "the message's text", error)) return false;
    if (size > INT32_MAX) return fail(error, ERROR_INVALID_ARGUMENT, "the message's text is over 2 GiB");
    Buffer grown = m->extended;
    if (!mem_grow(&m->attachments, &m->attachment_capacity, m->attachment_count + count,
                  sizeof(Attachment *)) ||
        !buffer_extend(&grown, size - grown.size))
        return fail_memory(error);

    if (!m->extended.data) memcpy(grown.data, m->text.data, before);
    buffer_truncate(&grown, before); /* the room stays, so nothing below can fail */
    for (const MediaPart *part = parts; part < parts + count; part++) {
        if (part->attachment) {
            m->attachments[m->attachment_count++] = attachment_hold(part->attachment);
            buffer_add_byte(&grown, part->attachment->kind == MEDIA_AUDIO   ? AUDIO_MARK
                                    : part->attachment->kind == MEDIA_VIDEO ? VIDEO_MARK
                                                                            : IMAGE_MARK);
        }
        buffer_add(&grown, part->text);
    }
    buffer_add(&grown, text);
    m->extended = grown;
    m->text = buffer_str(&grown);
    return true;
}

const Attachment *conversation_first_attachment(const Conversation *c) {
    for (size_t i = 0; i < c->count; i++)
        if (c->messages[i].attachment_count) return c->messages[i].attachments[0];
    return NULL;
}

static bool check_tool_name(Str name, Error *error) {
    bool sound = name.size && name.size <= MAX_TOOL_NAME && str_trim(name).size == name.size;
    for (size_t i = 0; sound && i < name.size; i++) sound = !strchr(TOOL_NAME_ENDS, name.data[i]);
    return check_text(name, "the tool's name", error) &&
           (sound || fail(error, ERROR_INVALID_ARGUMENT,
                          "the tool name \"%.*s\" must have 1 to %d bytes on one line, with no space at "
                          "either end and none of \" \\ < > [",
                          STR_ARG(name), MAX_TOOL_NAME));
}

/* No text and null both give NULL. */
static bool parse_object(Arena *arena, Str text, const Json **object, Error *error) {
    *object = NULL;
    if (str_trim(text).size == 0) return true;
    const Json *value = json_parse(arena, text, error);
    if (json_is(value, JSON_OBJECT)) *object = value;
    return value &&
           (*object || value->type == JSON_NULL || fail(error, ERROR_INVALID_ARGUMENT, "not a JSON object"));
}

bool conversation_add_tool(Conversation *c, Tool tool, Str parameters, Error *error) {
    Arena *arena = &c->tool_arena;
    if (!check_tool_name(tool.name, error) || !check_text(tool.description, "the tool's description", error))
        return false;
    if (!parse_object(arena, parameters, &tool.parameters, error))
        return fail_context(error, "the parameters of %.*s", STR_ARG(tool.name));
    const char *description = arena_copy(arena, tool.description.data, tool.description.size);
    if (tool.description.data) tool.description.data = description;
    tool.name.data = arena_copy(arena, tool.name.data, tool.name.size);
    if (!description || !tool.name.data ||
        !mem_grow(&c->tools, &c->tool_capacity, c->tool_count + 1, sizeof tool))
        return fail_memory(error);
    c->tools[c->tool_count++] = tool;
    return true;
}

static bool check_variables(const Json *variables, Error *error) {
    static const char *const reserved[] = {"messages", "tools", "add_generation_prompt"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (json_get(variables, reserved[i]))
            return fail(error, ERROR_INVALID_ARGUMENT, "%s comes from the conversation", reserved[i]);
    return true;
}

bool conversation_configure(Conversation *c, ChatOptions options, Str variables, Error *error) {
    if ((unsigned)options.thinking >= THINKING_COUNT || (unsigned)options.effort >= EFFORT_COUNT)
        return fail(error, ERROR_INVALID_ARGUMENT, "thinking or effort is out of range");
    Arena arena = {0};
    if (!parse_object(&arena, variables, &options.variables, error) ||
        !check_variables(options.variables, error)) {
        arena_free(&arena);
        return fail_context(error, "the template's arguments");
    }
    const Json *thinking = json_get(options.variables, "enable_thinking");
    if (json_is(thinking, JSON_BOOL)) options.thinking = thinking->boolean ? THINKING_ON : THINKING_OFF;
    arena_free(&c->option_arena);
    c->option_arena = arena;
    c->options = options;
    return true;
}

void conversation_truncate(Conversation *c, size_t count) {
    while (c->count > count) {
        Message *message = &c->messages[--c->count];
        for (size_t i = 0; i < message->call_count; i++) mem_free(message->calls[i].storage);
        mem_free(message->calls);
        for (size_t i = 0; i < message->attachment_count; i++) attachment_release(message->attachments[i]);
        mem_free(message->attachments);
        c->unpacked_bytes -= message->unpacked_bytes;
        buffer_free(&message->extended);
        mem_free(message->storage);
    }
}

void conversation_free(Conversation *c) {
    conversation_truncate(c, 0);
    mem_free(c->messages);
    mem_free(c->tools);
    arena_free(&c->tool_arena);
    arena_free(&c->option_arena);
    *c = (Conversation){0};
}
