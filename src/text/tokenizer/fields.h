/* Typed members of the objects in tokenizer files. A member of the wrong type is ERROR_BAD_MODEL. */
#pragma once

#include "base/json.h"

/* An absent member leaves `*value` as it is. */
bool field_bool(const Json *object, const char *key, bool *value, Error *error);
/* This one must be there. */
bool field_string(const Json *object, const char *key, Str *value, Error *error);
/* An array or an object; NULL if it is absent. */
bool field_container(const Json *object, const char *key, JsonType type, const Json **value, Error *error);

/* Visits a component of tokenizer.json: none if it is NULL, and each one under `list_key` if it is a
 * Sequence. */
typedef bool ComponentReader(void *context, Str type, const Json *component, Error *error);
bool components_read(const Json *component, const char *list_key, ComponentReader *reader, void *context,
                     Error *error);
/* Returns false, to say that Weir lacks this `sort` of component. */
bool component_refuse(const char *sort, Str type, Error *error);
