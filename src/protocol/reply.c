#include "protocol/reply.h"

#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "base/system.h"
#include "protocol/protocol.h"

/* Calls one of the protocol's stream functions, if this is a stream and there is one. */
#define STREAM(reply, function, ...)                                                                         \
    do {                                                                                                     \
        if ((reply)->request->stream && (reply)->protocol->function)                                         \
            (reply)->protocol->function(__VA_ARGS__);                                                        \
    } while (0)

static void make_id(char id[ID_SIZE]) {
    snprintf(id, ID_SIZE, "%016" PRIx64 "%08" PRIx32, system_entropy(), (uint32_t)system_entropy());
}

bool reply_open(Reply *reply, const Protocol *protocol, const Request *request, Str model_name) {
    *reply = (Reply){protocol, request, .model_name = model_name, .created = wire_now(),
                     .started = system_seconds()};
    make_id(reply->id);
    uint32_t count = MAX(request->prompt_count, 1) * request->samples;
    if (!(reply->choices = ARENA_NEW(&reply->arena, Choice, count))) return false;
    reply->choice_count = count;
    for (uint32_t i = 0; i < count; i++) reply->choices[i].index = i;
    return true;
}

void reply_close(Reply *reply) {
    for (Choice *choice = reply->choices; choice && choice < reply->choices + reply->choice_count; choice++) {
        for (size_t i = 0; i < choice->block_count; i++) buffer_free(&choice->blocks[i].text);
        mem_free(choice->blocks);
    }
    buffer_free(&reply->scores);
    buffer_free(&reply->out);
    arena_free(&reply->arena);
}

static void begin(Reply *reply) {
    if (reply->begun || !reply->request->stream) return;
    reply->begun = true;
    STREAM(reply, begin, reply);
}

static Block *last_block(const Choice *choice) {
    return choice->block_count ? &choice->blocks[choice->block_count - 1] : NULL;
}

const Block *reply_open_block(const Reply *reply) {
    return reply->current < reply->choice_count ? last_block(&reply->choices[reply->current]) : NULL;
}

static size_t score_width(const Reply *reply) {
    return 1 + reply->request->how.reply.top_logprobs;
}

const weir_scored_token *reply_scores(const Reply *reply, size_t token) {
    return (const weir_scored_token *)reply->scores.data + token * score_width(reply);
}

/* The token that ends a turn has no entry. It can be generated before the text in front of it is shown, so
 * the newest token waits for the next event unless this one shows it. */
static size_t scored_tokens(const Reply *reply, const weir_event *event) {
    size_t count = event->generated_tokens;
    if (!event->logprobs || count == 0) return 0;
    if (event->kind == WEIR_EVENT_DONE)
        return count - (event->finish == WEIR_FINISH_END || event->finish == WEIR_FINISH_CALLS);
    Str piece = str_of_text(weir_token_text(reply->model, event->tokens[count - 1]));
    return count - !(piece.size && str_ends(str_of_text(event->text), piece));
}

/* Keeps the scores that are new with this event. */
static Scores take_scores(Reply *reply, Choice *choice, const weir_event *event) {
    size_t had = choice->scores.end - choice->scores.first, count = scored_tokens(reply, event);
    Scores fresh = {choice->scores.end, choice->scores.end};
    if (count <= had) return fresh;
    buffer_append(&reply->scores, event->logprobs + had * score_width(reply),
                  (count - had) * score_width(reply) * sizeof *event->logprobs);
    if (!reply->scores.failed) choice->scores.end = fresh.end += count - had;
    return fresh;
}

static Block *open_block(Reply *reply, Choice *choice, BlockKind kind, Str name) {
    if (choice->block_count) STREAM(reply, close, reply, last_block(choice));
    name.data = arena_copy(&reply->arena, name.data, name.size);
    if (!name.data ||
        !mem_grow(&choice->blocks, &choice->block_capacity, choice->block_count + 1, sizeof(Block)))
        return NULL;
    Block *block = &choice->blocks[choice->block_count];
    *block = (Block){kind, choice->block_count++, choice->calls, .name = name,
                     .scores = {choice->scores.end, choice->scores.end}};
    make_id(block->id);
    choice->calls += kind == BLOCK_CALL;
    STREAM(reply, open, reply, block);
    return block;
}

static bool add_text(Reply *reply, Choice *choice, BlockKind kind, const weir_event *event) {
    if (!event->text.size) return true;
    Block *block = last_block(choice);
    if ((!block || block->kind != kind) && !(block = open_block(reply, choice, kind, STR("")))) return false;
    Scores fresh = take_scores(reply, choice, event);
    block->scores.end = fresh.end;
    buffer_add(&block->text, str_of_text(event->text));
    if (block->text.failed) return false;
    STREAM(reply, delta, reply, block, str_of_text(event->text), fresh);
    return true;
}

