#include "hub/label.h"

#include "base/size.h"
#include "hub/name.h"

/* Four bits first, then upwards in size. */
static const char *const preferred[] = {
    "Q4_K_M",  "Q4_K",   "Q4_K_S",  "Q4_K_L", "Q4_K_XL", "Q4_0",    "IQ4_XS", "IQ4_NL", "MXFP4", "MXFP4_MOE",
    "Q4_1",    "Q5_K_M", "Q5_K",    "Q5_K_S", "Q5_K_L",  "Q5_K_XL", "Q5_0",   "Q5_1",   "Q6_K",  "Q6_K_L",
    "Q6_K_XL", "Q8_0",   "Q8_K_XL", "BF16",   "F16",     "FP16",    "F32",    "FP32",
};

/* These cost quality, so they come after everything else, and downwards in size. */
static const char *const last_resorts[] = {
    "Q3_K_XL", "Q3_K_L",  "Q3_K_M", "Q3_K", "IQ3_M", "IQ3_S", "Q3_K_S", "IQ3_XS",
    "IQ3_XXS", "Q2_K_XL", "Q2_K_L", "Q2_K", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS",
};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_separator(char c) {
    return c == '-' || c == '.' || c == '/' || c == ' ';
}

static bool has_at(Str text, size_t at, Str word) {
    return word.size <= text.size - at && name_equal(str_slice(text, at, at + word.size), word);
}

/* Whether `text` has `words` between separators. An underscore is one if `loose`; it is not in Q4_K_M. */
static bool has_words(Str text, Str words, bool loose) {
    for (size_t at = 0; at < text.size; at++) {
        if (!has_at(text, at, words)) continue;
        size_t end = at + words.size;
        char before = at ? text.data[at - 1] : '/', after = end < text.size ? text.data[end] : '/';
        if ((is_separator(before) || (loose && before == '_')) &&
            (is_separator(after) || (loose && after == '_')))
            return true;
    }
    return false;
}

/* The length of the word like Q4_K_M, IQ2_XS or BF16 that starts at `at`, or 0. */
static size_t quant_size_at(Str text, size_t at) {
    static const char *const starts[] = {"Q", "IQ", "TQ", "F", "FP", "BF", "MXFP", "NVFP"};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        Str start = str_from(starts[i]);
        size_t end = at + start.size;
        if (!has_at(text, at, start) || end == text.size || !is_digit(text.data[end])) continue;
        while (end < text.size && !is_separator(text.data[end])) end++;
        return end - at;
    }
    return 0;
}

/* The last such word counts: in "a-BF16-Q4_0" the first is only where the file came from. */
static void find_label(GgufName *name) {
    Str stem = name->stem;
    for (size_t at = 0; at < stem.size; at++) {
        if (at > 0 && !is_separator(stem.data[at - 1]) && stem.data[at - 1] != '_') continue;
        size_t size = quant_size_at(stem, at);
        if (size == 0) continue;
        bool dynamic =
            at >= 3 && has_at(stem, at - 3, STR("UD-")) && (at == 3 || is_separator(stem.data[at - 4]));
        name->quant = str_slice(stem, at, at + size);
        name->label = str_slice(stem, dynamic ? at - 3 : at, at + size);
        at += size;
    }
}

static uint32_t five_digits(const char *text) {
    uint32_t value = 0;
    for (size_t i = 0; i < 5; i++) {
        if (!is_digit(text[i])) return 0;
        value = 10 * value + (uint32_t)(text[i] - '0');
    }
    return value;
}

bool gguf_name_parse(const char *path, GgufName *name) {
    Str text = str_from(path), extension = STR(".gguf"), numbers = STR("-00001-of-00002");
    if (text.size <= extension.size || !has_at(text, text.size - extension.size, extension)) return false;
    *name = (GgufName){str_slice(text, 0, text.size - extension.size)};
    if (name->stem.size > numbers.size) {
        const char *tail = path + name->stem.size - numbers.size;
        uint32_t part = five_digits(tail + 1), parts = five_digits(tail + 10);
        if (tail[0] == '-' && memcmp(tail + 6, "-of-", 4) == 0 && part >= 1 && part <= parts) {
            name->stem.size -= numbers.size;
            name->part = part;
            name->parts = parts;
        }
    }
    find_label(name);
    return true;
}

/* A repository called "a-MTP-GGUF" holds whole models with that word inside their names. */
static bool is_marked(const GgufName *name, Str repo, Str word) {
    if (!has_words(name->stem, word, true)) return false;
    if (!has_words(repo, word, true) || name->label.size == 0) return true;
    for (size_t at = 0; at < name->stem.size; at++)
        if ((at == 0 || name->stem.data[at - 1] == '/') && has_at(name->stem, at, word)) return true;
    return false;
}

bool gguf_name_is_companion(const GgufName *name, Str repo) {
    return has_words(name->stem, STR("mmproj"), true) || is_marked(name, repo, STR("mtp")) ||
           is_marked(name, repo, STR("imatrix"));
}

unsigned gguf_name_match(const GgufName *name, Str quant) {
    if (name_equal(name->label, quant)) return 0;
    if (quant_size_at(quant, 0) == quant.size) return name_equal(name->quant, quant) ? 1 : RANK_NONE;
    return has_words(name->stem, quant, false) ? 2 : RANK_NONE;
}

unsigned safetensors_preference(void) {
    return 2 * COUNT_OF(preferred);
}

/* A plain label comes just before its "UD-" form, and one that is not listed comes last. */
static unsigned place_among(const char *const *labels, unsigned count, const GgufName *name) {
    unsigned i = 0;
    while (i < count && !name_equal(name->quant, str_from(labels[i]))) i++;
    return 2 * i + (name->label.size > name->quant.size);
}

unsigned gguf_name_preference(const GgufName *name) {
    if (name->label.size == 0) return safetensors_preference() + 1;
    unsigned place = place_among(preferred, COUNT_OF(preferred), name);
    if (place < safetensors_preference()) return place;
    return safetensors_preference() + 2 + place_among(last_resorts, COUNT_OF(last_resorts), name);
}
