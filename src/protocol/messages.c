/* Anthropic's Messages. */
#include "protocol/protocol.h"
#include "protocol/reading.h"

/* Claude Code adds notes of its own to tool results. As a user's message, one would count as a new question,
 * for which templates drop the reasoning of the turns before it, and all of those would be read again. */
static bool is_note_on_results(const Request *r, const Field *block) {
    weir_role last = r->turn.message.role;
    return r->turn.open && (last == WEIR_ROLE_TOOL || last == WEIR_ROLE_SYSTEM) &&
           str_starts(str_trim(json_str(json_get(block->value, "text"))), STR("<system-reminder>"));
}

static void read_block(Request *r, weir_role role, const Field *block) {
    Str type = json_str(json_get(block->value, "type"));
    if (str_is(type, "tool_result")) {
        Field content = field_member(block, "content");
        turn_begin(r, WEIR_ROLE_TOOL);
        r->turn.message.call_id = text_of_str(field_text(block, "tool_use_id"));
        turn_add_content(r, &content);
        return;
    }
    turn_continue(r, is_note_on_results(r, block) ? WEIR_ROLE_SYSTEM : role);
    if (str_is(type, "tool_use")) {
        Field input = field_member(block, "input");
        turn_add_call(r, field_text(block, "id"), field_required_text(block, "name"), &input);
    } else {
        turn_add_part(r, block);
    }
}

static void read_message(Request *r, const Field *message) {
    weir_role role = read_role(message);
    Field content = field_member(message, "content");
    /* An assistant's turn may come back as one message for each block. */
    if (role != WEIR_ROLE_ASSISTANT) turn_end(r);
    for (size_t i = 0; i < json_length(content.value); i++) {
        Field block = field_item(&content, i);
        read_block(r, role, &block);
    }
    if (json_length(content.value)) return;
    turn_continue(r, role);
    turn_add_content(r, &content);
}

/* All that shapes the prompt, which counting and generating must read alike. */
static void read_prompt(Request *r, const Field *body) {
    Field system = field_member(body, "system"), messages = field_member(body, "messages"),
          thinking = field_object(body, "thinking"), config = field_object(body, "output_config"),
          format = field_object(&config, "format"), old_format = field_object(body, "output_format");
    read_lone_message(r, WEIR_ROLE_SYSTEM, &system);
    if (!field_count(&messages)) field_refuse(&messages, "must be a list of one or more messages");
    for (size_t i = 0; i < field_count(&messages); i++) {
        Field message = field_item(&messages, i);
        read_message(r, &message);
    }
    r->how.chat.continue_last = turn_is_unfinished(r);
    read_tools(r, body);
    read_output_format(r, format.value ? &format : &old_format);
    /* Leaving `thinking` out is how these clients turn it off, and they send an effort either way. */
    request_thinking(r, WEIR_THINKING_OFF);
    read_thinking(r, &thinking);
    read_template_arguments(r, body);
    if (r->how.chat.thinking == WEIR_THINKING_ON) read_effort(r, &config, "effort");
}

static void read_request(Request *r, const Field *body) {
    read_prompt(r, body);
    r->stream = field_flag(body, "stream", false);
    read_max_tokens(r, body, "max_tokens");
    read_sampling(r, body);
    read_stops(r, body, "stop_sequences");
}

void anthropic_refuse(Buffer *out, const Failure *failure) {
    const char *type = failure->status < STATUS_SERVER_ERROR ? "invalid_request_error" : "api_error";
    switch (failure->status) {
    case STATUS_UNAUTHORIZED: type = "authentication_error"; break;
    case STATUS_FORBIDDEN: type = "permission_error"; break;
    case STATUS_NOT_FOUND: type = "not_found_error"; break;
    case STATUS_TOO_LARGE: type = "request_too_large"; break;
    case STATUS_UNAVAILABLE: type = "overloaded_error"; break;
    default: break;
    }
    wire(out, "{'type':'error','error':{'type':%s,'message':%s}}", type, failure->message);
}

static void write_usage(Reply *reply) {
    const Usage *u = &reply->usage;
    wire(&reply->out,
         "'usage':{'input_tokens':%u,'cache_creation_input_tokens':0,'cache_read_input_tokens':%u,"
         "'output_tokens':%u}",
         u->prompt - u->cached, u->cached, u->generated);
}

static void write_ending(Reply *reply, const Choice *choice) {
    static const char *const reasons[] = {[ENDING_TURN] = "end_turn",
                                          [ENDING_STOP] = "stop_sequence",
                                          [ENDING_CALLS] = "tool_use",
                                          [ENDING_LENGTH] = "max_tokens",
                                          [ENDING_CONTEXT] = "model_context_window_exceeded"};
    wire(&reply->out, "'stop_reason':%s,'stop_sequence':", reasons[choice->ending]);
    if (choice->ending == ENDING_STOP)
        json_write_string(&reply->out, choice->stop);
    else
        wire(&reply->out, "null");
}

