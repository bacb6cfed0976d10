/* The normalizers and pre-tokenizers of tokenizer.json, as stages. */
#include "base/size.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/pipeline.h"

/* The position of `name`, or -1. */
static int index_of(Str name, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (str_is(name, names[i])) return (int)i;
    return -1;
}

static bool read_pattern(const Json *component, Stage *stage, Error *error) {
    const Json *pattern = json_get(component, "pattern");
    stage->literal = json_get(pattern, "String") != NULL;
    return field_string(pattern, stage->literal ? "String" : "Regex", &stage->pattern, error);
}

static bool read_behavior(const Json *component, Stage *stage, Error *error) {
    static const char *const names[] = {[SPLIT_ISOLATED] = "Isolated",
                                        [SPLIT_REMOVED] = "Removed",
                                        [SPLIT_WITH_PREVIOUS] = "MergedWithPrevious",
                                        [SPLIT_WITH_NEXT] = "MergedWithNext",
                                        [SPLIT_CONTIGUOUS] = "Contiguous"};
    Str name = STR("Isolated");
    if (json_get(component, "behavior") && !field_string(component, "behavior", &name, error)) return false;
    stage->rule = index_of(name, names, COUNT_OF(names));
    return stage->rule >= 0 || component_refuse("split behavior", name, error);
}

static bool read_normalizer(void *pipeline, Str type, const Json *component, Error *error) {
    static const char *const forms[] = {[FORM_NFC] = "NFC",
                                        [FORM_NFD] = "NFD",
                                        [FORM_NFKC] = "NFKC",
                                        [FORM_NFKD] = "NFKD",
                                        [FORM_LOWERCASE] = "Lowercase"};
    Stage stage = {STAGE_CONVERT, index_of(type, forms, COUNT_OF(forms))};
    bool ok = true;
    if (str_is(type, "Prepend")) {
        stage = (Stage){STAGE_PREPEND, PREPEND_ALWAYS};
        ok = field_string(component, "prepend", &stage.text, error);
    } else if (str_is(type, "Replace")) {
        stage = (Stage){STAGE_REPLACE};
        ok = read_pattern(component, &stage, error) && field_string(component, "content", &stage.text, error);
    } else if (str_is(type, "Strip")) {
        bool left = true, right = true;
        ok = field_bool(component, "strip_left", &left, error) &&
             field_bool(component, "strip_right", &right, error);
        stage = (Stage){STAGE_STRIP, (left ? STRIP_LEFT : 0) | (right ? STRIP_RIGHT : 0)};
    } else if (stage.rule < 0) {
        ok = component_refuse("normalizer", type, error);
    }
    return ok && pipeline_add(pipeline, stage, error);
}

static bool read_byte_level(Pipeline *pipeline, const Json *component, Error *error) {
    bool prefix = true, split = true;
    return field_bool(component, "add_prefix_space", &prefix, error) &&
           field_bool(component, "use_regex", &split, error) &&
           (!prefix ||
            pipeline_add(pipeline, (Stage){STAGE_PREPEND, PREPEND_IF_MISSING, .text = STR(" ")}, error)) &&
           (!split ||
            pipeline_add(pipeline, (Stage){STAGE_SPLIT, SPLIT_ISOLATED, STR(GPT2_PATTERN)}, error)) &&
           pipeline_add(pipeline, (Stage){STAGE_BYTES}, error);
}

static bool read_metaspace(Pipeline *pipeline, const Json *component, Error *error) {
    Str mark, scheme = STR("always");
    bool prefix = true, split = true;
    if (!field_string(component, "replacement", &mark, error) ||
        !field_bool(component, "add_prefix_space", &prefix, error) ||
        !field_bool(component, "split", &split, error))
        return false;
    if (json_get(component, "prepend_scheme") && !field_string(component, "prepend_scheme", &scheme, error))
        return false;
    PrependRule rule = PREPEND_IF_MISSING;
    if (str_is(scheme, "first"))
        rule = PREPEND_IF_MISSING_AT_START;
    else if (str_is(scheme, "never"))
        prefix = false;
    else if (!str_is(scheme, "always"))
        return component_refuse("prepend scheme", scheme, error);
    return pipeline_add(pipeline, (Stage){STAGE_REPLACE, 0, STR(" "), mark, .literal = true}, error) &&
           (!prefix || pipeline_add(pipeline, (Stage){STAGE_PREPEND, rule, .text = mark}, error)) &&
           (!split ||
            pipeline_add(pipeline, (Stage){STAGE_SPLIT, SPLIT_WITH_NEXT, mark, .literal = true}, error));
}

static bool read_pre_tokenizer(void *pipeline, Str type, const Json *component, Error *error) {
    if (str_is(type, "ByteLevel")) return read_byte_level(pipeline, component, error);
    if (str_is(type, "Metaspace")) return read_metaspace(pipeline, component, error);
    Stage stage = {STAGE_SPLIT, SPLIT_ISOLATED};
    bool ok = true;
    if (str_is(type, "Split")) {
        ok = read_pattern(component, &stage, error) && read_behavior(component, &stage, error) &&
             field_bool(component, "invert", &stage.invert, error);
    } else if (str_is(type, "Digits")) {
        bool individual = false;
        ok = field_bool(component, "individual_digits", &individual, error);
        stage.pattern = individual ? STR("\\p{N}") : STR("\\p{N}+");
    } else if (str_is(type, "Punctuation")) {
        stage.pattern = STR("[\\p{P}$+<=>^`|~]");
        ok = read_behavior(component, &stage, error);
    } else if (str_is(type, "WhitespaceSplit")) {
        stage = (Stage){STAGE_SPLIT, SPLIT_REMOVED, STR("\\s+")};
    } else if (str_is(type, "Whitespace")) {
        stage = (Stage){STAGE_SPLIT, SPLIT_REMOVED, STR("[\\w\\u200C\\u200D]+|[^\\w\\u200C\\u200D\\s]+"),
                        .invert = true};
    } else {
        ok = component_refuse("pre-tokenizer", type, error);
    }
    return ok && pipeline_add(pipeline, stage, error);
}

static bool keep_source(Pipeline *pipeline, const Json *normalizer, const Json *pre_tokenizer, Error *error) {
    static const Json null = {JSON_NULL};
    Buffer text = {0};
    buffer_add(&text, STR("\"normalizer\":"));
    json_write(&text, normalizer ? normalizer : &null);
    buffer_add(&text, STR(",\"pre_tokenizer\":"));
    json_write(&text, pre_tokenizer ? pre_tokenizer : &null);
    if (!text.failed) pipeline->source = (Str){arena_copy(&pipeline->arena, text.data, text.size), text.size};
    buffer_free(&text);
    return pipeline->source.data || fail_memory(error);
}

bool pipeline_read(Pipeline *pipeline, const Json *root, Error *error) {
    const Json *normalizer = json_get(root, "normalizer"), *pre_tokenizer = json_get(root, "pre_tokenizer");
    if (!components_read(normalizer, "normalizers", read_normalizer, pipeline, error)) return false;
    pipeline->normalizer_count = pipeline->count;
    return components_read(pre_tokenizer, "pretokenizers", read_pre_tokenizer, pipeline, error) &&
           keep_source(pipeline, normalizer, pre_tokenizer, error);
}
