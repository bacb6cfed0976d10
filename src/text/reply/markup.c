#include "text/reply/markup.h"

#include "base/size.h"

enum { LOOKAHEAD = 1024, LONGEST_HOLE = 256 };

static bool is_hole(char c) {
    return c == *MARKUP_ID || c == *MARKUP_NAME;
}

bool markup_next_spelling(Str marker, size_t *at, Str *spelling) {
    size_t end = *at;
    if (end > marker.size) return false;
    while (end < marker.size && marker.data[end] != *MARKUP_OR && marker.data[end] != *MARKUP_ALSO) end++;
    *spelling = str_slice(marker, *at, end);
    *at = end + 1;
    return true;
}

Str markup_usual(Str marker) {
    size_t end = str_find(marker, STR(MARKUP_ALSO), 0);
    return str_slice(marker, 0, MIN(end, marker.size));
}

size_t markup_text_size(Str spelling) {
    size_t size = 0;
    while (size < spelling.size && !is_hole(spelling.data[size])) size++;
    return size;
}

void markup_write(Buffer *out, Str marker, Str id, Str name) {
    Str spelling = {0};
    markup_next_spelling(marker, &(size_t){0}, &spelling);
    for (size_t i = 0; i < spelling.size; i++) {
        char c = spelling.data[i];
        buffer_add(out, c == *MARKUP_ID ? id : c == *MARKUP_NAME ? name : str_slice(spelling, i, i + 1));
    }
}

Cursor cursor_on(Str text, Ending ending) {
    bool short_of_limit = text.size < LOOKAHEAD;
    return (Cursor){{text.data ? text.data : "", MIN(text.size, LOOKAHEAD)},
                    0,
                    short_of_limit && !ending,
                    short_of_limit && ending};
}

bool cursor_runs_out(Cursor *c, size_t at) {
    if (at < c->text.size) return false;
    c->waiting |= c->may_grow;
    c->cut |= c->is_last;
    return true;
}

static size_t after_space(const Cursor *c, size_t at) {
    while (at < c->text.size && is_space(c->text.data[at])) at++;
    return at;
}

void cursor_skip_space(Cursor *c) {
    c->at = after_space(c, c->at);
}

static size_t after_hole(const Cursor *c, size_t at, char next) {
    size_t limit = MIN(at + LONGEST_HOLE, c->text.size);
    while (at < limit && c->text.data[at] != next && c->text.data[at] != '\n') at++;
    return at;
}

static bool take_spelling(Cursor *c, Str spelling, bool any_space) {
    size_t at = c->at;
    for (size_t i = 0; i < spelling.size; i++) {
        char byte = spelling.data[i];
        if (any_space && is_space(byte)) continue;
        if (any_space) at = after_space(c, at);
        if (is_hole(byte) && i + 1 < spelling.size)
            at = after_hole(c, at, spelling.data[i + 1]);
        else if (cursor_runs_out(c, at) || c->text.data[at++] != byte)
            return false;
    }
    c->at = at;
    return true;
}

static bool take(Cursor *c, Str marker, bool any_space) {
    Str spelling;
    for (size_t at = 0; !c->waiting && markup_next_spelling(marker, &at, &spelling);)
        if (take_spelling(c, spelling, any_space)) return true;
    return false;
}

bool cursor_take(Cursor *c, Str marker) {
    return take(c, marker, true);
}

bool cursor_take_exactly(Cursor *c, Str marker) {
    return take(c, marker, false);
}

bool cursor_take_some(Cursor *c, Str marker) {
    return str_trim(marker).size && cursor_take(c, marker);
}

bool cursor_take_both(Cursor *c, Str first, Str second) {
    size_t start = c->at;
    if (cursor_take(c, first) && cursor_take_some(c, second)) return true;
    c->at = start;
    return false;
}

bool cursor_sees(Cursor *c, Str marker) {
    size_t start = c->at;
    bool seen = cursor_take_some(c, marker);
    c->at = start;
    return seen;
}

bool cursor_take_until(Cursor *c, const char *ends, Str *word) {
    size_t at = after_space(c, c->at);
    while (at < c->text.size && !strchr(ends, c->text.data[at])) at++;
    if (c->waiting || cursor_runs_out(c, at)) return false;
    *word = str_trim(str_slice(c->text, c->at, at));
    c->at = at;
    return word->size > 0;
}
