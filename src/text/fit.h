/* Reshapes a conversation into the `messages` and `tools` that a template can take. */
#pragma once

#include "text/conversation.h"
#include "text/reply/format.h"

/* With none of these, the values are those that a user of transformers would pass, except that system
 * messages are merged and folded. */
typedef enum Fit {
    /* What a template that refuses is offered, the least harmful first. Probing sets some for good. */
    FIT_FULL_TOOLS = 1 << 0,  /* empty values in place of absent tools, descriptions and parameters */
    FIT_SHORT_IDS = 1 << 1,   /* nine letters and digits for each call */
    FIT_HIGH_EFFORT = 1 << 2, /* for medium */
    FIT_NO_EFFORT = 1 << 3,
    FIT_ONE_CALL = 1 << 4,      /* a turn for each call, followed by its result */
    FIT_PLAIN_ORPHANS = 1 << 5, /* a result that follows no call is the user's text */
    FIT_ALTERNATE = 1 << 6,     /* neighbours with one role are joined */
    FIT_USER_FIRST = 1 << 7,    /* a user's turn, empty if need be, opens the conversation */
    FIT_FULL_ANSWERS = 1 << 8,  /* no assistant's turn is empty, and one stands between a result and a user */
    FIT_NO_REASONING = 1 << 9,
    FIT_PLAIN_TOOLS = 1 << 10, /* described in the system message */
    FIT_PLAIN_CALLS = 1 << 11, /* as the assistant's text, and their results as the user's */
    FIT_NO_SYSTEM = 1 << 12,   /* the system message opens the first user's turn */
    FIT_LAST_REPAIR = FIT_NO_SYSTEM,
    /* What only probing finds. */
    FIT_TEXT_ARGUMENTS = 1 << 13,    /* as JSON text, not as an object */
    FIT_NULL_CONTENT = 1 << 14,      /* beside calls, for no text */
    FIT_LATE_SYSTEM = 1 << 15,       /* one that has no neighbour to join stays a system turn */
    FIT_SYSTEM_NEEDS_USER = 1 << 16, /* FIT_NO_SYSTEM, unless the last message is the user's */
    FIT_TOOLS_NEED_USER = 1 << 17,   /* FIT_USER_FIRST, if there are tools */
    FIT_OWN_RESULTS = 1 << 18        /* results keep their role under FIT_PLAIN_CALLS */
} Fit;

/* Ends the text of a message that is to be continued, as in transformers. */
#define CONTINUE_MARK "CONTINUE_FINAL_MESSAGE_TAG "

/* `fit` is a set of Fit, and `format` is for plain tools and calls. The results live in `arena` and borrow
 * from the conversation. Fails only for want of memory. */
bool fit_conversation(const Conversation *conversation, unsigned fit, const CallFormat *format, Arena *arena,
                      Json *messages, Json *tools);

static inline Json json_of_text(Str text) {
    return (Json){.type = JSON_STRING, .count = (uint32_t)text.size, .text = text.data ? text.data : ""};
}
