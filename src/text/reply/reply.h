/* Splits a model's output, as it arrives, into reasoning, answer and tool calls. Whatever the split of the
 * input, the results are the same; they are valid UTF-8, and hold no tag and no part of a stop string. */
#pragma once

#include "text/reply/call.h"

typedef enum ReplyStart {
    START_OPEN,      /* the model may begin to reason */
    START_REASONING, /* the prompt has opened the reasoning */
    START_ANSWER,    /* the prompt has some of the answer */
    START_MID_REASONING,
    START_NO_REASONING /* the answer comes first, with whatever opens it */
} ReplyStart;

typedef struct ReplyOptions {
    const ReasoningFormat *reasoning; /* NULL: it is all answer */
    ReplyStart start;
    bool drop_first_space; /* the tokenizer puts one before every text */
    bool exact_answer;     /* of the white space after the reasoning, only `after_close` is framing */
    const Str *stops;
    size_t stop_count;

    const CallFormat *calls;
    const Tool *tools; /* with none, nothing is a call */
    size_t tool_count;
    bool tolerant;
    bool single_call;   /* the first call ends the reply */
    bool calls_or_text; /* once the answer has begun as text, nothing in it is a call */
    bool only_calls;    /* so any text after one is the start of another, which a limit has cut */
} ReplyOptions;

typedef enum ReplyPart {
    REPLY_OPENING,
    REPLY_REASONING,
    REPLY_STRANDED, /* what looks like calls inside the reasoning. They count if the turn ends with them */
    REPLY_CLOSING,
    REPLY_HEADER, /* before an answer that has tags of its own, and between messages */
    REPLY_ANSWER,
    REPLY_CALLS,
    REPLY_OVER /* a stop string or the single call has ended it */
} ReplyPart;

/* A zeroed Reply is ready for reply_start. */
typedef struct Reply {
    Events events; /* what is decided, for the caller to take */
    ReplyPart part;
    uint32_t calls;
    bool stopped; /* by a stop string */
    uint32_t stop_index;

    ReplyOptions options;
    Arena arena;
    CallReader reader;
    Buffer bytes;     /* an unfinished character */
    Buffer held;      /* what may yet turn out to be markup */
    Buffer space;     /* white space, which is framing if markup follows it */
    Buffer unchecked; /* answer that may yet turn out to be a stop string */
    Buffer stranded;  /* the text of the calls in REPLY_STRANDED */
    size_t searched;  /* how much of what is held there has no closing tag */
    bool skip_space;  /* the part has shown nothing yet */
    bool has_reasoning, has_text, after_call, after_backtick;
    bool new_paragraph; /* a message has begun, and shown nothing yet */
    bool not_a_call;    /* the header has been tried as one */
} Reply;

/* Keeps no pointer to the stop strings or the tools. */
bool reply_start(Reply *reply, ReplyOptions options, Error *error);
bool reply_add(Reply *reply, Str bytes, Error *error);
/* Decides whatever is still held. */
bool reply_finish(Reply *reply, Ending ending, Error *error);
void reply_free(Reply *reply);

bool reply_in_reasoning(const Reply *reply);
/* Whether the text so far ends in no part of a character or of a tag. */
bool reply_is_settled(const Reply *reply);
/* Whether a control token's text means something to the parser. Other control tokens are not shown. */
bool reply_knows_tag(const Reply *reply, Str text);
