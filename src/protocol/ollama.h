/* Ollama's requests, whose readers are a file of their own. */
#pragma once

#include "protocol/protocol.h"

/* Without messages or a prompt, these only load or unload the model. */
void ollama_read_chat(Request *r, const Field *body);
void ollama_read_generate(Request *r, const Field *body);

void ollama_read_show(Request *r, const Field *body);
void ollama_read_pull(Request *r, const Field *body);
