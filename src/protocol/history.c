/* Builds the conversation's messages. */
#include "base/size.h"
#include "protocol/reading.h"

void turn_end(Request *r) {
    Turn *turn = &r->turn;
    if (!turn->open) return;
    turn->open = false;
    if (turn->text.failed || turn->reasoning.failed || turn->calls.failed || turn->media.failed)
        failure_memory(&r->failure);
    weir_conversation *conversation = request_conversation(r);
    /* An empty system message is the same as none, which leaves the template's own in place. */
    if (!conversation || (turn->message.role == WEIR_ROLE_SYSTEM && !turn->text.size && !turn->media.size))
        return;

    turn->message.text = text_of_str(turn_opening_text(turn));
    turn->message.reasoning = text_of_str(buffer_str(&turn->reasoning));
    weir_status status = weir_conversation_add(conversation, &turn->message);
    const weir_call *calls = (const weir_call *)turn->calls.data;
    for (size_t i = 0; status == WEIR_OK && i < turn->calls.size / sizeof *calls; i++)
        status = weir_conversation_add_call(conversation, &calls[i]);
    if (status != WEIR_OK) failure_from_library(&r->failure, r->prompt_field);
    turn_give_media(r);
    r->message_count++;
}

void turn_begin(Request *r, weir_role role) {
    Turn *turn = &r->turn;
    turn_end(r);
    turn->open = true;
    turn->message = (weir_message){sizeof turn->message, role};
    buffer_truncate(&turn->text, 0);
    buffer_truncate(&turn->reasoning, 0);
    buffer_truncate(&turn->calls, 0);
    buffer_truncate(&turn->media, 0);
}

void turn_continue(Request *r, weir_role role) {
    if (!r->turn.open || r->turn.message.role != role) turn_begin(r, role);
}

bool turn_is_unfinished(const Request *r) {
    const Turn *turn = &r->turn;
    return turn->open && turn->message.role == WEIR_ROLE_ASSISTANT && !turn->calls.size;
}

/* Claude Code opens its system prompt with a line that keeps changing, so no prefix would ever match. */
static Str without_billing_header(Str text) {
    if (!str_starts(text, STR("x-anthropic-billing-header:"))) return text;
    size_t end = MIN(str_find(text, STR("\n"), 0), text.size);
    while (end < text.size && text.data[end] == '\n') end++;
    return str_slice(text, end, text.size);
}

static void turn_add_text(Request *r, Str text) {
    Turn *turn = &r->turn;
    bool leading = turn->message.role == WEIR_ROLE_SYSTEM && !r->message_count && !turn->text.size;
    buffer_add(&turn->text, leading ? without_billing_header(text) : text);
}

void turn_add_reasoning(Request *r, Str text) {
    buffer_add(&r->turn.reasoning, text);
}

void turn_add_part(Request *r, const Field *part) {
    if (json_is(part->value, JSON_STRING)) {
        turn_add_text(r, json_str(part->value));
        return;
    }
    Str type = field_required_text(part, "type");
    const Json *source = json_get(part->value, "source");
    if (str_is(type, "text") || str_is(type, "input_text") || str_is(type, "output_text"))
        turn_add_text(r, field_required_text(part, "text"));
    else if (str_is(type, "refusal"))
        turn_add_text(r, field_text(part, "refusal"));
    else if (str_is(type, "tool_reference"))
        turn_add_text(r, field_text(part, "tool_name"));
    else if (str_is(type, "document") && str_is(json_str(json_get(source, "type")), "text"))
        turn_add_text(r, json_str(json_get(source, "data")));
    else if (str_is(type, "thinking"))
        turn_add_reasoning(r, field_text(part, "thinking"));
    else if (str_is(type, "reasoning") || str_is(type, "reasoning_text"))
        turn_add_reasoning(r, field_text(part, "text"));
    else if (turn_add_media(r, part, type))
        return;
    else if (r->turn.message.role != WEIR_ROLE_ASSISTANT) /* another server's output must not end a session */
        field_refuse(part, "has the unknown type \"%.*s\"", STR_ARG(type));
}

void turn_add_content(Request *r, const Field *content) {
    if (json_is(content->value, JSON_STRING))
        turn_add_text(r, json_str(content->value));
    else if (content->value && content->value->type != JSON_ARRAY)
        field_refuse(content, "must be a string or a list of parts");
    for (size_t i = 0; i < json_length(content->value); i++) {
        Field part = field_item(content, i);
        turn_add_part(r, &part);
    }
}

void turn_add_call(Request *r, Str id, Str name, const Field *arguments) {
    weir_call call = {sizeof call, text_of_str(id), text_of_str(name),
                      text_of_str(json_str(arguments->value))};
    if (!call.arguments.data) call.arguments = request_keep_json(r, arguments->value);
    if (!call.arguments.size) call.arguments = text_of_str(STR("{}"));
    if (r->turn.message.role != WEIR_ROLE_ASSISTANT)
        field_refuse(arguments->parent, "is a tool call outside an assistant's message");
    buffer_append(&r->turn.calls, &call, sizeof call);
}

weir_role read_role(const Field *message) {
    static const struct {
        const char *name;
        weir_role role;
    } roles[] = {{"system", WEIR_ROLE_SYSTEM}, {"developer", WEIR_ROLE_SYSTEM},
                 {"user", WEIR_ROLE_USER},     {"assistant", WEIR_ROLE_ASSISTANT},
                 {"tool", WEIR_ROLE_TOOL},     {"function", WEIR_ROLE_TOOL}};
    Field role = field_member(message, "role");
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (str_is(json_str(role.value), roles[i].name)) return roles[i].role;
    field_refuse(&role, "must be system, developer, user, assistant or tool");
    return WEIR_ROLE_USER;
}

void read_lone_message(Request *r, weir_role role, const Field *content) {
    if (!content->value) return;
    turn_begin(r, role);
    turn_add_content(r, content);
}

static void read_chat_call(Request *r, Str id, const Field *function) {
    Field arguments = field_member(function, "arguments");
    turn_add_call(r, id, field_required_text(function, "name"), &arguments);
}

static void read_chat_message(Request *r, const Field *message) {
    static const char *const reasoning_keys[] = {"reasoning_content", "reasoning", "thinking"};
    turn_begin(r, read_role(message));
    Field content = field_member(message, "content"), calls = field_member(message, "tool_calls"),
          old_call = field_object(message, "function_call");
    turn_add_images(r, message);
    turn_add_content(r, &content);
    field_unsupported(message, "audio", "this server keeps no audio to refer to");
    /* Some clients send the same reasoning under several names. */
    for (size_t i = 0; i < COUNT_OF(reasoning_keys) && !r->turn.reasoning.size; i++)
        turn_add_reasoning(r, json_str(json_get(message->value, reasoning_keys[i])));

    Str tool_name = field_text(message, "tool_name");
    r->turn.message.name = text_of_str(tool_name.size ? tool_name : field_text(message, "name"));
    r->turn.message.call_id = text_of_str(field_text(message, "tool_call_id"));
    for (size_t i = 0; i < field_count(&calls); i++) {
        Field call = field_item(&calls, i), function = field_object(&call, "function");
        read_chat_call(r, field_text(&call, "id"), &function);
    }
    if (old_call.value) read_chat_call(r, (Str){0}, &old_call);
}

void read_chat_messages(Request *r, const Field *body) {
    Field messages = field_member(body, "messages");
    if (!field_count(&messages)) field_refuse(&messages, "must be a list of one or more messages");
    for (size_t i = 0; i < field_count(&messages); i++) {
        Field message = field_item(&messages, i);
        read_chat_message(r, &message);
    }
}
