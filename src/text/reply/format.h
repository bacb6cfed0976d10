/* How each family marks up its replies. The parser, the grammar of calls and the plain form of tools all read
 * these tables, so another family is another row. */
#pragma once

#include "base/json.h"

typedef struct ReasoningFormat {
    Str open, close;
    Str before_close, after_close; /* the white space that the model is used to */
} ReasoningFormat;

/* The format whose tags a chat template mentions, or NULL. */
const ReasoningFormat *reasoning_format_of(Str template_source);

/* A block is `open`, its calls and `close`. A call is `before_name`, the name, `after_name`, the arguments
 * and `end`. The texts are as the model's template writes them; the parser takes any white space. */
typedef struct CallFormat {
    Str open, close;
    Str before_name, after_name, end;
    /* With these, each argument is a key and a bare value. Without, the arguments are one JSON object. A
     * newline that touches the value is framing. */
    Str before_key, after_key, after_value;
    const char *arguments_member; /* if the whole call is a JSON object, whose members may be in any order */
    Str separator;                /* between two calls */
    bool shared_block;            /* the calls of a reply are in one block, not in one each */
} CallFormat;

/* The first row is also the plain form, for templates that have none. */
extern const CallFormat call_formats[];
extern const size_t call_format_count;

/* The text that a call cannot begin without. */
Str call_format_opener(const CallFormat *format);
/* Whether `text` is part of the markup. */
bool call_format_has(const CallFormat *format, Str text);

/* Writes a block as far as the end of its one call's arguments, and then the rest of it. */
void call_write_start(Buffer *out, const CallFormat *format, Str name, const Json *arguments);
void call_write_end(Buffer *out, const CallFormat *format);

/* JSON as the templates' tojson spaces it. */
void json_write_spaced(Buffer *out, const Json *value);
