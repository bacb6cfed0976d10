#include "text/tokenizer/presets.h"

#include "base/size.h"

/* Patterns are spelled exactly as in the models' tokenizer.json, since an export recognises them by their
 * text. */
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define DIGIT "\\p{N}"
#define DIGITS "\\p{N}+"
#define THREE_DIGITS "\\p{N}{1,3}"

#define GPT4_PATTERN(number) CONTRACTION "|" LEAD "\\p{L}+|" number "|" SYMBOLS "[\\r\\n]*|" SPACES
#define CASED_PATTERN(suffix, number)                                                                        \
    LEAD UPPER "*" LOWER "+" suffix "|" LEAD UPPER "+" LOWER "*" suffix "|" number "|" SYMBOLS               \
               "[\\r\\n/]*|" SPACES
#define QWEN35_PATTERN                                                                                       \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|" DIGIT "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define SEED_PATTERN CONTRACTION "|" LEAD "\\p{L}+|" DIGIT "| ?[^\\s\\p{L}\\p{N}\\r\\n]+|" SPACES
#define LING_PATTERN                                                                                         \
    "'(?i:[sdmt]|ll|ve|re)|" LEAD "+\\p{L}+|" DIGIT "|" SYMBOLS "+[\\r\\n]*|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+"
#define BLOOM_PATTERN " ?[^(\\s|[.,!?…。，、।۔،])]+"

#define FLINT_PATTERN                                                                                        \
    LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER "*" CONTRACTION                           \
               "?| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES
#define HAN_AND_KANA "[一-龥\u3040-ゟ゠-ヿ]+"

#define DEEPSEEK_CJK "[一-龥ࠀ-一가-\uD7FF]+"
#define DEEPSEEK_LETTERS                                                                                     \
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF"        \
    "\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5"        \
    "\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA"            \
    "\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45"            \
    "\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE"              \
    "\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102"      \
    "\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139"               \
    "\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3"        \
    "\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06"            \
    "\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3"                      \
    "\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2\U000118A0-\U000118DF"                   \
    "\U0001E900-\U0001E943]+"
#define DEEPSEEK_V3_PATTERN                                                                                  \
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"       \
    " ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"

/* Literal line ends, as DeepSeek writes them. */
#define LINE_END "[\r\n]"

