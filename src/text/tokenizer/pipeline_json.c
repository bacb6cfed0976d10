/* The normalizers and pre-tokenizers of tokenizer.json, as stages. */
#include "base/base64.h"
#include "base/size.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/pipeline.h"

#define PUNCTUATION_PATTERN "[\\p{P}$+<=>^`|~]"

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

bool pipeline_add_bert_normalizer(Pipeline *pipeline, BertRules rules, Error *error) {
    const struct {
        bool wanted;
        Stage stage;
    } steps[] = {
        {rules.clean, {STAGE_REPLACE, 0, STR("(?![\\t\\n\\r])[\\p{Cc}\\p{Cf}\\p{Co}\\uFFFD]")}},
        {rules.clean, {STAGE_REPLACE, 0, STR("[^\\S ]"), STR(" ")}},
        {rules.space_ideographs,
         {STAGE_FRAME, 0,
          STR("[\\u3400-\\u4DBF\\u4E00-\\u9FFF\\uF900-\\uFAFF\\x{20000}-\\x{2A6DF}\\x{2A700}-\\x{2B81F}"
              "\\x{2B920}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]"),
          STR(" ")}},
        {rules.strip_accents, {STAGE_CONVERT, FORM_NFD}},
        {rules.strip_accents, {STAGE_REPLACE, 0, STR("\\p{Mn}")}},
        {rules.lowercase, {STAGE_CONVERT, FORM_LOWERCASE}},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i].wanted && !pipeline_add(pipeline, steps[i].stage, error)) return false;
    return true;
}

static bool read_bert_normalizer(Pipeline *pipeline, const Json *component, Error *error) {
    BertRules rules = {true, true, .lowercase = true};
    if (!field_bool(component, "clean_text", &rules.clean, error) ||
        !field_bool(component, "handle_chinese_chars", &rules.space_ideographs, error) ||
        !field_bool(component, "lowercase", &rules.lowercase, error))
        return false;
    rules.strip_accents = rules.lowercase;
    return field_bool(component, "strip_accents", &rules.strip_accents, error) &&
           pipeline_add_bert_normalizer(pipeline, rules, error);
}

static bool read_precompiled(Pipeline *pipeline, const Json *component, Error *error) {
    Str text;
    Buffer map = {0};
    bool ok =
        field_string(component, "precompiled_charsmap", &text, error) &&
        (base64_decode(text, &map) || fail(error, ERROR_BAD_MODEL, "the character map is not base64")) &&
        (!map.failed || fail_memory(error)) &&
        pipeline_add(pipeline, (Stage){STAGE_MAP, .text = buffer_str(&map)}, error);
    buffer_free(&map);
    return ok;
}

static bool read_normalizer(void *pipeline, Str type, const Json *component, Error *error) {
    if (str_is(type, "BertNormalizer")) return read_bert_normalizer(pipeline, component, error);
    if (str_is(type, "Precompiled")) return read_precompiled(pipeline, component, error);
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
    } else if (str_is(type, "StripAccents")) {
        stage = (Stage){STAGE_REPLACE, 0, STR("\\p{M}")};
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

bool pipeline_add_metaspace(Pipeline *pipeline, Str mark, int prepend, bool split, Error *error) {
    return pipeline_add(pipeline, (Stage){STAGE_REPLACE, 0, STR(" "), mark, .literal = true}, error) &&
           (prepend < 0 || pipeline_add(pipeline, (Stage){STAGE_PREPEND, prepend, .text = mark}, error)) &&
           (!split ||
            pipeline_add(pipeline, (Stage){STAGE_SPLIT, SPLIT_WITH_NEXT, mark, .literal = true}, error));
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
    return pipeline_add_metaspace(pipeline, mark, prefix ? (int)rule : -1, split, error);
}

bool pipeline_add_bert_splitter(Pipeline *pipeline, Error *error) {
    return pipeline_add(pipeline, (Stage){STAGE_SPLIT, SPLIT_REMOVED, STR(SPACES_PATTERN)}, error) &&
           pipeline_add(pipeline, (Stage){STAGE_SPLIT, SPLIT_ISOLATED, STR(PUNCTUATION_PATTERN)}, error);
}

static bool read_pre_tokenizer(void *pipeline, Str type, const Json *component, Error *error) {
    if (str_is(type, "ByteLevel")) return read_byte_level(pipeline, component, error);
    if (str_is(type, "Metaspace")) return read_metaspace(pipeline, component, error);
    if (str_is(type, "BertPreTokenizer")) return pipeline_add_bert_splitter(pipeline, error);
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
        stage.pattern = STR(PUNCTUATION_PATTERN);
        ok = read_behavior(component, &stage, error);
    } else if (str_is(type, "WhitespaceSplit")) {
        stage = (Stage){STAGE_SPLIT, SPLIT_REMOVED, STR(SPACES_PATTERN)};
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
