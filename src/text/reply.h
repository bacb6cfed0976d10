/* Splits a model's output, as it arrives, into reasoning and answer. Whatever the split of the input, the
 * results are the same; they are valid UTF-8, and hold no tag and no part of a stop string. */
#pragma once

#include "base/memory.h"
#include "base/str.h"

/* How a family marks up its replies. */
typedef struct ReplyFormat {
    Str reasoning_open, reasoning_close;
} ReplyFormat;

/* The format whose tags a chat template mentions, or NULL. */
const ReplyFormat *reply_format_of(Str template_source);

typedef enum ReplyPart { REPLY_OPENING, REPLY_REASONING, REPLY_ANSWER } ReplyPart;

typedef struct ReplyOptions {
    const ReplyFormat *format; /* NULL: it is all answer */
    bool in_reasoning;         /* the prompt has opened the reasoning already */
    bool drop_first_space;     /* the tokenizer puts one before every text */
    const Str *stops;
    size_t stop_count;
} ReplyOptions;

/* A zeroed Reply is ready for reply_start. */
typedef struct Reply {
    Buffer reasoning, answer; /* what is decided; the caller empties them as it likes */
    bool stopped;             /* a stop string has ended the answer */

    ReplyOptions options;
    Arena arena;
    ReplyPart part;
    bool skip_space;
    Buffer bytes; /* an unfinished character */
    Buffer held;  /* what may yet turn out to be a tag or a stop string */
} Reply;

bool reply_start(Reply *reply, ReplyOptions options, Error *error);
bool reply_add(Reply *reply, Str bytes, Error *error);
/* Decides whatever is still held. */
bool reply_finish(Reply *reply, Error *error);
void reply_free(Reply *reply);

/* Whether a control token's text means something to the parser. Other control tokens are not shown. */
bool reply_knows_tag(const Reply *reply, Str text);
