/* OpenAI's Completions: text or tokens, continued without a template. */
#include <math.h>

#include "base/utf8.h"
#include "protocol/openai.h"
#include "protocol/reading.h"

#define ID_PREFIX "cmpl-"
#define OBJECT "text_completion"

static void read_prompt(Request *r, const Field *field, Prompt *prompt) {
    prompt->text = json_str(field->value);
    if (prompt->text.data) return;
    prompt->count = json_length(field->value);
    if (!prompt->count) field_refuse(field, "must be a string, a list of token ids, or a list of either");
    int32_t *tokens = request_alloc(r, prompt->count, sizeof *tokens);
    for (size_t i = 0; i < prompt->count && !r->failure.status; i++) {
        Field token = field_item(field, i);
        int64_t id = json_int(token.value, -1);
        if (id < 0 || id > INT32_MAX) field_refuse(&token, "must be a token id");
        tokens[i] = (int32_t)id;
    }
    prompt->tokens = tokens;
}

static void read_prompts(Request *r, const Field *body) {
    Field field = field_member(body, r->prompt_field = "prompt");
    const Json *first = json_at(field.value, 0);
    bool several = json_is(first, JSON_STRING) || json_is(first, JSON_ARRAY);
    size_t count = several ? json_length(field.value) : 1;
    if (count * r->samples > REQUEST_MAX_CHOICES)
        field_refuse(&field, "and n ask for more than %d completions", REQUEST_MAX_CHOICES);
    if (r->failure.status || !(r->prompts = request_alloc(r, count, sizeof *r->prompts))) return;
    r->prompt_count = count;
    for (size_t i = 0; i < count; i++) {
        Field one = several ? field_item(&field, i) : field;
        read_prompt(r, &one, &r->prompts[i]);
    }
}

static void read_request(Request *r, const Field *body) {
    Field best_of = field_member(body, "best_of"), echo = field_member(body, "echo");
    openai_read_settings(r, body);
    read_prompts(r, body);
    int64_t top = field_integer(body, "logprobs", 0, WEIR_MAX_TOP_LOGPROBS, -1);
    r->how.reply.logprobs = top >= 0;
    r->how.reply.top_logprobs = top >= 0 ? top : 0;
    r->echo = field_flag(body, echo.key, false);
    if (r->echo && (top >= 0 || (r->prompts && r->prompts[0].tokens)))
        field_refuse(&echo, "is not supported with logprobs or with token ids");
    int64_t candidates = field_integer(body, best_of.key, 1, INT32_MAX, 1);
    if (candidates > r->samples) field_refuse(&best_of, "is not supported above n");
    field_unsupported(body, "suffix", "put the model's own infill tokens in the prompt");
}

static Str piece_of(const Reply *reply, weir_scored_token scored) {
    return str_of_text(weir_token_text(reply->model, scored.token));
}

static size_t characters(Str text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) count += ((uint8_t)text.data[i] & 0xC0) != 0x80;
    return count;
}

/* Tokens are keys here, so parts of characters need names that differ: OpenAI's "bytes:\xe2\x80". */
static void write_token(Buffer *out, Str piece) {
    if (utf8_valid_size(piece) == piece.size) {
        json_write_string(out, piece);
        return;
    }
    buffer_add(out, STR("\"bytes:"));
    for (size_t i = 0; i < piece.size; i++) buffer_printf(out, "\\\\x%02x", (uint8_t)piece.data[i]);
    buffer_add_byte(out, '"');
}

static void write_rivals(Reply *reply, const weir_scored_token *row) {
    wire(&reply->out, "{");
    for (size_t i = 1; i <= reply->request->how.reply.top_logprobs; i++) {
        wire_comma(&reply->out);
        write_token(&reply->out, piece_of(reply, row[i]));
        wire(&reply->out, ":%g", fmax(row[i].score, -9999));
    }
    wire(&reply->out, "}");
}

