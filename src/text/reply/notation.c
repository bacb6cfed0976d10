#include "text/reply/notation.h"

/* Each of these adds to `piece` the JSON for what it takes. */

static bool swap(Respeller *r, Cursor *c, Str from, const char *to) {
    bool found = cursor_take_exactly(c, from);
    if (found) buffer_add(&r->piece, str_from(to));
    return found;
}

static void copy_byte(Respeller *r, Cursor *c) {
    buffer_add_byte(&r->piece, c->text.data[c->at++]);
}

/* Some templates, and so their models, leave the quotes inside an argument unescaped. */
static bool ends_argument(Cursor *c) {
    size_t start = c->at;
    Str key;
    bool ends =
        cursor_sees(c, STR(")]" MARKUP_OR ")," MARKUP_OR ",)")) ||
        (cursor_take(c, STR(",")) && cursor_take_until(c, "='\"\n", &key) && cursor_take(c, STR("=")));
    c->at = start;
    return ends || c->cut;
}

static void take_character(Respeller *r, const JsonScan *scan, Cursor *c) {
    bool python = r->format->notation == NOTATION_PYTHON;
    if (cursor_take_exactly(c, r->quote)) {
        bool ends = !python || scan->depth > 1 || r->quote.data[0] == '"' || ends_argument(c);
        buffer_add_byte(&r->piece, ends ? '"' : '\'');
        if (ends && !c->waiting) r->quote = STR("");
        return;
    }
    if (python && (swap(r, c, STR("\\'"), "'") || swap(r, c, STR("\\\""), "\\\"") ||
                   swap(r, c, STR("\\\\"), "\\\\") || swap(r, c, STR("\\x"), "\\u00")))
        return;
    if (!swap(r, c, STR("\""), "\\\"") && (python || !swap(r, c, STR("\\"), "\\\\"))) copy_byte(r, c);
}

static bool open_string(Respeller *r, Cursor *c, Str quote) {
    bool found = swap(r, c, quote, "\"");
    if (found) r->quote = quote;
    return found;
}

static bool take_bare_key(Respeller *r, Cursor *c, const char *ends) {
    Str key;
    char first = c->text.data[0];
    if (is_space(first) || strchr("\"}", first)) return false;
    if (!cursor_take_until(c, ends, &key) || c->text.data[c->at++] != ends[0]) return c->at = 0, false;
    json_write_string(&r->piece, key);
    buffer_add(&r->piece, STR(": "));
    return true;
}

static bool take_python(Respeller *r, const JsonScan *scan, Cursor *c) {
    return open_string(r, c, STR("'")) || open_string(r, c, STR("\"")) ||
           (scan->depth == 0 && swap(r, c, STR("("), "{")) ||
           (scan->depth == 1 &&
            (swap(r, c, STR(")"), "}") || (scan->state == SCAN_KEY && take_bare_key(r, c, "=\n"))));
}

static void take_piece(Respeller *r, const JsonScan *scan, Cursor *c) {
    if (r->quote.size) {
        take_character(r, scan, c);
        return;
    }
    bool taken = scan->state != SCAN_STRING && scan->state != SCAN_ESCAPE &&
                 (r->format->notation == NOTATION_PYTHON
                      ? take_python(r, scan, c)
                      : open_string(r, c, r->format->quote) ||
                            (scan->state == SCAN_KEY && take_bare_key(r, c, ":\n")));
    if (!taken) copy_byte(r, c);
}

size_t respell(Respeller *r, JsonScan *scan, Str text, Ending ending, Buffer *out) {
    if (r->format->notation == NOTATION_JSON) return json_scan(scan, text, out);
    size_t at = 0;
    while (at < text.size && scan->state < SCAN_DONE) {
        Cursor c = cursor_on(str_slice(text, at, text.size), ending);
        buffer_truncate(&r->piece, 0);
        take_piece(r, scan, &c);
        if (c.waiting) break;
        json_scan(scan, buffer_str(&r->piece), out);
        if (scan->state != SCAN_BAD) at += c.at;
    }
    return at;
}
