/* Writes Ollama's replies. A whole one is a stream's last line with all of the content in it. */
#include "protocol/ollama.h"

#include "base/system.h"

static bool is_chat(const Reply *reply) {
    return reply->protocol == &protocol_ollama_chat;
}

/* Up to the value of the answer's text. */
static void open_line(Reply *reply) {
    wire(&reply->out, "{'model':%.*s,'created_at':", WIRE_STR(reply->model_name));
    wire_time(&reply->out, wire_now());
    wire(&reply->out, is_chat(reply) ? ",'message':{'role':'assistant','content':" : ",'response':");
}

static void close_content(Reply *reply, Scores scores) {
    if (is_chat(reply)) wire(&reply->out, "}");
    if (scores.end == scores.first) return;
    wire(&reply->out, ",'logprobs':");
    reply_write_scores(reply, scores);
}

static void close_line(Reply *reply, Scores scores) {
    close_content(reply, scores);
    wire(&reply->out, ",'done':false}\n");
}

static void close_last_line(Reply *reply, Scores scores) {
    const Request *r = reply->request;
    const Usage *u = &reply->usage;
    close_content(reply, scores);
    if (!r->conversation && !r->prompts) {
        wire(&reply->out, ",'done':true,'done_reason':%s}\n", r->keep_seconds > 0 ? "load" : "unload");
        return;
    }
    wire(&reply->out,
         ",'done':true,'done_reason':%s,'total_duration':%" PRIu64 ",'load_duration':%" PRIu64
         ",'prompt_eval_count':%u,'prompt_eval_cached_count':%u,'prompt_eval_duration':%" PRIu64
         ",'eval_count':%u,'eval_duration':%" PRIu64 "}\n",
         ending_is_cut(reply->choices->ending) ? "length" : "stop",
         ollama_duration(system_seconds() - reply->started), ollama_duration(reply->load_seconds), u->prompt,
         u->cached, ollama_duration(u->prefill_seconds), u->generated, ollama_duration(u->decode_seconds));
}

/* Arguments are objects here, so a call that was cut short has no form, and is left out. */
static void write_calls(Reply *reply, const Block *blocks, size_t count) {
    bool any = false;
    for (const Block *block = blocks; count--; block++) {
        const Json *arguments = block->kind == BLOCK_CALL ? reply_arguments(reply, block) : NULL;
        if (!arguments) continue;
        buffer_printf(&reply->out, "%s{\"id\":\"call_%s\"", any ? "," : ",\"tool_calls\":[", block->id);
        wire(&reply->out, ",'function':{'index':%u,'name':%.*s,'arguments':%p}}", block->call_index,
             WIRE_STR(block->name), arguments);
        any = true;
    }
    if (any) wire(&reply->out, "]");
}

static void write_whole(Reply *reply) {
    const Choice *choice = reply->choices;
    open_line(reply);
    reply_write_text(reply, choice, BLOCK_TEXT);
    if (choice_has(choice, BLOCK_REASONING)) {
        wire(&reply->out, ",'thinking':");
        reply_write_text(reply, choice, BLOCK_REASONING);
    }
    write_calls(reply, choice->blocks, choice->block_count);
    close_last_line(reply, choice->scores);
}

static void open_empty_line(Reply *reply) {
    open_line(reply);
    wire(&reply->out, "''");
}

static void stream_delta(Reply *reply, const Block *block, Str text, Scores scores) {
    if (block->kind == BLOCK_CALL) return;
    open_line(reply);
    wire(&reply->out, block->kind == BLOCK_TEXT ? "%.*s" : "'','thinking':%.*s", WIRE_STR(text));
    close_line(reply, scores);
}

static void stream_close(Reply *reply, const Block *block) {
    if (block->kind != BLOCK_CALL) return;
    open_empty_line(reply);
    write_calls(reply, block, 1);
    close_line(reply, block->scores);
}

static void stream_finish(Reply *reply, const Choice *choice, Scores scores) {
    bool after_call = choice->block_count && choice->blocks[choice->block_count - 1].kind == BLOCK_CALL;
    open_empty_line(reply);
    close_last_line(reply, after_call ? (Scores){0} : scores); /* a call's line has had them */
}

static void stream_beat(Reply *reply) {
    open_empty_line(reply);
    close_line(reply, (Scores){0});
}

void ollama_refuse(Buffer *out, const Failure *failure) {
    wire(out, "{'error':%s}\n", failure->message);
}

static void stream_abort(Reply *reply, const Failure *failure) {
    ollama_refuse(&reply->out, failure);
}

#define REPLYING                                                                                             \
    .refuse = ollama_refuse, .whole = write_whole, .stream_type = TYPE_JSON_LINES, .delta = stream_delta,    \
    .close = stream_close, .finish = stream_finish, .beat = stream_beat, .abort = stream_abort

const Protocol protocol_ollama_chat = {.read = ollama_read_chat, REPLYING};
const Protocol protocol_ollama_generate = {.read = ollama_read_generate, REPLYING};
const Protocol protocol_ollama_show = {.read = ollama_read_show, .refuse = ollama_refuse};

static void pull_beat(Reply *reply) {
    wire(&reply->out, "{'status':'pulling manifest'}\n");
}

void ollama_write_progress(Reply *reply, const char *what, uint64_t done, uint64_t total) {
    reply->begun = true;
    /* Clients keep a progress bar for each digest. */
    buffer_printf(&reply->out, "{\"digest\":\"%016" PRIx64 "\"", str_hash(str_from(what)));
    wire(&reply->out, ",'status':%s,'completed':%" PRIu64 ",'total':%" PRIu64 "}\n", what, done, total);
}

static void pull_end(Reply *reply) {
    wire(&reply->out, "{'status':'success'}\n");
}

const Protocol protocol_ollama_pull = {
    .read = ollama_read_pull,
    .refuse = ollama_refuse,
    .whole = pull_end,
    .stream_type = TYPE_JSON_LINES,
    .end = pull_end,
    .beat = pull_beat,
    .abort = stream_abort,
};
