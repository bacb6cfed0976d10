/* A strict JSON reader and a writer. Objects keep their order, and strings may hold NUL. */
#pragma once

#include "base/memory.h"
#include "base/str.h"

enum { JSON_MAX_DEPTH = 128 };

typedef enum JsonType {
    JSON_NULL,
    JSON_BOOL,
    JSON_INT,   /* a literal without fraction or exponent that fits 64 bits */
    JSON_FLOAT, /* any other number */
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT
} JsonType;

typedef struct JsonMember JsonMember;

typedef struct Json {
    JsonType type;
    uint32_t count; /* bytes, items or members */
    union {
        bool boolean;
        int64_t integer;
        double real;
        const char *text; /* NUL-terminated too */
        struct Json *items;
        JsonMember *members;
    };
} Json;

struct JsonMember {
    Str key;
    Json value;
};

/* The tree and its strings live in `arena`. A leading byte-order mark is skipped, and a lone surrogate escape
 * becomes U+FFFD. Bad text is ERROR_INVALID_ARGUMENT, with its line and column. */
const Json *json_parse(Arena *arena, Str text, Error *error);

/* Accessors take NULL or a value of the wrong type, and then return NULL, 0 or the fallback. */

/* The last member called `key`. A member that is null counts as absent. */
const Json *json_get(const Json *object, const char *key);
const Json *json_at(const Json *array, size_t index);
size_t json_length(const Json *array);
Str json_str(const Json *value); /* .data is NULL unless it is a string */
bool json_bool(const Json *value, bool fallback);
int64_t json_int(const Json *value, int64_t fallback); /* also takes a float with an integer value */
double json_number(const Json *value, double fallback);

static inline bool json_is(const Json *value, JsonType type) {
    return value && value->type == type;
}

/* Writes a quoted string. Invalid UTF-8 becomes U+FFFD; U+0085, U+2028 and U+2029 are escaped. */
void json_write_string(Buffer *out, Str s);
/* Writes the shortest text that reads back as `value`, as Python's repr does; null if it is not finite. */
void json_write_number(Buffer *out, double value);
/* An array, with the nine digits that any float reads back from. */
void json_write_floats(Buffer *out, const float *values, size_t count);
void json_write(Buffer *out, const Json *value);

/* strtod, whatever the locale. Returns false unless all of `text` is a number. */
bool parse_double(Str text, double *value);
