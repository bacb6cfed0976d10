#include "text/tokenizer/fields.h"

bool field_bool(const Json *object, const char *key, bool *value, Error *error) {
    const Json *member = json_get(object, key);
    if (member && member->type != JSON_BOOL)
        return fail(error, ERROR_BAD_MODEL, "\"%s\" is not a boolean", key);
    *value = json_bool(member, *value);
    return true;
}

bool field_string(const Json *object, const char *key, Str *value, Error *error) {
    *value = json_str(json_get(object, key));
    return value->data || fail(error, ERROR_BAD_MODEL, "\"%s\" is missing or not a string", key);
}

bool field_container(const Json *object, const char *key, JsonType type, const Json **value, Error *error) {
    *value = json_get(object, key);
    if (!*value || json_is(*value, type)) return true;
    return fail(error, ERROR_BAD_MODEL, "\"%s\" is not an %s", key, type == JSON_ARRAY ? "array" : "object");
}

bool components_read(const Json *component, const char *list_key, ComponentReader *reader, void *context,
                     Error *error) {
    if (!component) return true;
    Str type;
    if (!field_string(component, "type", &type, error)) return false;
    if (!str_is(type, "Sequence")) return reader(context, type, component, error);
    const Json *list = json_get(component, list_key);
    if (!json_is(list, JSON_ARRAY)) return fail(error, ERROR_BAD_MODEL, "a Sequence has no \"%s\"", list_key);
    for (size_t i = 0; i < list->count; i++)
        if (!components_read(&list->items[i], list_key, reader, context, error)) return false;
    return true;
}

bool component_refuse(const char *sort, Str type, Error *error) {
    return fail(error, ERROR_UNSUPPORTED, "the %s \"%.*s\" is not supported", sort, STR_ARG(type));
}
