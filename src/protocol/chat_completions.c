/* OpenAI's Chat Completions. */
#include "protocol/openai.h"
#include "protocol/reading.h"

#define ID_PREFIX "chatcmpl-"
#define CHUNK "chat.completion.chunk"

static void refuse_unsupported(const Field *body) {
    Field modalities = field_member(body, "modalities");
    for (size_t i = 0; i < field_count(&modalities); i++)
        if (!str_is(json_str(json_at(modalities.value, i)), "text"))
            field_refuse(&modalities, "may hold only \"text\": this server makes no audio or images");
    field_unsupported(body, "audio", "this server makes no audio");
    field_unsupported(body, "functions", "use tools");
    field_unsupported(body, "function_call", "use tool_choice");
    field_unsupported(body, "chat_template", "start the server with --chat-template");
}

static void read_request(Request *r, const Field *body) {
    Field reasoning = field_object(body, "reasoning"), thinking = field_object(body, "thinking"),
          go_on = field_member(body, "continue_final_message"),
          turn_opener = field_member(body, "add_generation_prompt");
    read_chat_messages(r, body);
    r->how.chat.continue_last = field_flag(body, go_on.key, false);
    if (r->how.chat.continue_last && !turn_is_unfinished(r))
        field_refuse(&go_on, "needs a last message that is the assistant's, without tool calls");
    if (!r->how.chat.continue_last && !field_flag(body, turn_opener.key, true))
        field_refuse(&turn_opener, "may be false only with continue_final_message");
    read_tools(r, body);
    openai_read_settings(r, body);
    read_logprobs(r, body);
    request_thinking(r, read_effort(r, &reasoning, "effort"));
    request_thinking(r, read_effort(r, body, "reasoning_effort"));
    read_thinking(r, &thinking);
    read_template_arguments(r, body);
    refuse_unsupported(body);
}

static void write_call(Reply *reply, const Block *call, Str arguments) {
    buffer_printf(&reply->out, "\"id\":\"call_%s\"", call->id);
    wire(&reply->out, ",'type':'function','function':{'name':%.*s,'arguments':%.*s}", WIRE_STR(call->name),
         WIRE_STR(arguments));
}

/* The rest of a choice, after its message or delta. */
static void close_choice(Reply *reply, Scores scores, const char *finish_reason) {
    const Request *r = reply->request;
    if (r->how.reply.logprobs && (!r->stream || scores.end > scores.first)) {
        wire(&reply->out, "},'logprobs':{'refusal':null,'content':");
        reply_write_scores(reply, scores);
        wire(&reply->out, "}");
    } else {
        wire(&reply->out, "},'logprobs':null");
    }
    wire_optional(&reply->out, "finish_reason", finish_reason);
    wire(&reply->out, "}");
}

static void write_message(Reply *reply, const Choice *choice) {
    Buffer *out = &reply->out;
    wire(out, "'role':'assistant','refusal':null,'content':");
    if (choice->calls && !choice_has(choice, BLOCK_TEXT))
        wire(out, "null");
    else
        reply_write_text(reply, choice, BLOCK_TEXT);
    if (choice_has(choice, BLOCK_REASONING)) {
        wire(out, ",'reasoning_content':");
        reply_write_text(reply, choice, BLOCK_REASONING);
    }
    for (size_t i = 0; i < choice->block_count; i++) {
        const Block *block = &choice->blocks[i];
        if (block->kind != BLOCK_CALL) continue;
        wire(out, block->call_index ? ",{" : ",'tool_calls':[{");
        write_call(reply, block, buffer_str(&block->text));
        wire(out, block->call_index + 1 < choice->calls ? "}" : "}]");
    }
}

static void write_whole(Reply *reply) {
    openai_write_head(reply, ID_PREFIX, "chat.completion");
    for (uint32_t i = 0; i < reply->choice_count; i++) {
        const Choice *choice = &reply->choices[i];
        wire_comma(&reply->out);
        wire(&reply->out, "{'index':%u,'message':{", i);
        write_message(reply, choice);
        close_choice(reply, choice->scores, openai_finish_reason(choice));
    }
    openai_write_tail(reply);
}

static void open_chunk(Reply *reply, uint32_t choice) {
    openai_write_head(reply, ID_PREFIX, CHUNK);
    wire(&reply->out, "{'index':%u,'delta':{", choice);
}

static void close_chunk(Reply *reply, Scores scores, const char *finish_reason) {
    close_choice(reply, scores, finish_reason);
    wire(&reply->out, "]}\n\n");
}

static void stream_begin(Reply *reply) {
    for (uint32_t i = 0; i < reply->choice_count; i++) {
        open_chunk(reply, i);
        wire(&reply->out, "'role':'assistant','content':''");
        close_chunk(reply, (Scores){0}, NULL);
    }
}

static void stream_open(Reply *reply, const Block *block) {
    if (block->kind != BLOCK_CALL) return;
    open_chunk(reply, reply->current);
    wire(&reply->out, "'tool_calls':[{'index':%u,", block->call_index);
    write_call(reply, block, STR(""));
    wire(&reply->out, "}]");
    close_chunk(reply, (Scores){0}, NULL);
}

static void stream_delta(Reply *reply, const Block *block, Str text, Scores scores) {
    open_chunk(reply, reply->current);
    if (block->kind == BLOCK_CALL)
        wire(&reply->out, "'tool_calls':[{'index':%u,'function':{'arguments':%.*s}}]", block->call_index,
             WIRE_STR(text));
    else
        wire(&reply->out, "%s:%.*s", block->kind == BLOCK_TEXT ? "content" : "reasoning_content",
             WIRE_STR(text));
    close_chunk(reply, scores, NULL);
}

static void stream_finish(Reply *reply, const Choice *choice, Scores scores) {
    open_chunk(reply, choice->index);
    close_chunk(reply, scores, openai_finish_reason(choice));
}

static void stream_end(Reply *reply) {
    openai_end(reply, ID_PREFIX, CHUNK);
}

const Protocol protocol_chat_completions = {
    .read = read_request,
    .refuse = openai_refuse,
    .whole = write_whole,
    .stream_type = TYPE_EVENT_STREAM,
    .begin = stream_begin,
    .open = stream_open,
    .delta = stream_delta,
    .finish = stream_finish,
    .end = stream_end,
    .beat = openai_beat,
    .abort = openai_abort,
};