static const Preset presets[] = {
    {"qwen2 deepseek-r1-qwen f2llmv2 ", {GPT4_PATTERN(DIGIT)}, .nfc = true},
    {"qwen35 ", {QWEN35_PATTERN}, .nfc = true},
    {"stablelm2 megrez kormo hunyuan solar-open grok-2 ", {GPT4_PATTERN(DIGIT)}},
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 ",
     {GPT4_PATTERN(THREE_DIGITS)},
     .ignore_merges = true,
     .add_bos = true},
    {"smaug-bpe dbrx glm4 chatglm-bpe ", {GPT4_PATTERN(THREE_DIGITS)}},
    {"minicpm5 ", {THREE_DIGITS, GPT4_PATTERN(DIGITS)}, .ignore_merges = true},
    {"seed-coder ", {SEED_PATTERN}, .nfc = true},
    {"tekken pixtral ", {CASED_PATTERN("", DIGIT)}, .ignore_merges = true, .add_bos = true},
    {"gpt-4o llama4 kanana2 talkie minimax-m2 ", {CASED_PATTERN(CONTRACTION "?", THREE_DIGITS)}},
    {"tiny_aya cohere2moe ", {THOUSANDS_PATTERN, CASED_PATTERN(CONTRACTION "?", THREE_DIGITS)}},
    {"bailingmoe2 bailingmoe llada-moe ", {LING_PATTERN}},
    {"laguna ", {"[^\\n]+|[\\n]+", GPT4_PATTERN(DIGIT)}},
    {"gpt-2 phi-2 gigachat a.x-4.0 mellum jais trillion granite-docling exaone4 ", {GPT2_PATTERN}},
    {"olmo mpt ", {GPT2_PATTERN}, .nfc = true},
    {"smollm starcoder refact codeshell exaone minerva-7b mellum2 ", {DIGIT, GPT2_PATTERN}},
    {"command-r ", {DIGIT, GPT2_PATTERN}, .nfc = true},
    {"deepseek-llm ",
     {LINE_END, DEEPSEEK_LETTERS, "\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+", "\\s+$", DEEPSEEK_CJK, DIGIT}},
    {"deepseek-coder ", {LINE_END, "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CJK, DIGIT}},
    {"deepseek-v3 hunyuan-dense joyai-llm ", {THREE_DIGITS, HAN_AND_KANA, DEEPSEEK_V3_PATTERN}},
    {"flint ", {THREE_DIGITS, HAN_AND_KANA, FLINT_PATTERN}},
    {"bloom poro-chat gpt3-finnish ", {BLOOM_PATTERN}},
    {"viking ", {BLOOM_PATTERN, DIGIT}},
    {"falcon ", {"[\\p{P}$+<=>^~|`]+", GPT2_PATTERN, "[0-9][0-9][0-9]"}},
    {"default ", {"[\\p{P}$+<=>^~|]+", GPT2_PATTERN, DIGITS, "[0-9][0-9][0-9]"}},
};

static Str first_name(const char *names) {
    return (Str){names, strcspn(names, " ")};
}

Str preset_name(const Preset *preset) {
    return first_name(preset->names);
}

const Preset *preset_find(Str name) {
    for (size_t i = 0; i < COUNT_OF(presets); i++)
        for (const char *names = presets[i].names; *names; names += first_name(names).size + 1)
            if (str_equal(first_name(names), name)) return &presets[i];
    return NULL;
}

static size_t pattern_count(const Preset *preset) {
    size_t count = 0;
    while (count < PRESET_MAX_PATTERNS && preset->patterns[count]) count++;
    return count;
}

static bool splits_like(const Preset *preset, const Pipeline *pipeline) {
    const Stage *stages = pipeline->stages + pipeline->normalizer_count;
    size_t count = pattern_count(preset);
    if (pipeline->count - pipeline->normalizer_count != count + 1) return false;
    for (size_t i = 0; i < count; i++)
        if (stages[i].kind != STAGE_SPLIT || stages[i].rule != SPLIT_ISOLATED || stages[i].literal ||
            !str_is(stages[i].pattern, preset->patterns[i]))
            return false;
    return stages[count].kind == STAGE_BYTES;
}

const Preset *preset_closest(const Pipeline *pipeline, bool ignore_merges) {
    const Preset *best = NULL;
    int best_score = -1;
    for (size_t i = 0; i < COUNT_OF(presets); i++) {
        const Preset *preset = &presets[i];
        int score =
            2 * (preset->ignore_merges == ignore_merges) + (preset->nfc == (pipeline->normalizer_count > 0));
        if (score <= best_score || !splits_like(preset, pipeline)) continue;
        best = preset;
        best_score = score;
    }
    return best;
}

bool preset_build(const Preset *preset, Pipeline *pipeline, Error *error) {
    bool ok = !preset->nfc || pipeline_add(pipeline, (Stage){STAGE_CONVERT, FORM_NFC}, error);
    pipeline->normalizer_count = pipeline->count;
    for (size_t i = 0; ok && i < pattern_count(preset); i++)
        ok = pipeline_add(pipeline, (Stage){STAGE_SPLIT, SPLIT_ISOLATED, str_from(preset->patterns[i])},
                          error);
    return ok && pipeline_add(pipeline, (Stage){STAGE_BYTES}, error);
}

bool preset_build_sentencepiece(bool add_space_prefix, Pipeline *pipeline, Error *error) {
    Stage prepend = {STAGE_PREPEND, PREPEND_ALWAYS, .text = STR(SPACE_MARK)};
    Stage replace = {STAGE_REPLACE, 0, STR(" "), STR(SPACE_MARK), .literal = true};
    bool ok = (!add_space_prefix || pipeline_add(pipeline, prepend, error)) &&
              pipeline_add(pipeline, replace, error);
    pipeline->normalizer_count = pipeline->count;
    return ok;
}
