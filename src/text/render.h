/* Runs a chat's template over a conversation. Only chat.c and probe.c need this. */
#pragma once

#include "text/chat.h"
#include "text/fit.h"

typedef struct Rendering {
    const Chat *chat;
    unsigned fit; /* a set of Fit */
    int64_t now;
    bool add_header; /* the start of the assistant's turn */
} Rendering;

/* Both overwrite `out`, and leave it empty if they fail. */
bool render(const Rendering *how, const Conversation *conversation, Rendered *out, Error *error);
/* If the template refuses, adds to `how->fit` those of `repairs` that it cannot do without. If none help, the
 * error is the first one. */
bool render_repaired(Rendering *how, const Conversation *conversation, unsigned repairs, Rendered *out,
                     Error *error);

enum { ALL_REPAIRS = 2 * FIT_LAST_REPAIR - 1 };

/* probe.c: learns what the template does with system messages, tools and calls by trying it on some.
 * Fails only for want of memory. */
bool chat_probe(Chat *chat);
