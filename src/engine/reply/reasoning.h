/* Counts a reply's reasoning, and closes it for the model when it is over its budget or in a loop. */
#pragma once

#include "decode/loop_guard.h"
#include "engine/reply/voice.h"

typedef struct Reasoning {
    uint32_t tokens;
    uint64_t budget;
    weir_loop_guard on_loop;
    LoopGuard guard;
    /* Where a reply has messages, the model may begin to reason again. So after the `tag_size` tokens of the
     * closing tag come the same again, and then the answer's header. */
    TokenList closing;
    size_t tag_size;
    size_t forced; /* of the closing tokens */
    bool looping;
    uint32_t overdue; /* tokens since it should have closed */
} Reasoning;

bool reasoning_open(Reasoning *reasoning, const Voice *voice, const Conversation *conversation,
                    const weir_generate_options *options, Error *error);
void reasoning_close(Reasoning *reasoning);

/* The token that must come next, or -1 if the model may choose. */
int32_t reasoning_forced_token(const Reasoning *reasoning, const Reply *reply);
/* Takes a token of the reasoning, or one of its tags. */
void reasoning_accept(Reasoning *reasoning, int32_t token, bool was_forced);
