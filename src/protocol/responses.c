/* Writes OpenAI's Responses. Each block is one output item. */
#include "protocol/responses.h"

#include <stdio.h>

#include "protocol/reading.h"

/* How each kind of item is spelled. */
typedef struct Shape {
    const char *type, *id_prefix;
    const char *stream;     /* its text's events are response.STREAM.delta and .done */
    const char *text_key;   /* in the latter, and in a call */
    const char *part_type;  /* NULL for a call, which has no parts */
    const char *part_event; /* response.PART_EVENT.added and .done */
    const char *part_index;
} Shape;

// clang-format off
static const Shape
    message = {"message", "msg", "output_text", "text", "output_text", "content_part", "content_index"},
    reasoning = {"reasoning", "rs", "reasoning_text", "text", "reasoning_text", "content_part", "content_index"},
    summary = {"reasoning", "rs", "reasoning_summary_text", "text", "summary_text", "reasoning_summary_part",
               "summary_index"},
    function_call = {"function_call", "fc", "function_call_arguments", "arguments"},
    custom_call = {"custom_tool_call", "ctc", "custom_tool_call_input", "input"};
// clang-format on

static const Shape *shape_of(const Reply *reply, const Block *block) {
    if (block->kind == BLOCK_TEXT) return &message;
    if (block->kind == BLOCK_REASONING) return reply->request->reasoning_summary ? &summary : &reasoning;
    const Tool *tool = tool_find(reply->request, block->name);
    return tool && tool->custom ? &custom_call : &function_call;
}

/* A custom tool's arguments are {"input": "..."}, and its input is that string. This gives the part of it
 * from `*at` (0 at first) that is complete, still escaped, and moves `*at` past it. */
static Str take_input(Str arguments, size_t *at) {
    if (*at == 0) {
        size_t quote = str_find(arguments, STR("\""), str_find(arguments, STR(":"), 0));
        if (quote == STR_NOT_FOUND) return STR("");
        *at = quote + 1;
    }
    size_t start = *at;
    while (*at < arguments.size && arguments.data[*at] != '"') {
        const char *c = arguments.data + *at; /* the buffer's NUL ends each look ahead */
        bool unit = c[0] == '\\' && c[1] == 'u',
             pair = unit && (c[2] | 0x20) == 'd' && c[3] && strchr("89abAB", c[3]);
        size_t size = unit ? 6 : c[0] == '\\' ? 2 : 1, left = arguments.size - *at;
        if (pair && (left < 8 ? left == 6 || (left == 7 && c[6] == '\\') : c[6] == '\\' && c[7] == 'u'))
            size = 12;
        if (size > left) break;
        *at += size;
    }
    return str_slice(arguments, start, *at);
}

static void write_escaped(Reply *reply, Str escaped) {
    Buffer quoted = {0};
    Arena arena = {0};
    Error error;
    buffer_printf(&quoted, "\"%.*s\"", (int)escaped.size, escaped.data);
    const Json *text = json_parse(&arena, buffer_str(&quoted), &error);
    json_write_string(&reply->out, text ? json_str(text) : escaped);
    arena_free(&arena);
    buffer_free(&quoted);
}

/* The block's text so far, as a member. */
static void write_text(Reply *reply, const Block *block, const Shape *shape) {
    wire(&reply->out, ",%s:", shape->text_key);
    if (shape == &custom_call)
        write_escaped(reply, take_input(buffer_str(&block->text), &(size_t){0}));
    else
        json_write_string(&reply->out, buffer_str(&block->text));
    if (shape != &message) return;
    wire(&reply->out, ",'logprobs':");
    reply_write_scores(reply, block->scores);
}

static void write_part(Reply *reply, const Block *block, const Shape *shape) {
    wire(&reply->out, "{'type':%s", shape->part_type);
    write_text(reply, block, shape);
    wire(&reply->out, shape == &message ? ",'annotations':[]}" : "}");
}

static void write_parts(Reply *reply, const char *key, const Block *block, const Shape *shape, bool filled) {
    wire(&reply->out, ",%s:[", key);
    if (filled) write_part(reply, block, shape);
    wire(&reply->out, "]");
}

