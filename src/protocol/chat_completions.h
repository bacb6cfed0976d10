/* The OpenAI Chat Completions request body. */
#pragma once

#include "base/json.h"
#include "weir.h"

/* Appends the body's messages and takes its thinking switch. Whatever would change the prompt and cannot be
 * honoured is refused, naming the field. */
bool chat_request_read(const Json *body, weir_conversation *conversation, Error *error);