static Str prompt_of(const Reply *reply, uint32_t choice) {
    return reply->request->prompts[choice / reply->request->samples].text;
}

/* Four lists side by side. Offsets count characters from the start of the prompt. */
static void write_scores(Reply *reply, const Choice *choice, Scores scores) {
    enum { TOKENS, OWN, RIVALS, OFFSETS, LISTS };
    static const char *const keys[LISTS] = {"tokens", "token_logprobs", "top_logprobs", "text_offset"};
    Buffer *out = &reply->out;
    if (scores.first == choice->scores.first) reply->position = characters(prompt_of(reply, choice->index));
    wire(out, "{");
    for (int list = 0; list < LISTS; list++) {
        wire_comma(out);
        wire(out, "%s:[", keys[list]);
        for (size_t token = scores.first; token < scores.end; token++) {
            const weir_scored_token *row = reply_scores(reply, token);
            wire_comma(out);
            if (list == TOKENS) write_token(out, piece_of(reply, *row));
            if (list == OWN) wire(out, "%g", fmax(row->score, -9999));
            if (list == RIVALS) write_rivals(reply, row);
            if (list == OFFSETS) wire(out, "%zu", reply->position);
            if (list == OFFSETS) reply->position += characters(piece_of(reply, *row));
        }
        wire(out, "]");
    }
    wire(out, "}");
}

static void write_choice(Reply *reply, const Choice *choice, Str text, Scores scores,
                         const char *finish_reason) {
    wire_comma(&reply->out);
    wire(&reply->out, "{'index':%u,'text':%.*s,'logprobs':", choice->index, WIRE_STR(text));
    if (reply->request->how.reply.logprobs)
        write_scores(reply, choice, scores);
    else
        wire(&reply->out, "null");
    wire_optional(&reply->out, "finish_reason", finish_reason);
    wire(&reply->out, "}");
}

static void write_whole(Reply *reply) {
    openai_write_head(reply, ID_PREFIX, OBJECT);
    for (uint32_t i = 0; i < reply->choice_count; i++) {
        const Choice *choice = &reply->choices[i];
        Buffer text = {0};
        if (reply->request->echo) buffer_add(&text, prompt_of(reply, i));
        if (choice->block_count) buffer_add(&text, buffer_str(&choice->blocks[0].text));
        write_choice(reply, choice, buffer_str(&text), choice->scores, openai_finish_reason(choice));
        reply->out.failed |= text.failed;
        buffer_free(&text);
    }
    openai_write_tail(reply);
}

static void write_chunk(Reply *reply, const Choice *choice, Str text, Scores scores,
                        const char *finish_reason) {
    openai_write_head(reply, ID_PREFIX, OBJECT);
    write_choice(reply, choice, text, scores, finish_reason);
    wire(&reply->out, "]}\n\n");
}

static void stream_begin(Reply *reply) {
    for (uint32_t i = 0; reply->request->echo && i < reply->choice_count; i++)
        write_chunk(reply, &reply->choices[i], prompt_of(reply, i), (Scores){0}, NULL);
}

static void stream_delta(Reply *reply, const Block *block, Str text, Scores scores) {
    (void)block;
    write_chunk(reply, &reply->choices[reply->current], text, scores, NULL);
}

static void stream_finish(Reply *reply, const Choice *choice, Scores scores) {
    write_chunk(reply, choice, STR(""), scores, openai_finish_reason(choice));
}

static void stream_end(Reply *reply) {
    openai_end(reply, ID_PREFIX, OBJECT);
}

const Protocol protocol_completions = {
    .read = read_request,
    .refuse = openai_refuse,
    .whole = write_whole,
    .stream_type = TYPE_EVENT_STREAM,
    .begin = stream_begin,
    .delta = stream_delta,
    .finish = stream_finish,
    .end = stream_end,
    .beat = openai_beat,
    .abort = openai_abort,
};