static void write_callee(Reply *reply, const Block *block) {
    const Tool *tool = tool_find(reply->request, block->name);
    Str name = tool ? tool->name : block->name;
    buffer_printf(&reply->out, ",\"call_id\":\"call_%s\"", block->id);
    wire(&reply->out, ",'name':%.*s", WIRE_STR(name));
    if (tool && tool->space.size) wire(&reply->out, ",'namespace':%.*s", WIRE_STR(tool->space));
}

static void write_item(Reply *reply, const Block *block, bool done) {
    const Shape *shape = shape_of(reply, block);
    buffer_printf(&reply->out, "{\"id\":\"%s_%s\"", shape->id_prefix, block->id);
    wire(&reply->out, ",'type':%s,'status':%s", shape->type,
         !done        ? "in_progress"
         : block->cut ? "incomplete"
                      : "completed");
    if (block->kind == BLOCK_TEXT) {
        wire(&reply->out, ",'role':'assistant'");
        write_parts(reply, "content", block, &message, done);
    } else if (block->kind == BLOCK_REASONING) {
        write_parts(reply, "summary", block, &summary, done && shape == &summary);
        write_parts(reply, "content", block, &reasoning, done);
    } else {
        write_callee(reply, block);
        write_text(reply, block, shape);
    }
    wire(&reply->out, "}");
}

/* The request's settings, which every response repeats. */
static void write_settings(Reply *reply) {
    static const struct {
        const char *key, *absent;
    } echoed[] = {{"instructions", "null"},
                  {"max_output_tokens", "null"},
                  {"metadata", "{}"},
                  {"parallel_tool_calls", "true"},
                  {"reasoning", "null"},
                  {"temperature", "null"},
                  {"text", "{\"format\":{\"type\":\"text\"}}"},
                  {"tool_choice", "\"auto\""},
                  {"tools", "[]"},
                  {"top_p", "null"}};
    for (size_t i = 0; i < sizeof echoed / sizeof *echoed; i++) {
        const Json *value = json_get(reply->request->body, echoed[i].key);
        wire(&reply->out, ",%s:", echoed[i].key);
        value ? json_write(&reply->out, value) : buffer_add(&reply->out, str_from(echoed[i].absent));
    }
}

/* Leaves the object open, for the output and what goes with it. */
static void write_head(Reply *reply, const char *status) {
    buffer_printf(&reply->out, "{\"id\":\"resp_%s\"", reply->id);
    wire(&reply->out, ",'object':'response','created_at':%" PRIu64 ",'status':%s,'model':%.*s,'store':false",
         (uint64_t)reply->created, status, WIRE_STR(reply->model_name));
    write_settings(reply);
}

static const char *final_status(const Reply *reply) {
    return ending_is_cut(reply->choices->ending) ? "incomplete" : "completed";
}

static void write_whole(Reply *reply) {
    const Choice *choice = reply->choices;
    const Usage *u = &reply->usage;
    write_head(reply, final_status(reply));
    wire(&reply->out, ",'error':null,'incomplete_details':");
    wire(&reply->out, ending_is_cut(choice->ending) ? "{'reason':'max_output_tokens'}" : "null");
    wire(&reply->out, ",'output':[");
    for (size_t i = 0; i < choice->block_count; i++) {
        wire_comma(&reply->out);
        write_item(reply, &choice->blocks[i], true);
    }
    wire(&reply->out,
         "],'usage':{'input_tokens':%u,'input_tokens_details':{'cached_tokens':%u,'cache_write_tokens':0},"
         "'output_tokens':%u,'output_tokens_details':{'reasoning_tokens':%u},'total_tokens':%u}}",
         u->prompt, u->cached, u->generated, u->reasoning, u->prompt + u->generated);
}

