#include "protocol/field.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void field_path(const Field *field, char *path, size_t size) {
    path[0] = 0;
    if (!field->parent) return;
    field_path(field->parent, path, size);
    size_t used = strlen(path);
    if (field->key)
        snprintf(path + used, size - used, "%s%s", used ? "." : "", field->key);
    else
        snprintf(path + used, size - used, "[%zu]", field->index);
}

void field_refuse(const Field *field, const char *format, ...) {
    Failure *failure = field->failure;
    if (failure->status) return;
    char path[sizeof failure->field], problem[512];
    field_path(field, path, sizeof path);
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof problem, format, args);
    va_end(args);
    failure_set(failure, STATUS_BAD_REQUEST, NULL, "%s %s", path[0] ? path : "the body", problem);
    memcpy(failure->field, path, sizeof path);
}

/* The field's value if it has that type. */
static const Json *typed(const Field *field, JsonType type, const char *wanted) {
    if (json_is(field->value, type)) return field->value;
    if (field->value) field_refuse(field, "must be %s", wanted);
    return NULL;
}

Field field_member(const Field *object, const char *key) {
    return (Field){json_get(typed(object, JSON_OBJECT, "an object"), key), object->failure, object, key};
}

Field field_object(const Field *object, const char *key) {
    Field member = field_member(object, key);
    member.value = typed(&member, JSON_OBJECT, "an object");
    return member;
}

Field field_item(const Field *list, size_t index) {
    const Json *item = json_at(list->value, index);
    return (Field){json_is(item, JSON_NULL) ? NULL : item, list->failure, list, NULL, index};
}

size_t field_count(const Field *list) {
    return list->failure->status ? 0 : json_length(typed(list, JSON_ARRAY, "a list"));
}

Str field_text(const Field *object, const char *key) {
    Field member = field_member(object, key);
    return json_str(typed(&member, JSON_STRING, "a string"));
}

Str field_required_text(const Field *object, const char *key) {
    Field member = field_member(object, key);
    if (!member.value) field_refuse(&member, "is required");
    return field_text(object, key);
}

bool field_flag(const Field *object, const char *key, bool fallback) {
    Field member = field_member(object, key);
    return json_bool(typed(&member, JSON_BOOL, "true or false"), fallback);
}

int64_t field_integer(const Field *object, const char *key, int64_t low, int64_t high, int64_t fallback) {
    Field member = field_member(object, key);
    if (!member.value) return fallback;
    int64_t value = json_int(member.value, 0);
    bool is_integer = value == json_int(member.value, 1);
    if (is_integer && value >= low && value <= high) return value;
    field_refuse(&member, "must be an integer from %" PRId64 " to %" PRId64, low, high);
    return fallback;
}

double field_number(const Field *object, const char *key, double low, double high, double fallback) {
    Field member = field_member(object, key);
    if (!member.value) return fallback;
    double value = json_number(member.value, low - 1);
    if (value >= low && value <= high) return value;
    field_refuse(&member, "must be a number from %g to %g", low, high);
    return fallback;
}

static bool asks_for_something(const Json *value) {
    switch (value ? value->type : JSON_NULL) {
    case JSON_NULL: return false;
    case JSON_BOOL: return value->boolean;
    case JSON_INT:
    case JSON_FLOAT: return json_number(value, 0) != 0;
    default: return value->count > 0;
    }
}

void field_unsupported(const Field *object, const char *key, const char *reason) {
    Field member = field_member(object, key);
    if (asks_for_something(member.value)) field_refuse(&member, "is not supported: %s", reason);
}
