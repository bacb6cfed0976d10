/* Ollama's requests, whose readers are a file of their own. */
#pragma once

#include "protocol/protocol.h"

/* Without messages or a prompt, these only load or unload the model. */
void ollama_read_chat(Request *r, const Field *body);
void ollama_read_generate(Request *r, const Field *body);

void ollama_read_show(Request *r, const Field *body);
void ollama_read_pull(Request *r, const Field *body);
void ollama_read_keep_alive(Request *r, const Field *body);

/* In nanoseconds. */
static inline uint64_t ollama_duration(double seconds) {
    return (uint64_t)(seconds * 1e9);
}
