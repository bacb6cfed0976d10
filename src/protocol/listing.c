#include "protocol/listing.h"

#include <math.h>
#include <stdio.h>

#include "base/random.h"

/* Clients turn features on by this, so it names the release of Ollama whose API is served, not Weir's. */
#define OLLAMA_VERSION "0.14.0"

typedef void WriteCard(Buffer *out, const Card *card);

static void write_list(Buffer *out, const Card *cards, size_t count, WriteCard *write) {
    wire(out, "[");
    for (size_t i = 0; i < count; i++) write(out, &cards[i]);
    wire(out, "]");
}

void openai_write_model(Buffer *out, const Card *card) {
    wire_comma(out);
    wire(out, "{'id':%s,'object':'model','created':%" PRIu64 ",'owned_by':'weir'", card->name,
         (uint64_t)card->modified);
    if (card->context) wire(out, ",'context_length':%u,'max_model_len':%u", card->context, card->context);
    wire(out, "}");
}

void openai_write_models(Buffer *out, const Card *cards, size_t count) {
    wire(out, "{'object':'list','data':");
    write_list(out, cards, count, openai_write_model);
    wire(out, "}");
}

void anthropic_write_model(Buffer *out, const Card *card) {
    wire_comma(out);
    wire(out, "{'id':%s,'type':'model','display_name':%s,'lifecycle':'active','created_at':", card->name,
         card->name);
    wire_time(out, card->modified);
    if (card->context) wire(out, ",'max_input_tokens':%u,'max_tokens':%u", card->context, card->context);
    wire(out, "}");
}

void anthropic_write_models(Buffer *out, const Card *cards, size_t count) {
    wire(out, "{'has_more':false");
    wire_optional(out, "first_id", count ? cards[0].name : NULL);
    wire_optional(out, "last_id", count ? cards[count - 1].name : NULL);
    wire(out, ",'data':");
    write_list(out, cards, count, anthropic_write_model);
    wire(out, "}");
}

static void write_details(Buffer *out, const Card *card) {
    char size[32] = "";
    double count = (double)card->parameters;
    if (count > 0)
        snprintf(size, sizeof size, count < 1e9 ? "%.0fM" : "%.1fB", count / (count < 1e9 ? 1e6 : 1e9));
    wire(out,
         "'details':{'parent_model':'','format':%s,'family':%s,'families':[%s],'parameter_size':%s,"
         "'quantization_level':%s}",
         card->is_gguf ? "gguf" : "safetensors", card->architecture, card->architecture, size, card->format);
}

/* Leaves the object open. The digest only tells models apart: it hashes the name and size, not the file. */
static void write_identity(Buffer *out, const Card *card) {
    Random digest = {str_hash(str_from(card->name)) ^ card->file_bytes};
    wire_comma(out);
    wire(out, "{'name':%s,'model':%s,'digest':'", card->name, card->name);
    for (int i = 0; i < 4; i++) buffer_printf(out, "%016" PRIx64, random_bits(&digest));
    wire(out, "',");
    write_details(out, card);
}

static void write_tag(Buffer *out, const Card *card) {
    write_identity(out, card);
    wire(out, ",'size':%" PRIu64 ",'modified_at':", card->file_bytes);
    wire_time(out, card->modified);
    wire(out, "}");
}

void ollama_write_tags(Buffer *out, const Card *cards, size_t count) {
    wire(out, "{'models':");
    write_list(out, cards, count, write_tag);
    wire(out, "}");
}

static void write_if_loaded(Buffer *out, const Card *card) {
    static const double start_of_2200 = 7258118400;
    if (!card->loaded) return;
    write_identity(out, card);
    wire(out, ",'size':%" PRIu64 ",'size_vram':%" PRIu64 ",'context_length':%u,'expires_at':",
         card->ram_bytes + card->vram_bytes, card->vram_bytes, card->context);
    wire_time(out, fmin(card->expires, start_of_2200));
    wire(out, "}");
}

void ollama_write_running(Buffer *out, const Card *cards, size_t count) {
    wire(out, "{'models':");
    write_list(out, cards, count, write_if_loaded);
    wire(out, "}");
}

void ollama_write_show(Buffer *out, const Card *card) {
    char key[sizeof card->architecture + 16], parameters[32];
    snprintf(key, sizeof key, "%s.context_length", card->architecture);
    snprintf(parameters, sizeof parameters, "num_ctx %u", card->context);
    wire(out, "{'modelfile':'','template':'','parameters':%s,", parameters);
    write_details(out, card);
    wire(out, ",'model_info':{'general.architecture':%s,'general.parameter_count':%" PRIu64 ",%s:%u}",
         card->architecture, card->parameters, key, card->context);
    wire(out, ",'capabilities':[%s", card->embeds ? "embedding" : "completion");
    if (card->has_tools) wire(out, ",'tools'");
    if (card->has_reasoning) wire(out, ",'thinking'");
    if (card->has_vision) wire(out, ",'vision','pdf'");
    if (card->has_video) wire(out, ",'video'");
    if (card->has_audio) wire(out, ",'audio'");
    wire(out, "],'modified_at':");
    wire_time(out, card->modified);
    wire(out, "}");
}

void ollama_write_version(Buffer *out) {
    wire(out, "{'version':%s}", OLLAMA_VERSION);
}
