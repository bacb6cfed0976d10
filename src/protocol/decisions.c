/* /v1/systemone: questions about a state, answered from the probabilities of their labels. */
#include <math.h>

#include "base/size.h"
#include "protocol/protocol.h"
#include "protocol/reading.h"

enum { MOST_IMAGES = 8, MOST_LEVELS = 10, MOST_SAMPLES = 32, USUAL_SEED = 42 };

static const char *const kinds[] = {"noul", "choice", "score"};

static void read_question(const Field *field, Question *q) {
    Field type = field_member(field, "type"), criteria = field_member(field, "criteria");
    Field instructions = field_member(field, "instructions");
    Str name = field_required_text(field, type.key);
    size_t kind = 0;
    while (kind < COUNT_OF(kinds) && !str_is(name, kinds[kind])) kind++;
    if (kind == COUNT_OF(kinds)) field_refuse(&type, "must be \"noul\", \"choice\" or \"score\"");
    if (!instructions.value) field_refuse(&instructions, "is required");
    q->kind = kind % COUNT_OF(kinds);
    q->body = field->value;
    q->criteria = criteria.value;
    size_t count = json_is(q->criteria, JSON_OBJECT) ? q->criteria->count : json_length(q->criteria);
    q->answers = q->kind == QUESTION_YES_NO ? 2 : (uint32_t)MIN(count, MOST_ANSWERS);
    if (q->kind == QUESTION_YES_NO)
        field_object(field, criteria.key);
    else if (q->kind == QUESTION_CHOICE &&
             (!json_is(q->criteria, JSON_OBJECT) || count < 2 || count > MOST_ANSWERS))
        field_refuse(&criteria, "must be an object of 2 to %d options", MOST_ANSWERS);
    else if (q->kind == QUESTION_SCORE &&
             (!json_is(q->criteria, JSON_ARRAY) || count < 2 || count > MOST_LEVELS))
        field_refuse(&criteria, "must be a list of 2 to %d levels", MOST_LEVELS);
}

static void read_decisions(Request *r, const Field *body) {
    Field state = field_member(body, r->prompt_field = "state"), questions = field_object(body, "questions");
    Field images = field_member(body, "images");
    size_t count = questions.value ? questions.value->count : 0;
    if (str_is(r->model, "jev-latest") || str_is(r->model, "jev-preview")) r->model = (Str){0};
    if (!json_is(state.value, JSON_STRING) && !json_is(state.value, JSON_OBJECT) &&
        !json_is(state.value, JSON_ARRAY))
        field_refuse(&state, "is required, as a string, an object or a list");
    field_text(body, "instructions");
    if (count < 1 || count > MOST_QUESTIONS)
        field_refuse(&questions, "must be an object of 1 to %d questions", MOST_QUESTIONS);
    if (field_count(&images) > MOST_IMAGES) field_refuse(&images, "has more than %d images", MOST_IMAGES);
    field_unsupported(body, "files", "send images in `images`");
    bool automatic = str_is(json_str(json_get(body->value, "samples")), "auto");
    r->noise_samples = automatic ? 1 : (uint32_t)field_integer(body, "samples", 1, MOST_SAMPLES, 1);
    r->how.reply.seed = (uint64_t)field_integer(body, "seed", 0, INT64_MAX, USUAL_SEED);
    r->how.chat.thinking = WEIR_THINKING_OFF;
    r->how.chat.continue_last = true;
    if (r->failure.status || !(r->questions = request_alloc(r, count, sizeof *r->questions))) return;
    for (; r->question_count < count; r->question_count++) {
        const JsonMember *member = &questions.value->members[r->question_count];
        r->questions[r->question_count].id = member->key;
        read_question(&(Field){&member->value, &r->failure, &questions, member->key.data},
                      &r->questions[r->question_count]);
    }
    if (!r->failure.status) decisions_ask(r, r->questions);
}

/* A string as it is, and anything else as JSON. */
static void add_words(Buffer *out, const char *before, const Json *value) {
    if (!value || json_is(value, JSON_NULL)) return;
    buffer_printf(out, "%s", before);
    if (json_is(value, JSON_STRING))
        buffer_append(out, json_str(value).data, json_str(value).size);
    else
        json_write(out, value);
}