/* Starts the event response.SUBJECT or response.SUBJECT.CHANGE. */
static void open_event(Reply *reply, const char *subject, const char *change) {
    char type[64];
    snprintf(type, sizeof type, "response.%s%s%s", subject, change ? "." : "", change ? change : "");
    wire_event_open(&reply->out, type);
    wire(&reply->out, ",'sequence_number':%u", reply->sequence++);
}

static void open_text_event(Reply *reply, const char *subject, const char *change, const Block *block) {
    const Shape *shape = shape_of(reply, block);
    open_event(reply, subject, change);
    buffer_printf(&reply->out, ",\"item_id\":\"%s_%s\"", shape->id_prefix, block->id);
    wire(&reply->out, ",'output_index':%u", block->index);
    if (shape->part_index) wire(&reply->out, ",%s:0", shape->part_index);
}

static void part_event(Reply *reply, const char *change, const Block *block) {
    const Shape *shape = shape_of(reply, block);
    if (!shape->part_event) return;
    open_text_event(reply, shape->part_event, change, block);
    wire(&reply->out, ",'part':");
    write_part(reply, block, shape);
    wire_event_close(&reply->out);
}

static void item_event(Reply *reply, const Block *block, bool done) {
    open_event(reply, "output_item", done ? "done" : "added");
    wire(&reply->out, ",'output_index':%u,'item':", block->index);
    write_item(reply, block, done);
    wire_event_close(&reply->out);
}

/* An event whose response has no output to show. */
static void status_event(Reply *reply, const char *event, const Failure *failure) {
    open_event(reply, event, NULL);
    wire(&reply->out, ",'response':");
    write_head(reply, failure ? "failed" : "in_progress");
    wire(&reply->out, ",'output':[],'usage':null,'incomplete_details':null,'error':");
    if (failure) {
        const char *usual = failure->status < STATUS_SERVER_ERROR ? "invalid_prompt" : "server_error";
        wire(&reply->out, "{'code':%s,'message':%s}}", failure->code ? failure->code : usual,
             failure->message);
    } else {
        wire(&reply->out, "null}");
    }
    wire_event_close(&reply->out);
}

static void stream_beat(Reply *reply) {
    status_event(reply, "in_progress", NULL);
}

static void stream_begin(Reply *reply) {
    status_event(reply, "created", NULL);
    stream_beat(reply);
}

static void stream_open(Reply *reply, const Block *block) {
    reply->position = 0;
    item_event(reply, block, false);
    part_event(reply, "added", block);
}

static void stream_delta(Reply *reply, const Block *block, Str text, Scores scores) {
    const Shape *shape = shape_of(reply, block);
    if (shape == &custom_call && !(text = take_input(buffer_str(&block->text), &reply->position)).size)
        return;
    open_text_event(reply, shape->stream, "delta", block);
    wire(&reply->out, ",'delta':");
    shape == &custom_call ? write_escaped(reply, text) : json_write_string(&reply->out, text);
    if (shape == &message) {
        wire(&reply->out, ",'logprobs':");
        reply_write_scores(reply, scores);
    }
    wire_event_close(&reply->out);
}

static void stream_close(Reply *reply, const Block *block) {
    const Shape *shape = shape_of(reply, block);
    open_text_event(reply, shape->stream, "done", block);
    if (shape == &function_call) write_callee(reply, block);
    write_text(reply, block, shape);
    wire_event_close(&reply->out);
    part_event(reply, "done", block);
    item_event(reply, block, true);
}

static void stream_end(Reply *reply) {
    open_event(reply, final_status(reply), NULL);
    wire(&reply->out, ",'response':");
    write_whole(reply);
    wire_event_close(&reply->out);
}

static void stream_abort(Reply *reply, const Failure *failure) {
    status_event(reply, "failed", failure);
}

const Protocol protocol_responses = {
    .read = responses_read,
    .refuse = openai_refuse,
    .whole = write_whole,
    .stream_type = TYPE_EVENT_STREAM,
    .begin = stream_begin,
    .open = stream_open,
    .delta = stream_delta,
    .close = stream_close,
    .end = stream_end,
    .beat = stream_beat,
    .abort = stream_abort,
    .streams_overflow = true,
};
