/* Chat templates: Jinja2 as transformers sets it up (sandboxed and immutable, trim_blocks, lstrip_blocks,
 * loop controls, the generation tag, tojson, strftime_now and raise_exception).
 *
 * Integers have 64 bits. The tags that need other files, and block, print and autoescape, are errors; so are
 * the filters at the end of the table in scalar_filters.c. Beyond ASCII, letters and case are the C
 * library's. */
#pragma once

#include "base/json.h"

/* Immutable once parsed, so any number of threads may render one at once. */
typedef struct Template Template;

/* Copies what it needs of `source`. Bad syntax is ERROR_TEMPLATE, with its line. */
Template *jinja_parse(Str source, Error *error);
void jinja_free(Template *parsed);

typedef struct JinjaVariable {
    const char *name;
    const Json *value; /* NULL leaves the name undefined */
    /* Marks every string inside, keys too. Templates build control tokens from roles, so the "role" of each
     * item of "messages" stays trusted: the caller must have validated it. */
    bool untrusted;
} JinjaVariable;

typedef struct Rendered {
    Buffer text;
    Buffer untrusted; /* for each byte of text, 1 if it came from an untrusted string, or else 0 */
    bool exhausted;   /* it failed at the limit on steps or memory */
} Rendered;

/* Overwrites `out`, and leaves it empty on failure. `now` is the Unix time that strftime_now shows, in the
 * local time zone. Whatever Jinja2 would raise is ERROR_TEMPLATE, and so is passing a limit on steps, depth
 * or memory. The message of raise_exception comes back as it is; the others name their line. Needs up
 * to 1 MiB of stack. */
bool jinja_render(const Template *parsed, const JinjaVariable *variables, size_t count, int64_t now,
                  Rendered *out, Error *error);
void rendered_free(Rendered *rendered);
