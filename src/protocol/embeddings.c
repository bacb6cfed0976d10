/* OpenAI's embeddings, and Ollama's in its present and its older form. */
#include "base/base64.h"
#include "base/system.h"
#include "protocol/ollama.h"
#include "protocol/reading.h"

static void read_text(const Field *field, weir_text *text) {
    *text = text_of_str(json_str(field->value));
    if (text->data) return;
    if (json_is(field->value, JSON_INT) || json_is(field->value, JSON_ARRAY))
        field_refuse(field, "must be text: a client's token ids are those of another model's vocabulary");
    else
        field_refuse(field, "must be a string or a list of strings");
}

static void read_texts(Request *r, const Field *body, const char *key) {
    Embedding *e = &r->embedding;
    Field field = field_member(body, r->prompt_field = key);
    bool several = json_is(field.value, JSON_ARRAY);
    size_t count = several ? json_length(field.value) : field.value != NULL;
    if (count > REQUEST_MAX_TEXTS) field_refuse(&field, "has more than %d texts", REQUEST_MAX_TEXTS);
    if (r->failure.status || !(e->texts = request_alloc(r, count + 1, sizeof *e->texts))) return;
    for (; e->count < count; e->count++) {
        Field one = several ? field_item(&field, e->count) : field;
        read_text(&one, &e->texts[e->count]);
    }
    e->dimensions = field_integer(body, "dimensions", 1, INT32_MAX, 0);
}

static void read_openai(Request *r, const Field *body) {
    Field input = field_member(body, "input"), format = field_member(body, "encoding_format");
    Str name = field_text(body, format.key);
    read_texts(r, body, input.key);
    if (!r->embedding.count) field_refuse(&input, "is required");
    r->embedding.base64 = str_is(name, "base64");
    if (name.data && !r->embedding.base64 && !str_is(name, "float"))
        field_refuse(&format, "must be \"float\" or \"base64\"");
    r->embedding.truncate = field_flag(body, "truncate", false);
}

/* Without a text, Ollama only loads the model. */
static void read_ollama_texts(Request *r, const Field *body, const char *key) {
    read_texts(r, body, key);
    Str lone = json_str(json_get(body->value, key));
    if (lone.data && !lone.size) r->embedding.count = 0;
    r->embedding.truncate = field_flag(body, "truncate", true);
    ollama_read_keep_alive(r, body);
}

static void read_ollama(Request *r, const Field *body) {
    read_ollama_texts(r, body, "input");
}

static void read_older_ollama(Request *r, const Field *body) {
    field_text(body, "prompt");
    read_ollama_texts(r, body, "prompt");
}

static void write_vector(Reply *reply, size_t index) {
    const float *vector = reply->vectors + index * reply->vector_width;
    if (!reply->request->embedding.base64) {
        json_write_floats(&reply->out, vector, reply->vector_width);
        return;
    }
    buffer_add_byte(&reply->out, '"');
    base64_encode((Str){(const char *)vector, reply->vector_width * sizeof *vector}, &reply->out);
    buffer_add_byte(&reply->out, '"');
}

static void write_openai(Reply *reply) {
    Buffer *out = &reply->out;
    wire(out, "{'object':'list','model':%.*s,'data':[", WIRE_STR(reply->model_name));
    for (size_t i = 0; i < reply->request->embedding.count; i++) {
        wire_comma(out);
        wire(out, "{'object':'embedding','index':%zu,'embedding':", i);
        write_vector(reply, i);
        wire(out, "}");
    }
    wire(out, "],'usage':{'prompt_tokens':%u,'total_tokens':%u}}", reply->usage.prompt, reply->usage.prompt);
}

static void write_ollama(Reply *reply) {
    Buffer *out = &reply->out;
    wire(out, "{'model':%.*s,'embeddings':[", WIRE_STR(reply->model_name));
    for (size_t i = 0; i < reply->request->embedding.count; i++) {
        wire_comma(out);
        write_vector(reply, i);
    }
    wire(out, "],'total_duration':%" PRIu64 ",'load_duration':%" PRIu64 ",'prompt_eval_count':%u}",
         ollama_duration(system_seconds() - reply->started), ollama_duration(reply->load_seconds),
         reply->usage.prompt);
}

static void write_older_ollama(Reply *reply) {
    wire(&reply->out, "{'embedding':");
    json_write_floats(&reply->out, reply->vectors, reply->request->embedding.count * reply->vector_width);
    wire(&reply->out, "}");
}

const Protocol protocol_embeddings = {read_openai, openai_refuse, write_openai};
const Protocol protocol_ollama_embed = {read_ollama, ollama_refuse, write_ollama};
const Protocol protocol_ollama_embeddings = {read_older_ollama, ollama_refuse, write_older_ollama};
