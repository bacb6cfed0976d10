/* Reading a parsed tree, and writing one. */
#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"

const Json *json_get(const Json *object, const char *key) {
    if (!json_is(object, JSON_OBJECT)) return NULL;
    Str wanted = str_from(key);
    for (size_t i = object->count; i-- > 0;) {
        const JsonMember *member = &object->members[i];
        if (str_equal(member->key, wanted)) return member->value.type == JSON_NULL ? NULL : &member->value;
    }
    return NULL;
}

size_t json_length(const Json *array) {
    return json_is(array, JSON_ARRAY) ? array->count : 0;
}

const Json *json_at(const Json *array, size_t index) {
    return index < json_length(array) ? &array->items[index] : NULL;
}

Str json_str(const Json *value) {
    return json_is(value, JSON_STRING) ? (Str){value->text, value->count} : (Str){0};
}

bool json_bool(const Json *value, bool fallback) {
    return json_is(value, JSON_BOOL) ? value->boolean : fallback;
}

int64_t json_int(const Json *value, int64_t fallback) {
    if (json_is(value, JSON_INT)) return value->integer;
    bool whole =
        json_is(value, JSON_FLOAT) && fabs(value->real) < 0x1p63 && value->real == floor(value->real);
    return whole ? (int64_t)value->real : fallback;
}

double json_number(const Json *value, double fallback) {
    if (json_is(value, JSON_INT)) return (double)value->integer;
    return json_is(value, JSON_FLOAT) ? value->real : fallback;
}

void json_write_string(Buffer *out, Str s) {
    static const char bytes[] = "\"\\\b\f\n\r\t", names[] = "\"\\bfnrt";
    buffer_add_byte(out, '"');
    for (size_t at = 0; at < s.size;) {
        int32_t c = utf8_next(s, &at);
        const char *named = c > 0 && c < 0x80 ? strchr(bytes, c) : NULL;
        if (named)
            buffer_printf(out, "\\%c", names[named - bytes]);
        else if ((c >= 0 && c < ' ') || c == 0x85 || c == 0x2028 || c == 0x2029)
            buffer_printf(out, "\\u%04x", (unsigned)c);
        else
            utf8_append(out, c < 0 ? UTF8_REPLACEMENT : c);
    }
    buffer_add_byte(out, '"');
}

/* The fewest significant digits that read back as `value`, and the power of ten of the first. */
static int shortest_digits(double value, char digits[18], int *exponent) {
    char text[40];
    for (int precision = 0; precision < 17; precision++) {
        snprintf(text, sizeof text, "%.*e", precision, value);
        if (strtod(text, NULL) == value) break; /* both follow the locale, so they agree */
    }
    int count = 0;
    const char *c = text;
    for (; *c != 'e'; c++)
        if (*c >= '0' && *c <= '9') digits[count++] = *c;
    digits[count] = 0;
    *exponent = (int)strtol(c + 1, NULL, 10);
    return count;
}

void json_write_number(Buffer *out, double value) {
    static const char zeros[] = "0000000000000000";
    if (!isfinite(value)) {
        buffer_add(out, STR("null"));
        return;
    }
    char digits[18];
    int exponent, count = shortest_digits(fabs(value), digits, &exponent);
    if (signbit(value)) buffer_add_byte(out, '-');
    if (exponent < -4 || exponent >= 16)
        buffer_printf(out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, exponent);
    else if (exponent < 0)
        buffer_printf(out, "0.%.*s%s", -exponent - 1, zeros, digits);
    else if (count <= exponent + 1)
        buffer_printf(out, "%s%.*s.0", digits, exponent + 1 - count, zeros);
    else
        buffer_printf(out, "%.*s.%s", exponent + 1, digits, digits + exponent + 1);
}

void json_write_floats(Buffer *out, const float *values, size_t count) {
    buffer_add_byte(out, '[');
    for (size_t i = 0; i < count; i++) {
        char text[32] = "null";
        if (isfinite(values[i])) snprintf(text, sizeof text, "%.9g", values[i]);
        char *point = strchr(text, ','); /* in some locales */
        if (point) *point = '.';
        if (i) buffer_add_byte(out, ',');
        buffer_add(out, str_from(text));
    }
    buffer_add_byte(out, ']');
}

void json_write(Buffer *out, const Json *value) {
    switch (value ? value->type : JSON_NULL) {
    case JSON_NULL: buffer_add(out, STR("null")); break;
    case JSON_BOOL: buffer_add(out, value->boolean ? STR("true") : STR("false")); break;
    case JSON_INT: buffer_printf(out, "%" PRId64, value->integer); break;
    case JSON_FLOAT: json_write_number(out, value->real); break;
    case JSON_STRING: json_write_string(out, json_str(value)); break;
    case JSON_ARRAY:
        buffer_add_byte(out, '[');
        for (size_t i = 0; i < value->count; i++) {
            if (i) buffer_add_byte(out, ',');
            json_write(out, &value->items[i]);
        }
        buffer_add_byte(out, ']');
        break;
    case JSON_OBJECT:
        buffer_add_byte(out, '{');
        for (size_t i = 0; i < value->count; i++) {
            if (i) buffer_add_byte(out, ',');
            json_write_string(out, value->members[i].key);
            buffer_add_byte(out, ':');
            json_write(out, &value->members[i].value);
        }
        buffer_add_byte(out, '}');
        break;
    }
}
