/* Strings that remember which of their bytes are untrusted. Offsets count bytes, and indices characters. */
#pragma once

#include "text/jinja/characters.h"
#include "text/jinja/value.h"

#define EMPTY LITERAL("")

static inline Value string_slice(Value s, size_t begin, size_t end) {
    s.text += begin;
    s.size = (uint32_t)(end - begin);
    return s;
}

static inline Value string_plain(Value s) {
    s.markup = false;
    return s;
}

/* Writes the s.size marks of `s`. */
void string_copy_marks(Value s, char *marks);
bool string_is_untrusted(Value s, size_t offset);

/* These make `*s` a longer string, and leave every other view of its bytes as it was. Appending to the string
 * that was last appended to takes amortised constant time, which makes `ns.text = ns.text + more` linear. */
void string_append(Vm *vm, Value *s, Value more);
void string_add(Vm *vm, Value *s, Str more, bool untrusted);
/* Adds short ASCII text, such as a number or an escape sequence. */
void string_printf(Vm *vm, Value *s, bool untrusted, const char *format, ...) PRINTF_LIKE(4, 5);
void string_repeat(Vm *vm, Value *s, Value more, int64_t times);

size_t string_length(Vm *vm, Value s);
/* A negative index counts from the end. Returns false, and the nearer end, if the index lies outside. */
bool string_offset(Vm *vm, Value s, int64_t index, size_t *offset);
/* Both return an offset or STR_NOT_FOUND. */
size_t string_find(Vm *vm, Value s, Value needle, size_t from);
size_t string_find_last(Vm *vm, Value s, Value needle);

/* Python's methods of the same names. `characters` is a string, or none or absent for white space. */
typedef enum Side { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } Side;
Value string_strip(Vm *vm, Value s, Value characters, Side sides);
Value string_replace(Vm *vm, Value s, Value old, Value replacement, int64_t limit);
Value string_split_lines(Vm *vm, Value s, bool keep_ends);
/* `sides` says where the fill goes. */
Value string_pad(Vm *vm, Value s, int64_t width, Value fill, Side sides);

typedef enum Casing {
    CASING_LOWER,
    CASING_UPPER,
    CASING_CAPITALIZE,
    CASING_TITLE, /* str.title: a word is a run of letters */
    CASING_WORDS  /* the title filter: a word follows white space, a hyphen or an opening bracket */
} Casing;
Value string_change_case(Vm *vm, Value s, Casing casing);
/* str.islower and str.isupper. */
bool string_has_case(Vm *vm, Value s, Case wanted);

/* Appends `s` with escape sequences, each marked as the character that it stands for. An Escape writes the
 * sequence for `c` and returns its size, or 0 to keep the character. */
enum { MAX_ESCAPE = 16 };
typedef int Escape(int32_t c, char sequence[MAX_ESCAPE]);
void string_append_escaped(Vm *vm, Value *out, Value s, Escape *escape);
/* Markup stays as it is; anything else becomes markup with its HTML characters escaped. */
Value string_to_markup(Vm *vm, Value value);
