/* How each protocol describes models. */
#pragma once

#include "protocol/wire.h"

/* Zero or empty where it is not known. */
typedef struct Card {
    const char *name;
    uint64_t file_bytes;
    double modified; /* by the calendar, like `expires` */
    bool is_gguf;
    char architecture[64], format[16];
    uint64_t parameters;
    uint32_t context; /* the window that requests really get */
    bool has_tools, has_reasoning, has_vision, has_video, has_audio;
    bool embeds; /* rather than generates */

    bool loaded;
    uint64_t ram_bytes, vram_bytes;
    double expires; /* infinite for a model that stays */
} Card;

void openai_write_model(Buffer *out, const Card *card);
void openai_write_models(Buffer *out, const Card *cards, size_t count);
void anthropic_write_model(Buffer *out, const Card *card);
void anthropic_write_models(Buffer *out, const Card *cards, size_t count);

void ollama_write_tags(Buffer *out, const Card *cards, size_t count);
void ollama_write_running(Buffer *out, const Card *cards, size_t count);
void ollama_write_show(Buffer *out, const Card *card);
void ollama_write_version(Buffer *out);
