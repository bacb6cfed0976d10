/* Reading a family's settings. */
#include <stdio.h>

#include "models/loader.h"

typedef struct KeyText {
    char text[128];
} KeyText;

static KeyText gguf_key(const Loader *loader, const char *key) {
    KeyText full;
    snprintf(full.text, sizeof full.text, "%s.%s", loader->family->architecture, key);
    return full;
}

/* The name to show a user: the last alternative is the plainest. */
static KeyText shown_key(const Loader *loader, Key key) {
    if (loader->gguf || !key.hf) return gguf_key(loader, key.gguf);
    const char *bar = strrchr(key.hf, '|');
    KeyText shown;
    snprintf(shown.text, sizeof shown.text, "%s", bar ? bar + 1 : key.hf);
    return shown;
}

static const Json *find_path(const Json *root, const char *paths) {
    const Json *value = root;
    for (const char *at = paths;;) {
        KeyText name;
        int length = (int)strcspn(at, ".|");
        snprintf(name.text, sizeof name.text, "%.*s", length, at);
        value = json_get(value, name.text);
        char next = at[length];
        if (next == 0 || (next == '|' && value)) return value;
        if (next == '|') value = root;
        at += length + 1;
    }
}

const Json *setting(const Loader *loader, Key key) {
    if (loader->gguf) return key.gguf ? json_get(loader->config, gguf_key(loader, key.gguf).text) : NULL;
    return key.hf ? find_path(loader->config, key.hf) : NULL;
}

static void reject(Loader *loader, ErrorCode code, Key key, const Json *value, const char *problem) {
    Buffer text = {0};
    json_write(&text, value);
    if (value)
        builder_fail(&loader->builder, code, "%s is %.*s, %s", shown_key(loader, key).text,
                     STR_ARG(buffer_str(&text)), problem);
    else
        builder_fail(&loader->builder, code, "the setting %s is missing", shown_key(loader, key).text);
    buffer_free(&text);
}

/* GGUF may repeat a size for each layer. */
static int64_t uniform_integer(const Json *value) {
    int64_t first = json_int(json_is(value, JSON_ARRAY) ? json_at(value, 0) : value, 0);
    for (size_t i = 1; i < json_length(value); i++)
        if (json_int(json_at(value, i), 0) != first) return 0;
    return first;
}

uint32_t setting_size(Loader *loader, Key key, uint32_t fallback) {
    const Json *value = setting(loader, key);
    int64_t size = value ? uniform_integer(value) : fallback;
    if (size < 1 || size > MAX_SETTING) {
        reject(loader, ERROR_BAD_MODEL, key, value, "which is not a usable size");
        return 1;
    }
    if (key.gguf) export_size(loader, key.gguf, (uint32_t)size);
    return (uint32_t)size;
}

float setting_float(Loader *loader, Key key, float fallback) {
    const Json *value = setting(loader, key);
    double number = value ? json_number(value, 0) : fallback;
    if (!(number > 1e-30 && number < 1e30)) {
        reject(loader, ERROR_BAD_MODEL, key, value, "which is not a positive number");
        return 1;
    }
    if (key.gguf && loader->export)
        gguf_put_f32(&loader->export->header, gguf_key(loader, key.gguf).text, (float)number);
    return (float)number;
}

void setting_must_be(Loader *loader, Key key, const char *supported) {
    const Json *value = setting(loader, key);
    if (value && !str_is(json_str(value), supported))
        reject(loader, ERROR_UNSUPPORTED, key, value, "which Weir does not support in this family");
}

void setting_must_be_off(Loader *loader, Key key) {
    const Json *value = setting(loader, key);
    if (json_bool(value, false) || json_number(value, 0) > 0 || json_is(value, JSON_OBJECT))
        reject(loader, ERROR_UNSUPPORTED, key, value, "which Weir does not support in this family");
}

uint32_t size_product(Loader *loader, uint64_t a, uint64_t b) {
    unsigned long long product = a * b;
    if (product >= 1 && product <= MAX_SETTING) return (uint32_t)product;
    builder_fail(&loader->builder, ERROR_BAD_MODEL, "its settings imply a width of %llu", product);
    return 1;
}

void export_size(Loader *loader, const char *key, uint32_t value) {
    if (loader->export) gguf_put_u32(&loader->export->header, gguf_key(loader, key).text, value);
}

void export_string(Loader *loader, const char *key, const char *value) {
    if (loader->export) gguf_put_string(&loader->export->header, gguf_key(loader, key).text, str_from(value));
}

void export_list(Loader *loader, const char *key, const int32_t *values, size_t count) {
    if (loader->export) gguf_put_i32s(&loader->export->header, gguf_key(loader, key).text, values, count);
}
