/* Rotary positions: each scaling scheme ends as a table of frequencies and a magnitude. */
#include <math.h>

#include "base/size.h"
#include "models/blocks/blocks.h"

/* Folders keep these under either name, and transformers lets the older one win. */
#define HF_ROPE(name) "rope_scaling." name "|rope_parameters." name

static const Key type_key = {"rope.scaling.type", HF_ROPE("rope_type") "|" HF_ROPE("type")};
static const Key factor_key = {"rope.scaling.factor", HF_ROPE("factor")};
static const Key original_context_key = {
    "rope.scaling.original_context_length",
    HF_ROPE("original_max_position_embeddings") "|max_position_embeddings"};

typedef struct Table {
    Loader *loader;
    float *frequency;
    uint32_t pairs;
    double base;
    RopeStyle style;
} Table;

static void scale_linearly(Table t, float factor) {
    for (uint32_t i = 0; i < t.pairs; i++) t.frequency[i] /= factor;
}

/* Llama 3 slows the long waves and keeps the short ones. GGUF stores the outcome, a divisor for each pair. */
static void scale_as_llama3(Table t) {
    double factor = setting_float(t.loader, (Key){NULL, factor_key.hf}, REQUIRED);
    double low = setting_float(t.loader, (Key){NULL, HF_ROPE("low_freq_factor")}, REQUIRED);
    double high = setting_float(t.loader, (Key){NULL, HF_ROPE("high_freq_factor")}, REQUIRED);
    double context = setting_size(t.loader, (Key){NULL, original_context_key.hf}, REQUIRED);
    float *divisors = builder_alloc(&t.loader->builder, t.pairs, sizeof *divisors);
    for (uint32_t i = 0; divisors && i < t.pairs; i++) {
        double turns = context * t.frequency[i] / (2 * M_PI);
        double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        divisors[i] = (float)(1 / (kept + (1 - kept) / factor));
        t.frequency[i] /= divisors[i];
    }
    export_vector(t.loader, "rope_freqs.weight", divisors, t.pairs);
}

/* The pair that makes `turns` turns over the original context. */
static double pair_with_turns(Table t, double context, double turns) {
    return t.pairs * log(context / (turns * 2 * M_PI)) / log(t.base);
}

static double yarn_growth(double factor) {
    return factor > 1 ? 0.1 * log(factor) : 0;
}

static const Key all_dimensions_key = {"rope.scaling.yarn_log_multiplier", HF_ROPE("mscale_all_dim")};

/* The files that leave it to this function store a tenth of the value. */
float rope_score_factor(Loader *loader) {
    if (!str_is(json_str(setting(loader, type_key)), "yarn")) return 1;
    double all = json_number(setting(loader, all_dimensions_key), 0) * (loader->gguf ? 10 : 1);
    double root = 1 + all * yarn_growth(setting_float(loader, factor_key, REQUIRED));
    if (all != 0) export_refuse(loader, "its mscale_all_dim");
    return (float)(root * root);
}

static float yarn_magnitude(Table t, double factor) {
    Loader *loader = t.loader;
    double growth = yarn_growth(factor), all = json_number(setting(loader, all_dimensions_key), 0);
    double own = json_number(setting(loader, (Key){NULL, HF_ROPE("mscale")}), 0);
    if (loader->gguf) own = t.style.yarn_in_scores ? all : 1;
    double magnitude = own != 0 && all != 0 ? (1 + own * growth) / (1 + all * growth) : 1 + growth;
    magnitude = json_number(setting(loader, (Key){NULL, HF_ROPE("attention_factor")}), magnitude);
    /* GGUF states it relative to the usual one. */
    return (float)(1 + growth) *
           setting_float(loader, (Key){"rope.scaling.attn_factor"}, (float)(magnitude / (1 + growth)));
}

