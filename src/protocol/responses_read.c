#include "protocol/reading.h"
#include "protocol/responses.h"

/* An assistant's turn is a run of items: reasoning, then a message, then calls. Reasoning starts a new one.
 */
static void read_reasoning(Request *r, const Field *item) {
    Field parts = field_member(item, "content");
    if (!field_count(&parts)) parts = field_member(item, "summary");
    if (!field_count(&parts)) return; /* encrypted by another server */
    if (r->turn.text.size || r->turn.calls.size) turn_end(r);
    turn_continue(r, WEIR_ROLE_ASSISTANT);
    for (size_t i = 0; i < field_count(&parts); i++) {
        Field part = field_item(&parts, i);
        if (r->turn.reasoning.size) turn_add_reasoning(r, STR("\n\n"));
        turn_add_reasoning(r, field_text(&part, "text"));
    }
}

static void read_call(Request *r, const Field *item, bool custom) {
    Field arguments = field_member(item, "arguments");
    Str input = custom ? field_text(item, "input") : STR("");
    JsonMember member = {STR("input"), {JSON_STRING, input.size, .text = input.data}};
    Json wrapped = {JSON_OBJECT, 1, .members = &member};
    if (custom) arguments.value = &wrapped;
    Str name = tool_flat_name(r, field_text(item, "namespace"), field_required_text(item, "name"));
    turn_continue(r, WEIR_ROLE_ASSISTANT);
    turn_add_call(r, field_text(item, "call_id"), name, &arguments);
}

static void read_message(Request *r, const Field *item) {
    weir_role role = read_role(item);
    Field content = field_member(item, "content");
    if (role != WEIR_ROLE_ASSISTANT || r->turn.text.size) turn_end(r);
    turn_continue(r, role);
    turn_add_content(r, &content);
}

static void read_item(Request *r, const Field *item) {
    Str type = field_text(item, "type");
    if (!type.size || str_is(type, "message")) {
        read_message(r, item);
    } else if (str_is(type, "reasoning")) {
        read_reasoning(r, item);
    } else if (str_is(type, "function_call") || str_is(type, "custom_tool_call")) {
        read_call(r, item, str_is(type, "custom_tool_call"));
    } else if (str_is(type, "function_call_output") || str_is(type, "custom_tool_call_output")) {
        Field output = field_member(item, "output");
        turn_begin(r, WEIR_ROLE_TOOL);
        r->turn.message.call_id = text_of_str(field_text(item, "call_id"));
        turn_add_content(r, &output);
    } else if (str_is(type, "item_reference")) {
        field_refuse(item, "is an item_reference, and this server stores no items: send store: false");
    } else if (str_starts(type, STR("input_"))) {
        field_refuse(item, "is a part of type \"%.*s\", which belongs in a message's content", STR_ARG(type));
    } /* The rest record what hosted tools did. */
}

static void read_input(Request *r, const Field *body) {
    Field instructions = field_member(body, "instructions"),
          input = field_member(body, r->prompt_field = "input");
    read_lone_message(r, WEIR_ROLE_SYSTEM, &instructions);
    if (json_is(input.value, JSON_STRING))
        read_lone_message(r, WEIR_ROLE_USER, &input);
    else if (!json_length(input.value))
        field_refuse(&input, "must be a string or a list of one or more items");
    for (size_t i = 0; i < json_length(input.value); i++) {
        Field item = field_item(&input, i);
        read_item(r, &item);
    }
    turn_end(r);
    if (!r->message_count) field_refuse(&input, "holds no message");
}

static void refuse_unsupported(const Field *body) {
    field_unsupported(body, "previous_response_id",
                      "this server stores no responses, so send the whole input");
    field_unsupported(body, "conversation", "this server stores no conversations, so send the whole input");
    field_unsupported(body, "prompt", "this server stores no prompts");
    field_unsupported(body, "background", "this server stores no responses");
    Field truncation = field_member(body, "truncation");
    if (truncation.value && !str_is(json_str(truncation.value), "disabled"))
        field_refuse(&truncation, "must be \"disabled\": this server never cuts a prompt");
}

void responses_read(Request *r, const Field *body) {
    Field text = field_object(body, "text"), format = field_object(&text, "format"),
          reasoning = field_object(body, "reasoning"), include = field_member(body, "include");
    refuse_unsupported(body);
    read_input(r, body);
    read_tools(r, body);
    r->stream = field_flag(body, "stream", false);
    read_max_tokens(r, body, "max_output_tokens");
    read_sampling(r, body);
    read_logprobs(r, body);
    for (size_t i = 0; i < field_count(&include); i++)
        r->how.reply.logprobs |= str_is(json_str(json_at(include.value, i)), "message.output_text.logprobs");
    read_output_format(r, &format);
    request_thinking(r, read_effort(r, &reasoning, "effort"));
    Str summary = field_text(&reasoning, "summary");
    r->reasoning_summary = summary.size && !str_is(summary, "none");
    read_template_arguments(r, body);
}