static Ending ending_of(const Choice *choice, weir_finish finish) {
    if (finish == WEIR_FINISH_CONTEXT) return ENDING_CONTEXT;
    if (finish == WEIR_FINISH_MAX_TOKENS || finish == WEIR_FINISH_LOOP) return ENDING_LENGTH;
    if (choice->calls) return ENDING_CALLS;
    return finish == WEIR_FINISH_STOP ? ENDING_STOP : ENDING_TURN;
}

static void finish_choice(Reply *reply, Choice *choice, const weir_event *event) {
    Scores rest = take_scores(reply, choice, event);
    choice->ending = ending_of(choice, event->finish);
    if (choice->ending == ENDING_STOP)
        choice->stop = str_of_text(reply->request->how.reply.stop[event->stop_index]);
    Block *block = last_block(choice);
    if (block) {
        block->cut = ending_is_cut(choice->ending);
        block->scores.end = rest.end;
        STREAM(reply, close, reply, block);
    }
    STREAM(reply, finish, reply, choice, rest);
    reply->finished = reply->usage;
    if (++reply->current < reply->choice_count) choice[1].scores = (Scores){rest.end, rest.end};
}

static void count(Reply *reply, const weir_event *event) {
    Usage *usage = &reply->usage;
    *usage = reply->finished;
    if (reply->current % reply->request->samples == 0) {
        usage->prompt += event->prompt_tokens;
        usage->cached += event->cached_tokens;
    }
    usage->generated += event->generated_tokens;
    usage->reasoning += event->reasoning_tokens;
    usage->drafted += event->drafted_tokens;
    usage->accepted += event->accepted_tokens;
    usage->prefill_seconds += event->prefill_seconds;
    usage->decode_seconds += event->decode_seconds;
}

bool reply_add(Reply *reply, const weir_event *event) {
    Choice *choice = &reply->choices[reply->current];
    count(reply, event);
    begin(reply);
    bool ok = true;
    switch (event->kind) {
    case WEIR_EVENT_REASONING: ok = add_text(reply, choice, BLOCK_REASONING, event); break;
    case WEIR_EVENT_TEXT: ok = add_text(reply, choice, BLOCK_TEXT, event); break;
    case WEIR_EVENT_CALL: ok = open_block(reply, choice, BLOCK_CALL, str_of_text(event->text)); break;
    case WEIR_EVENT_ARGUMENTS: ok = add_text(reply, choice, BLOCK_CALL, event); break;
    case WEIR_EVENT_DONE: finish_choice(reply, choice, event); break;
    default: break;
    }
    return ok && !reply->scores.failed && !reply->out.failed;
}

bool reply_end(Reply *reply) {
    begin(reply);
    STREAM(reply, end, reply);
    if (!reply->request->stream) reply->protocol->whole(reply);
    return !reply->out.failed;
}

void reply_beat(Reply *reply) {
    begin(reply);
    reply->protocol->beat(reply);
}

void reply_abort(Reply *reply, const Failure *failure) {
    begin(reply);
    reply->protocol->abort(reply, failure);
}

/* Leaves the object open. */
static void write_score(Reply *reply, weir_scored_token scored) {
    weir_text piece = weir_token_text(reply->model, scored.token);
    wire_comma(&reply->out);
    /* JSON has no infinity, and this is OpenAI's stand-in. */
    wire(&reply->out, "{'token':%.*s,'logprob':%g,'bytes':[", WIRE_STR(piece), fmax(scored.score, -9999));
    for (size_t i = 0; i < piece.size; i++) wire(&reply->out, i ? ",%u" : "%u", (uint8_t)piece.data[i]);
    wire(&reply->out, "]");
}

void reply_write_scores(Reply *reply, Scores scores) {
    wire(&reply->out, "[");
    for (size_t token = scores.first; token < scores.end; token++) {
        const weir_scored_token *row = reply_scores(reply, token);
        write_score(reply, row[0]);
        wire(&reply->out, ",'top_logprobs':[");
        for (size_t i = 1; i < score_width(reply); i++) {
            write_score(reply, row[i]);
            wire(&reply->out, "}");
        }
        wire(&reply->out, "]}");
    }
    wire(&reply->out, "]");
}

void reply_write_text(Reply *reply, const Choice *choice, BlockKind kind) {
    Buffer joined = {0};
    for (size_t i = 0; i < choice->block_count; i++)
        if (choice->blocks[i].kind == kind) buffer_add(&joined, buffer_str(&choice->blocks[i].text));
    json_write_string(&reply->out, buffer_str(&joined));
    reply->out.failed |= joined.failed;
    buffer_free(&joined);
}

bool choice_has(const Choice *choice, BlockKind kind) {
    for (size_t i = 0; i < choice->block_count; i++)
        if (choice->blocks[i].kind == kind) return true;
    return false;
}

const Json *reply_arguments(Reply *reply, const Block *call) {
    Error error = {0};
    const Json *arguments = json_parse(&reply->arena, buffer_str(&call->text), &error);
    reply->out.failed |= error.code == ERROR_OUT_OF_MEMORY;
    return json_is(arguments, JSON_OBJECT) ? arguments : NULL;
}