static void add_answer(Buffer *out, const Question *q, uint32_t i) {
    buffer_printf(out, "\n%c. ", 'A' + i);
    if (q->kind == QUESTION_SCORE) {
        add_words(out, "", json_at(q->criteria, i));
    } else if (q->kind == QUESTION_CHOICE) {
        buffer_append(out, q->criteria->members[i].key.data, q->criteria->members[i].key.size);
        add_words(out, ": ", &q->criteria->members[i].value);
    } else {
        buffer_printf(out, i ? "No" : "Yes");
        add_words(out, ": ", json_get(q->criteria, i ? "false" : "true"));
    }
}

/* What the questions share comes first, for the prefix cache. */
bool decisions_ask(Request *r, const Question *q) {
    Buffer *text = &r->turn.text;
    if (r->conversation) weir_conversation_truncate(r->conversation, 0);
    turn_begin(r, WEIR_ROLE_USER);
    turn_add_images(r, &(Field){r->body, &r->failure});
    add_words(text, "", json_get(r->body, "state"));
    add_words(text, "\n\n", json_get(r->body, "instructions"));
    add_words(text, "\n\nQuestion: ", json_get(q->body, "instructions"));
    for (uint32_t i = 0; i < q->answers; i++) add_answer(text, q, i);
    buffer_printf(text, "\n\nAnswer with one letter.");
    turn_begin(r, WEIR_ROLE_ASSISTANT);
    buffer_printf(text, DECISION_LEAD);
    turn_end(r);
    return !r->failure.status;
}

static uint32_t likeliest(const Question *q) {
    uint32_t best = 0;
    for (uint32_t i = 0; i < q->answers; i++)
        if (q->probabilities[i] > q->probabilities[best]) best = i;
    return best;
}

static void write_choice(Buffer *out, const Question *q) {
    uint32_t best = likeliest(q);
    double even = 1.0 / q->answers;
    wire(out, ",'choice':%.*s,'probabilities':{", WIRE_STR(q->criteria->members[best].key));
    for (uint32_t i = 0; i < q->answers; i++) {
        wire_comma(out);
        wire(out, "%.*s:%g", WIRE_STR(q->criteria->members[i].key), q->probabilities[i]);
    }
    wire(out, "},'confidence':%g", fmax((q->probabilities[best] - even) / (1 - even), 0));
}

/* Confidence sets the distance from the likeliest level against an even spread's from the middle one. */
static void write_score(Buffer *out, const Question *q) {
    double score = 0, distance = 0, even_distance = 0, best = likeliest(q);
    wire(out, ",'legend':{");
    for (uint32_t i = 0; i < q->answers; i++) {
        wire_comma(out);
        wire(out, "'%u':%p", i, (const void *)json_at(q->criteria, i));
    }
    wire(out, "},'probabilities':{");
    for (uint32_t i = 0; i < q->answers; i++) {
        wire_comma(out);
        wire(out, "'%u':%g", i, q->probabilities[i]);
        score += i * q->probabilities[i];
        distance += fabs(i - best) * q->probabilities[i];
        even_distance += fabs(i - (q->answers - 1) / 2.0) / q->answers;
    }
    wire(out, "},'score':%g,'confidence':%g", score, fmax(1 - distance / even_distance, 0));
}

static void write_decisions(Reply *reply) {
    const Request *r = reply->request;
    Buffer *out = &reply->out;
    wire(out, "{'model':%.*s,'answers':{", WIRE_STR(reply->model_name));
    for (const Question *q = r->questions; q < r->questions + r->question_count; q++) {
        wire_comma(out);
        wire(out, "%.*s:{'type':%s", WIRE_STR(q->id), kinds[q->kind]);
        if (q->kind == QUESTION_YES_NO)
            wire(out, ",'noul':%g", q->probabilities[0]);
        else
            (q->kind == QUESTION_CHOICE ? write_choice : write_score)(out, q);
        wire(out, "}");
    }
    wire(out, "},'usage':{'input_tokens':%u,'output_tokens':0}}", reply->usage.prompt);
}

const Protocol protocol_decisions = {read_decisions, openai_refuse, write_decisions};
