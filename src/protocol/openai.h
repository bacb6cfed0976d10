/* What Chat Completions and Completions share. */
#pragma once

#include "protocol/protocol.h"

/* Everything but the prompt, thinking, tools and log-probabilities. */
void openai_read_settings(Request *r, const Field *body);

/* The start of a body or a chunk, up to the open list of choices. */
void openai_write_head(Reply *reply, const char *id_prefix, const char *object);
/* Closes that list, adds the usage, and closes the body. */
void openai_write_tail(Reply *reply);
/* The usage if it was asked for, and the mark that ends a stream. */
void openai_end(Reply *reply, const char *id_prefix, const char *object);
const char *openai_finish_reason(const Choice *choice);

void openai_beat(Reply *reply);
void openai_abort(Reply *reply, const Failure *failure);
