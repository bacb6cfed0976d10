/* Reading a family's settings. */
#include <stdio.h>

#include "models/loader.h"

static const Spelling *spelling_at(const Spelling *list, const char *at) {
    for (; list && list->usual; list++) {
        size_t length = strlen(list->usual);
        if (strncmp(at, list->usual, length) == 0 && strchr(".|", at[length])) return list;
    }
    return NULL;
}

Name spelled(const Loader *loader, const char *name) {
    Name out = {""};
    for (size_t used = 0; *name && used < sizeof out.text;) {
        const Spelling *spelling = spelling_at(loader->spellings, name);
        size_t length = spelling ? strlen(spelling->usual) : strcspn(name, ".|");
        Str part = spelling ? str_from(spelling->own) : (Str){name, length};
        name += length;
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%.*s%.1s", (int)part.size,
                                 part.data, name);
        name += *name != 0;
    }
    return out;
}

static Name gguf_key(const Loader *loader, const char *key) {
    Name full;
    snprintf(full.text, sizeof full.text, "%s.%s", loader->family->architecture, key);
    return full;
}

static const Json *find_path(const Json *root, const char *paths) {
    const Json *value = root;
    for (const char *at = paths;;) {
        Name name;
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
    return key.hf ? find_path(loader->config, spelled(loader, key.hf).text) : NULL;
}

/* The name to show a user: the alternative that the checkpoint has, or else the last, which is the plainest.
 */
static Name shown_key(const Loader *loader, Key key) {
    if (!key.hf || (key.gguf && loader->gguf)) return gguf_key(loader, key.gguf);
    Name all = spelled(loader, key.hf), one;
    for (const char *at = all.text;; at += strlen(one.text) + 1) {
        snprintf(one.text, sizeof one.text, "%.*s", (int)strcspn(at, "|"), at);
        if (!at[strlen(one.text)] || find_path(loader->config, one.text)) return one;
    }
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

/* GGUF may repeat a size for each layer, with 0 for those that have no use for it. */
static int64_t uniform_integer(const Json *value) {
    int64_t size = json_int(value, 0);
    for (size_t i = 0; i < json_length(value); i++) {
        int64_t own = json_int(json_at(value, i), -1);
        if (size && own && own != size) return 0;
        if (own) size = own;
    }
    return size;
}

uint32_t setting_size(Loader *loader, Key key, uint32_t fallback) {
    const Json *value = setting(loader, key);
    int64_t size = value ? uniform_integer(value) : fallback;
    if (size < 1 || size > MAX_SETTING) {
        reject(loader, ERROR_BAD_MODEL, key, value, "which is not a usable size");
        return 1;
    }
    export_size(loader, key.gguf, (uint32_t)size);
    return (uint32_t)size;
}

float setting_float(Loader *loader, Key key, float fallback) {
    const Json *value = setting(loader, key);
    double number = value ? json_number(value, 0) : fallback;
    if (!(number > 1e-30 && number < 1e30)) {
        reject(loader, ERROR_BAD_MODEL, key, value, "which is not a positive number");
        return 1;
    }
    export_float(loader, key.gguf, (float)number);
    return (float)number;
}

static bool is_none(const Json *value) {
    return !value || json_number(value, 1) == 0;
}

uint32_t setting_count(Loader *loader, Key key) {
    return is_none(setting(loader, key)) ? 0 : setting_size(loader, key, REQUIRED);
}

float setting_amount(Loader *loader, Key key) {
    return is_none(setting(loader, key)) ? 0 : setting_float(loader, key, REQUIRED);
}

bool setting_flag(Loader *loader, Key key, bool fallback) {
    const Json *value = setting(loader, key);
    if (value && !json_is(value, JSON_BOOL))
        reject(loader, ERROR_BAD_MODEL, key, value, "which is neither true nor false");
    export_flag(loader, key.gguf, json_bool(value, fallback));
    return json_bool(value, fallback);
}

uint32_t setting_of_layer(Loader *loader, Key key, uint32_t layer) {
    const Json *value = setting(loader, key);
    int64_t size = value ? json_int(json_is(value, JSON_ARRAY) ? json_at(value, layer) : value, -1) : 0;
    if (size >= 0 && size <= MAX_SETTING) return (uint32_t)size;
    builder_fail(&loader->builder, ERROR_BAD_MODEL, "%s gives no usable size for layer %u",
                 shown_key(loader, key).text, layer);
    return 1;
}

static bool is_among(Str word, const char *words) {
    for (size_t length; *words; words += length + (words[length] != 0)) {
        length = strcspn(words, "|");
        if (length == word.size && memcmp(words, word.data, length) == 0) return true;
    }
    return false;
}

/* A list's word or flag, or a string's letter. */
static Str entry_of(const Json *list, uint32_t layer) {
    Str letters = json_str(list);
    if (layer < letters.size) return str_slice(letters, layer, layer + 1);
    const Json *entry = json_at(list, layer);
    int64_t flag = json_is(entry, JSON_BOOL) ? json_bool(entry, false) : json_int(entry, -1);
    return flag == 0 ? STR("0") : flag == 1 ? STR("1") : json_str(entry);
}

int32_t *setting_kinds(Loader *loader, Key key, uint32_t layers, const char *const *kinds) {
    const Json *list = setting(loader, key);
    if (!list) reject(loader, ERROR_BAD_MODEL, key, NULL, "");
    int32_t *found = builder_alloc(&loader->builder, layers, sizeof *found);
    for (uint32_t i = 0; found && i < layers; i++) {
        while (kinds[found[i]] && !is_among(entry_of(list, i), kinds[found[i]])) found[i]++;
        if (kinds[found[i]]) continue;
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "%s gives no known kind for layer %u",
                     shown_key(loader, key).text, i);
        return NULL;
    }
    return found;
}

void setting_refuse(Loader *loader, Key key) {
    const Json *value = setting(loader, key);
    reject(loader, value ? ERROR_UNSUPPORTED : ERROR_BAD_MODEL, key, value,
           "which Weir does not support in this family");
}

void setting_must_be(Loader *loader, Key key, const char *supported) {
    const Json *value = setting(loader, key);
    if (value && !is_among(json_str(value), supported)) setting_refuse(loader, key);
}

void setting_must_be_off(Loader *loader, Key key) {
    const Json *value = setting(loader, key);
    if (json_bool(value, false) || json_number(value, 0) > 0 || json_is(value, JSON_OBJECT))
        setting_refuse(loader, key);
}

uint32_t size_product(Loader *loader, uint64_t a, uint64_t b) {
    unsigned long long product = a * b;
    if (product >= 1 && product <= MAX_SETTING) return (uint32_t)product;
    builder_fail(&loader->builder, ERROR_BAD_MODEL, "its settings imply a width of %llu", product);
    return 1;
}

static GgufHeader *header_lacking(const Loader *loader, const char *key) {
    GgufHeader *header = key && loader->export ? &loader->export->header : NULL;
    return header && !gguf_has_setting(header, gguf_key(loader, key).text) ? header : NULL;
}

void export_flag(Loader *loader, const char *key, bool value) {
    GgufHeader *header = header_lacking(loader, key);
    if (header) gguf_put_bool(header, gguf_key(loader, key).text, value);
}

void export_float(Loader *loader, const char *key, float value) {
    GgufHeader *header = header_lacking(loader, key);
    if (header) gguf_put_f32(header, gguf_key(loader, key).text, value);
}

void export_size(Loader *loader, const char *key, uint32_t value) {
    GgufHeader *header = header_lacking(loader, key);
    if (header) gguf_put_u32(header, gguf_key(loader, key).text, value);
}

void export_string(Loader *loader, const char *key, const char *value) {
    GgufHeader *header = header_lacking(loader, key);
    if (header) gguf_put_string(header, gguf_key(loader, key).text, str_from(value));
}

void export_list(Loader *loader, const char *key, const int32_t *values, size_t count) {
    GgufHeader *header = values ? header_lacking(loader, key) : NULL;
    if (header) gguf_put_i32s(header, gguf_key(loader, key).text, values, count);
}

void export_integers(Loader *loader, const char *key, const int64_t *values, size_t count) {
    GgufHeader *header = values ? header_lacking(loader, key) : NULL;
    if (header) gguf_put_u64s(header, gguf_key(loader, key).text, (const uint64_t *)values, count);
}

void export_refuse(Loader *loader, const char *what) {
    if (!loader->export || loader->gguf || loader->builder.failed) return;
    builder_fail(&loader->builder, ERROR_UNSUPPORTED, "Weir cannot write %s as GGUF", what);
    error_set_remedy(loader->builder.error, "Run the folder as it is, or use a published GGUF file.");
}
