#include "quant/format.h"

#include <math.h>

#include "base/size.h"
#include "quant/half.h"
#include "quant/split.h"

static void decode_f32(const void *blocks, float *out, size_t count) {
    memcpy(out, blocks, count * sizeof *out);
}

static void decode_f16(const void *blocks, float *out, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = f16_to_float(((const uint16_t *)blocks)[i]);
}

static void decode_bf16(const void *blocks, float *out, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = bf16_to_float(((const uint16_t *)blocks)[i]);
}

SCHEME_INLINE float span_scale(const Scheme *scheme, const SplitBlock *block, size_t span) {
    uint8_t field = scheme->scale_bits ? block->scales[span] : 0;
    if (scheme->scaling == SCALING_E8M0) return ldexpf(scheme->scale_base, field - 127);
    /* E4M3 is the top of a half whose exponent is short of one bit, and whose bias is 8 too large. */
    if (scheme->scaling == SCALING_E4M3) return scheme->scale_base * 256 * f16_to_float(field << 7);
    return f16_to_float(block->d) * (scheme->scale_step * (float)field + scheme->scale_base);
}

SCHEME_INLINE void expand(const Scheme *scheme, const SplitBlock *block, float *out) {
    for (size_t span = 0, i = 0; span < scheme_spans(scheme); span++) {
        float scale = span_scale(scheme, block, span), offset = 0;
        if (scheme->has_mins)
            offset = f16_to_float(block->dmin) * (scheme->scale_bits ? -(float)block->mins[span] : 1);
        for (size_t end = i + scheme->span; i < end; i++) {
            uint8_t code = stored_code(scheme, block, i);
            out[i] = scale * ((float)(scheme->levels ? scheme->levels[code] : code) - scheme->centre);
            if (scheme->has_mins) out[i] += offset;
        }
    }
}

#define DEFINE_DECODER(NAME, name, gguf_type, weights, ...)                                                  \
    static void decode_##name(const void *blocks, float *out, size_t count) {                                \
        for (const Block##NAME *block = blocks; count; block++, out += (weights), count -= (weights)) {      \
            SplitBlock split;                                                                                \
            split_##name(block, &split);                                                                     \
            expand(&scheme_##name, &split, out);                                                             \
        }                                                                                                    \
    }
QUANTISED_FORMATS(DEFINE_DECODER)

#define LIST_TRAITS(NAME, name, gguf_type, weights, ...)                                                     \
    [FORMAT_##NAME] = {#NAME, gguf_type, weights, sizeof(Block##NAME), decode_##name},

static const FormatTraits formats[FORMAT_COUNT] = {[FORMAT_F32] = {"F32", 0, 1, 4, decode_f32},
                                                   [FORMAT_F16] = {"F16", 1, 1, 2, decode_f16},
                                                   [FORMAT_BF16] = {"BF16", 30, 1, 2, decode_bf16},
                                                   QUANTISED_FORMATS(LIST_TRAITS)};

/* So that a refusal can name the type. */
static const char *const undecoded_names[] = {
    [9] = "Q8_1", [15] = "Q8_K", [24] = "I8", [25] = "I16", [26] = "I32", [27] = "I64", [28] = "F64",
};

const FormatTraits *format_traits(Format format) {
    return &formats[format];
}

bool format_from_gguf(uint32_t gguf_type, Format *format) {
    for (int i = 0; i < FORMAT_COUNT; i++) {
        if (formats[i].gguf_type != gguf_type) continue;
        *format = (Format)i;
        return true;
    }
    return false;
}

const char *format_gguf_name(uint32_t gguf_type) {
    Format format;
    if (format_from_gguf(gguf_type, &format)) return formats[format].name;
    return gguf_type < COUNT_OF(undecoded_names) ? undecoded_names[gguf_type] : NULL;
}
