/* OpenAI's Responses, whose reader is a file of its own. */
#pragma once

#include "protocol/protocol.h"

void responses_read(Request *r, const Field *body);
