/* The small language in which the tables of formats spell their markup, and a cursor that reads it. */
#pragma once

#include "base/str.h"

/* A marker is one or more spellings, of which the first is the template's own. */
#define MARKUP_OR "\1"   /* before another spelling that a model may be made to write */
#define MARKUP_ALSO "\2" /* before one that is only read. These come last */
/* A hole stands for a word that says nothing new, and ends at the byte that follows it in the marker. */
#define MARKUP_ID "\3"
#define MARKUP_NAME "\4" /* the tool's name, once more */

/* Gives each spelling in turn, starting with `*at` at 0. */
bool markup_next_spelling(Str marker, size_t *at, Str *spelling);
/* The marker without the spellings that are only read. */
Str markup_usual(Str marker);
/* The size of a spelling's text before its first hole. */
size_t markup_text_size(Str spelling);
/* Writes the first spelling. */
void markup_write(Buffer *out, Str marker, Str id, Str name);

typedef enum Ending {
    ENDING_NONE, /* more text may come */
    ENDING_CUT,  /* by a limit, or by the user */
    ENDING_TURN  /* by the model */
} Ending;

/* Tries markup at one place in the text. Once a try has run into the end of a text that may go on, `waiting`
 * is set and all later tries fail. A try that fails leaves `at` as it was. */
typedef struct Cursor {
    Str text;
    size_t at;
    bool may_grow, is_last;
    bool waiting;
    bool cut; /* a try has run into the end of the reply */
} Cursor;

/* It sees only so far into the text, which keeps the work linear. */
Cursor cursor_on(Str text, Ending ending);
/* Whether `at` is past the text, which counts as a try. */
bool cursor_runs_out(Cursor *cursor, size_t at);
void cursor_skip_space(Cursor *cursor);

/* Takes a marker, whatever white space is before it or in it. An empty one is always there. */
bool cursor_take(Cursor *cursor, Str marker);
bool cursor_take_exactly(Cursor *cursor, Str marker);
/* As cursor_take, but an empty one is never there. */
bool cursor_take_some(Cursor *cursor, Str marker);
/* cursor_take and then cursor_take_some, or neither. */
bool cursor_take_both(Cursor *cursor, Str first, Str second);
/* As cursor_take_some, without moving. */
bool cursor_sees(Cursor *cursor, Str marker);
/* Takes text up to one of the bytes in `ends`, and trims it. Fails if that leaves none, but still moves. */
bool cursor_take_until(Cursor *cursor, const char *ends, Str *word);

static inline bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}