/* As it starts, or whole. Clients replay only signed thinking; the signature is its id, and is not checked.
 */
static void write_block(Reply *reply, const Block *block, bool whole) {
    Buffer *out = &reply->out;
    Str text = buffer_str(&block->text);
    if (block->kind == BLOCK_REASONING) {
        wire(out, "{'type':'thinking','thinking':%.*s,'signature':%s}", WIRE_STR(text),
             whole ? block->id : "");
    } else if (block->kind == BLOCK_TEXT) {
        wire(out, "{'type':'text','text':%.*s}", WIRE_STR(text));
    } else {
        const Json *input = whole ? reply_arguments(reply, block) : NULL, empty = {JSON_OBJECT};
        buffer_printf(out, "{\"type\":\"tool_use\",\"id\":\"toolu_%s\"", block->id);
        wire(out, ",'name':%.*s,'input':%p}", WIRE_STR(block->name), input ? input : &empty);
    }
}

/* Up to the open list of content. */
static void write_head(Reply *reply) {
    buffer_printf(&reply->out, "{\"id\":\"msg_%s\"", reply->id);
    wire(&reply->out, ",'type':'message','role':'assistant','model':%.*s,", WIRE_STR(reply->model_name));
    write_usage(reply);
    wire(&reply->out, ",'content':[");
}

static void write_whole(Reply *reply) {
    const Choice *choice = reply->choices;
    write_head(reply);
    for (size_t i = 0; i < choice->block_count; i++) {
        wire_comma(&reply->out);
        write_block(reply, &choice->blocks[i], true);
    }
    wire(&reply->out, "],");
    write_ending(reply, choice);
    wire(&reply->out, "}");
}

static void stream_begin(Reply *reply) {
    wire_event_open(&reply->out, "message_start");
    wire(&reply->out, ",'message':");
    write_head(reply);
    wire(&reply->out, "],'stop_reason':null,'stop_sequence':null}");
    wire_event_close(&reply->out);
}

static void open_block_event(Reply *reply, const char *type, const Block *block) {
    wire_event_open(&reply->out, type);
    wire(&reply->out, ",'index':%u", block->index);
}

static void stream_open(Reply *reply, const Block *block) {
    open_block_event(reply, "content_block_start", block);
    wire(&reply->out, ",'content_block':");
    write_block(reply, block, false);
    wire_event_close(&reply->out);
}

static void write_delta(Reply *reply, const Block *block, const char *type, const char *key, Str text) {
    open_block_event(reply, "content_block_delta", block);
    wire(&reply->out, ",'delta':{'type':%s,%s:%.*s}", type, key, WIRE_STR(text));
    wire_event_close(&reply->out);
}

static void stream_delta(Reply *reply, const Block *block, Str text, Scores scores) {
    static const char *const names[][2] = {[BLOCK_REASONING] = {"thinking_delta", "thinking"},
                                           [BLOCK_TEXT] = {"text_delta", "text"},
                                           [BLOCK_CALL] = {"input_json_delta", "partial_json"}};
    (void)scores;
    write_delta(reply, block, names[block->kind][0], names[block->kind][1], text);
}

static void stream_close(Reply *reply, const Block *block) {
    if (block->kind == BLOCK_REASONING)
        write_delta(reply, block, "signature_delta", "signature", str_from(block->id));
    open_block_event(reply, "content_block_stop", block);
    wire_event_close(&reply->out);
}

static void stream_end(Reply *reply) {
    wire_event_open(&reply->out, "message_delta");
    wire(&reply->out, ",'delta':{");
    write_ending(reply, reply->choices);
    wire(&reply->out, "},");
    write_usage(reply);
    wire_event_close(&reply->out);
    wire_event_open(&reply->out, "message_stop");
    wire_event_close(&reply->out);
}

/* Client libraries swallow pings, so a watchdog above them sees only the empty delta. */
static void stream_beat(Reply *reply) {
    wire_event_open(&reply->out, "ping");
    wire_event_close(&reply->out);
    const Block *block = reply_open_block(reply);
    if (block) stream_delta(reply, block, STR(""), (Scores){0});
}

static void stream_abort(Reply *reply, const Failure *failure) {
    wire(&reply->out, "event: error\ndata: ");
    anthropic_refuse(&reply->out, failure);
    wire(&reply->out, "\n\n");
}

const Protocol protocol_messages = {
    .read = read_request,
    .refuse = anthropic_refuse,
    .whole = write_whole,
    .stream_type = TYPE_EVENT_STREAM,
    .begin = stream_begin,
    .open = stream_open,
    .delta = stream_delta,
    .close = stream_close,
    .end = stream_end,
    .beat = stream_beat,
    .abort = stream_abort,
};

static void write_count(Reply *reply) {
    wire(&reply->out, "{'input_tokens':%u}", reply->usage.prompt);
}

const Protocol protocol_count_tokens = {
    .read = read_prompt, .refuse = anthropic_refuse, .whole = write_count};