/* YaRN blends from the fast pairs, which it keeps, to the slow ones, which it slows. */
static void blend_as_yarn(Table t, double factor, double context) {
    double fast = setting_float(t.loader, (Key){"rope.scaling.yarn_beta_fast", HF_ROPE("beta_fast")}, 32);
    double slow = setting_float(t.loader, (Key){"rope.scaling.yarn_beta_slow", HF_ROPE("beta_slow")}, 1);
    double first = pair_with_turns(t, context, fast), last = pair_with_turns(t, context, slow);
    if (json_bool(setting(t.loader, (Key){NULL, HF_ROPE("truncate")}),
                  !(t.loader->gguf && t.style.exact_yarn))) {
        first = floor(first);
        last = ceil(last);
    } else {
        export_refuse(t.loader, "YaRN with \"truncate\" off");
    }
    first = fmax(first, 0);
    last = fmin(last, 2 * t.pairs - 1);
    for (uint32_t i = 0; i < t.pairs; i++) {
        double slowed = fmin(fmax((i - first) / (last == first ? 1e-3 : last - first), 0), 1);
        t.frequency[i] = (float)(t.frequency[i] * (1 - slowed + slowed / factor));
    }
}

/* Only the fastest pairs turn. GGUF stores divisors, with a huge one for each of the others. */
static void scale_proportionally(Table t) {
    double share = json_number(setting(t.loader, (Key){NULL, HF_ROPE("partial_rotary_factor")}), 1);
    float factor = setting_float(t.loader, (Key){NULL, factor_key.hf}, 1);
    float *divisors = constant_vector(t.loader, 1e30f, t.pairs);
    for (uint32_t i = 0; divisors && i < t.pairs; i++) {
        if (i + 1 <= share * t.pairs) divisors[i] = factor;
        t.frequency[i] /= divisors[i];
    }
    export_vector(t.loader, "rope_freqs.weight", divisors, t.pairs);
}

static float apply_scaling(Table t) {
    Loader *loader = t.loader;
    Str type = json_str(setting(loader, type_key));
    bool plain = !type.data || str_is(type, "default");
    if (t.style.scope == ROPE_SLIDING_LAYERS && (loader->gguf || plain)) return 1;
    if (t.style.scope == ROPE_SLIDING_LAYERS) export_refuse(loader, "RoPE scaling in its sliding layers");
    Weight stored_divisors = {"rope_freqs.weight"};
    if (loader->gguf && has_vector(loader, stored_divisors)) {
        const float *divisors = load_vector(loader, stored_divisors, t.pairs, 1);
        for (uint32_t i = 0; divisors && i < t.pairs; i++) t.frequency[i] /= divisors[i];
    }
    if (str_is(type, "yarn")) {
        export_string(loader, "rope.scaling.type", "yarn");
        double factor = setting_float(loader, factor_key, REQUIRED);
        blend_as_yarn(t, factor, setting_size(loader, original_context_key, REQUIRED));
        return yarn_magnitude(t, factor);
    }
    if (str_is(type, "linear") || (loader->gguf && !type.data)) {
        export_string(loader, "rope.scaling.type", "linear");
        scale_linearly(t, setting_float(loader, factor_key,
                                        (float)json_number(setting(loader, (Key){"rope.scale_linear"}), 1)));
    } else if (str_is(type, "llama3") && !loader->gguf) {
        scale_as_llama3(t);
    } else if (str_is(type, "proportional") && !loader->gguf && t.style.share == 0) {
        scale_proportionally(t);
    } else if (!plain && !str_is(type, "none") && !str_is(type, "dynamic")) {
        /* Dynamic scaling only begins past the model's context, where Weir does not go. */
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "Weir does not know the RoPE scaling \"%.*s\"",
                     STR_ARG(type));
    }
    return 1;
}

static float plain_frequency(Table t, uint32_t pair) {
    return 1 / powf((float)t.base, (float)pair / (float)t.pairs); /* in single precision, as in training */
}

/* YaRN at the user's wish. Returns the magnitude. */
static float lengthen(Table t) {
    Loader *loader = t.loader;
    for (uint32_t i = 0; i < t.pairs; i++)
        if (t.frequency[i] != plain_frequency(t, i))
            builder_fail(&loader->builder, ERROR_UNSUPPORTED,
                         "its RoPE is scaled already, so --rope-yarn-factor cannot apply");
    blend_as_yarn(t, loader->yarn_factor,
                  setting_size(loader, (Key){"context_length", "max_position_embeddings"}, REQUIRED));
    loader->lengthened = true;
    return (float)(1 + yarn_growth(loader->yarn_factor));
}

static void deal_axes(Loader *loader, uint8_t *axis, uint32_t pairs) {
    const Json *stated = setting(loader, (Key){"rope.dimension_sections", HF_ROPE("mrope_section")});
    int32_t sections[4] = {11, 11, 10, 0};
    for (size_t i = 0; stated && i < 3; i++)
        sections[i] = (int32_t)MIN(MAX(json_int(json_at(stated, i), 0), 0), pairs);
    export_list(loader, "rope.dimension_sections", sections, COUNT_OF(sections));
    for (uint32_t i = 0; i < pairs; i++) axis[i] = (int32_t)(i / 3) < sections[i % 3] ? i % 3 : 0;
}

