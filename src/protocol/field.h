/* Reads a request's JSON, checking each type and range.
 *
 * A wrong value records a failure that names its path, and reads as absent. The first failure stands, so a
 * reader goes straight on and its caller checks once. Null is absent everywhere. */
#pragma once

#include "base/json.h"
#include "protocol/failure.h"

typedef struct Field {
    const Json *value; /* NULL if absent */
    Failure *failure;
    const struct Field *parent; /* NULL for the body */
    const char *key;            /* NULL for an item of a list */
    size_t index;
} Field;

/* These point to their parent, which must outlive them. */
Field field_member(const Field *object, const char *key);
Field field_object(const Field *object, const char *key); /* a member that must be an object itself */
Field field_item(const Field *list, size_t index);
/* Zero once anything has failed, which ends the reader's loops. */
size_t field_count(const Field *list);

Str field_text(const Field *object, const char *key);
Str field_required_text(const Field *object, const char *key);
bool field_flag(const Field *object, const char *key, bool fallback);
int64_t field_integer(const Field *object, const char *key, int64_t low, int64_t high, int64_t fallback);
double field_number(const Field *object, const char *key, double low, double high, double fallback);

/* The message is the field's path, a space, and `format`. */
void field_refuse(const Field *field, const char *format, ...) PRINTF_LIKE(2, 3);
/* Refuses a member that asks for something: any value but false, zero or an empty one. */
void field_unsupported(const Field *object, const char *key, const char *reason);
void field_path(const Field *field, char *path, size_t size);
