/* How each family marks up its replies. The parser, the grammar of calls and the plain form of tools all read
 * these tables, so another family is another row. Texts are markers in the sense of markup.h, but those that
 * are searched for in free text have one spelling and no hole. */
#pragma once

#include "base/json.h"
#include "text/reply/markup.h"

typedef struct ReasoningFormat {
    Str open, close;               /* searched for */
    Str before_close, after_close; /* the white space that the model is used to */
    Str answer_open,
        answer_close; /* round the answer, which may also come bare. The latter is searched for */
    /* With this, a reply is a row of messages, each with a header that says what it holds: `open`,
     * `answer_open` or the start of a call. It follows the closing tag of every message but the last. */
    Str next_message;
    Str mention; /* what shows it in a template that does not spell the tags out */
} ReasoningFormat;

extern const ReasoningFormat reasoning_formats[];
extern const size_t reasoning_format_count;

/* The format whose tags a chat template mentions, or NULL. */
const ReasoningFormat *reasoning_format_of(Str template_source);

static inline bool has_messages(const ReasoningFormat *format) {
    return format && format->next_message.size;
}

/* How arguments are written, unless they are keys and bare values. */
typedef enum Notation {
    NOTATION_JSON,
    NOTATION_PYTHON, /* (key='text', other=[True]) */
    NOTATION_QUOTED  /* as JSON, but keys are bare, and strings lie between two `quote` with no escapes */
} Notation;

/* A block is `open`, its calls and `close`. A call is `before_name`, the name, `after_name`, the arguments
 * and `end`. The texts are as the model's template writes them; the parser takes any white space. */
typedef struct CallFormat {
    Str open,
        close; /* the first is searched for. Without it, a call is the start of an answer or a message */
    Str before_name, after_name, end;
    /* With these, each argument is a key and a bare value. Without, the arguments are one object. A newline
     * that touches the value is framing. */
    Str before_key, after_key, after_value;
    Str after_string_key; /* in place of `after_key`, if the markup says which values are strings */
    Notation notation;
    Str quote;
    const char *arguments_member; /* if the whole call is a JSON object, whose members may be in any order */
    Str separator;                /* between two calls */
    bool shared_block;            /* the calls of a reply are in one block, not in one each */
    Str mention;                  /* what shows it in the prompt of a template that renders no calls */
} CallFormat;

/* The first row is also the plain form, for templates that have none. */
extern const CallFormat call_formats[];
extern const size_t call_format_count;

/* The text that a call cannot begin without. */
Str call_format_opener(const CallFormat *format);
/* Whether `text` is part of the markup. */
bool call_format_has(const CallFormat *format, Str text);

/* Writes a block as far as the end of its one call's arguments, and then the rest of it. */
void call_write_start(Buffer *out, const CallFormat *format, Str id, Str name, const Json *arguments);
void call_write_end(Buffer *out, const CallFormat *format);

/* JSON as the templates' tojson spaces it. */
void json_write_spaced(Buffer *out, const Json *value);