static double read_base(Loader *loader, RopeStyle style, uint32_t head_width) {
    Key key = {"rope.freq_base", HF_ROPE("rope_theta") "|rope_theta"}, alpha_key = {NULL, HF_ROPE("alpha")};
    float usual = style.base > 0 ? style.base : 10000;
    if (style.scope == ROPE_SLIDING_LAYERS) key.gguf = "rope.freq_base_swa";
    if (!style.base_by_alpha || !setting(loader, alpha_key) ||
        !str_is(json_str(setting(loader, type_key)), "dynamic"))
        return setting_float(loader, key, usual);
    /* GGUF stores the outcome. */
    double rise = pow(setting_float(loader, alpha_key, REQUIRED), head_width / (head_width - 2.0));
    return setting_float(loader, (Key){key.gguf},
                         (float)(setting_float(loader, (Key){NULL, key.hf}, usual) * rise));
}

static RopeOp read_table(Loader *loader, RopeStyle style, uint32_t head_width) {
    Key share_key = {NULL, HF_ROPE("partial_rotary_factor") "|partial_rotary_factor"};
    double share = style.share > 0 ? json_number(setting(loader, share_key), style.share) : 1;
    uint32_t usual = share > 0 && share <= 1 ? (uint32_t)(head_width * share) : 0;
    uint32_t turning = setting_size(
        loader,
        (Key){style.scope == ROPE_SLIDING_LAYERS ? "rope.dimension_count_swa" : "rope.dimension_count"},
        usual);
    if (turning % 2 || turning > head_width)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "RoPE cannot turn %u values of a head of %u", turning,
                     head_width);

    Table table = {loader, .pairs = turning / 2, .style = style};
    table.base = style.own_base > 0 ? style.own_base : read_base(loader, style, head_width);
    table.frequency = builder_alloc(&loader->builder, table.pairs, sizeof(float));
    uint8_t *axis = builder_alloc(&loader->builder, table.pairs, 1);
    if (!table.frequency || !axis) return (RopeOp){0};
    for (uint32_t i = 0; i < table.pairs; i++) table.frequency[i] = plain_frequency(table, i);
    float magnitude = style.unscaled ? 1 : apply_scaling(table);
    if (loader->yarn_factor > 1 && style.scope != ROPE_SLIDING_LAYERS) magnitude = lengthen(table);
    if (style.three_axes) deal_axes(loader, axis, table.pairs);
    bool adjacent =
        style.pairing == PAIRING_ADJACENT || (style.pairing == PAIRING_ADJACENT_IN_GGUF && loader->gguf);
    return (RopeOp){head_width, table.pairs, adjacent, magnitude, table.frequency, axis};
}

static void refuse_scopes(Loader *loader) {
    Key base = {"rope.freq_base"},
        scoped = {"rope.freq_base_swa", HF_ROPE("sliding_attention") "|" HF_ROPE("full_attention")};
    const Json *own = setting(loader, scoped);
    if (own && json_number(own, -1) != json_number(setting(loader, base), 0)) setting_refuse(loader, scoped);
}

/* A folder keeps each scope's parameters in an object of their own. */
RopeOp rope_read(Loader *loader, RopeStyle style, uint32_t head_width) {
    static const Spelling scopes[][2] = {
        [ROPE_FULL_LAYERS] = {{"rope_parameters", "rope_parameters.full_attention"}},
        [ROPE_SLIDING_LAYERS] = {{"rope_parameters", "rope_parameters.sliding_attention"}},
    };
    if (style.none) return (RopeOp){0};
    if (style.scope == ROPE_ALL_LAYERS) refuse_scopes(loader);
    const Spelling *family = loader->spellings;
    if (style.scope != ROPE_ALL_LAYERS) loader->spellings = scopes[style.scope];
    Key own = {NULL, "rope_parameters"};
    if (style.scope != ROPE_ALL_LAYERS && !loader->gguf && !setting(loader, own)) setting_refuse(loader, own);
    RopeOp rope = read_table(loader, style, head_width);
    loader->spellings = family;
    return rope;
}
