/* Byte strings with a length, and a growing buffer. NUL is an ordinary byte in both. */
#pragma once

#include <stddef.h>
#include <string.h>

#include "base/error.h"

typedef struct Str {
    const char *data;
    size_t size;
} Str;

#define STR(literal) ((Str){"" literal, sizeof(literal) - 1})
/* For "%.*s" in messages; cuts what would flood one. */
#define STR_ARG(s) (int)((s).size < 200 ? (s).size : 200), ((s).data ? (s).data : "")
#define STR_NOT_FOUND ((size_t)-1)

static inline Str str_from(const char *text) {
    Str s = {text, text ? strlen(text) : 0};
    return s;
}

static inline Str str_slice(Str s, size_t begin, size_t end) {
    Str slice = {begin ? s.data + begin : s.data, end - begin};
    return slice;
}

static inline bool str_equal(Str a, Str b) {
    return a.size == b.size && (!a.data || !b.data || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool str_is(Str s, const char *text) {
    return s.data ? str_equal(s, str_from(text)) : !text || !text[0];
}

static inline bool str_starts(Str s, Str prefix) {
    return s.size >= prefix.size && str_equal(str_slice(s, 0, prefix.size), prefix);
}

static inline bool str_ends(Str s, Str suffix) {
    return s.size >= suffix.size && str_equal(str_slice(s, s.size - suffix.size, s.size), suffix);
}

int str_compare(Str a, Str b);
/* The offset of the first `needle` at or after `from`, or STR_NOT_FOUND. */
size_t str_find(Str s, Str needle, size_t from);
/* Drops ASCII white space from both ends. */
Str str_trim(Str s);
uint64_t str_hash(Str s);

/* A zeroed Buffer is empty. After a failed allocation it ignores appends and sets `failed`, so callers check
 * once at the end. `data` is NUL-terminated whenever it is not NULL. */
typedef struct Buffer {
    char *data;
    size_t size, capacity;
    bool failed;
} Buffer;

void buffer_append(Buffer *buffer, const void *bytes, size_t size);
void buffer_add(Buffer *buffer, Str s);
void buffer_add_byte(Buffer *buffer, char byte);
void buffer_printf(Buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Grows by `size` unset bytes and returns them, or NULL. */
char *buffer_extend(Buffer *buffer, size_t size);
void buffer_truncate(Buffer *buffer, size_t size);
void buffer_free(Buffer *buffer);

static inline Str buffer_str(const Buffer *buffer) {
    Str s = {buffer->data ? buffer->data : "", buffer->size};
    return s;
}
