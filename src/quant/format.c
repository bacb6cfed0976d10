#include "quant/format.h"

#include "base/size.h"
#include "quant/blocks.h"
#include "quant/half.h"

static void decode_f32(const void *blocks, float *out, size_t count) {
    memcpy(out, blocks, count * sizeof *out);
}

static void decode_f16(const void *blocks, float *out, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = f16_to_float(((const uint16_t *)blocks)[i]);
}

static void decode_bf16(const void *blocks, float *out, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = bf16_to_float(((const uint16_t *)blocks)[i]);
}

static void decode_q8_0(const void *blocks, float *out, size_t count) {
    for (const BlockQ8_0 *block = blocks; count; block++, out += 32, count -= 32) {
        float d = f16_to_float(block->d);
        for (int j = 0; j < 32; j++) out[j] = d * (float)block->q[j];
    }
}

static void decode_q4_0(const void *blocks, float *out, size_t count) {
    for (const BlockQ4_0 *block = blocks; count; block++, out += 32, count -= 32) {
        float d = f16_to_float(block->d);
        for (int j = 0; j < 16; j++) {
            out[j] = d * (float)((block->q[j] & 15) - 8);
            out[j + 16] = d * (float)((block->q[j] >> 4) - 8);
        }
    }
}

/* One block of Q4_K, or of Q5_K given its fifth bits. */
static void decode_with_mins(float d, float dmin, const uint8_t *scales, const uint8_t *nibbles,
                             const uint8_t *fifth_bits, float *out) {
    for (unsigned group = 0; group < 8; group++) {
        ScaleAndMin pair = k_scale_and_min(scales, group);
        float step = d * (float)pair.scale, floor = dmin * (float)pair.min;
        for (unsigned j = 0; j < 32; j++) {
            int code = (nibbles[group / 2 * 32 + j] >> group % 2 * 4 & 15) | (fifth_bits[j] >> group & 1)
                                                                                 << 4;
            out[group * 32 + j] = step * (float)code - floor;
        }
    }
}

static void decode_q4_k(const void *blocks, float *out, size_t count) {
    static const uint8_t none[32];
    for (const BlockQ4_K *b = blocks; count; b++, out += 256, count -= 256)
        decode_with_mins(f16_to_float(b->d), f16_to_float(b->dmin), b->scales, b->q, none, out);
}

static void decode_q5_k(const void *blocks, float *out, size_t count) {
    for (const BlockQ5_K *b = blocks; count; b++, out += 256, count -= 256)
        decode_with_mins(f16_to_float(b->d), f16_to_float(b->dmin), b->scales, b->q, b->high, out);
}

static void decode_q6_k(const void *blocks, float *out, size_t count) {
    for (const BlockQ6_K *block = blocks; count; block++, out += 256, count -= 256) {
        float d = f16_to_float(block->d);
        for (unsigned group = 0; group < 16; group++) {
            unsigned h = group / 8, p = group / 2 % 4, first = group % 2 * 16;
            const uint8_t *low = &block->low[64 * h + 32 * (p % 2) + first],
                          *high = &block->high[32 * h + first];
            float step = d * (float)block->scales[group];
            for (unsigned j = 0; j < 16; j++) {
                int code = (low[j] >> p / 2 * 4 & 15) | (high[j] >> 2 * p & 3) << 4;
                out[group * 16 + j] = step * (float)(code - 32);
            }
        }
    }
}

static const FormatTraits formats[FORMAT_COUNT] = {
    [FORMAT_F32] = {"F32", 0, 1, 4, decode_f32},
    [FORMAT_F16] = {"F16", 1, 1, 2, decode_f16},
    [FORMAT_BF16] = {"BF16", 30, 1, 2, decode_bf16},
    [FORMAT_Q8_0] = {"Q8_0", 8, 32, sizeof(BlockQ8_0), decode_q8_0},
    [FORMAT_Q4_0] = {"Q4_0", 2, 32, sizeof(BlockQ4_0), decode_q4_0},
    [FORMAT_Q4_K] = {"Q4_K", 12, 256, sizeof(BlockQ4_K), decode_q4_k},
    [FORMAT_Q5_K] = {"Q5_K", 13, 256, sizeof(BlockQ5_K), decode_q5_k},
    [FORMAT_Q6_K] = {"Q6_K", 14, 256, sizeof(BlockQ6_K), decode_q6_k},
};

/* So that a refusal can name the type. */
static const char *const undecoded_names[] = {
    [3] = "Q4_1",   [6] = "Q5_0",     [7] = "Q5_1",    [9] = "Q8_1",     [10] = "Q2_K",    [11] = "Q3_K",
    [15] = "Q8_K",  [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S",   [20] = "IQ4_NL",
    [21] = "IQ3_S", [22] = "IQ2_S",   [23] = "IQ4_XS", [24] = "I8",      [25] = "I16",     [26] = "I32",
    [27] = "I64",   [28] = "F64",     [29] = "IQ1_M",  [34] = "TQ1_0",   [35] = "TQ2_0",   [39] = "MXFP4",
    [40] = "NVFP4", [41] = "Q1_0",    [42] = "Q2_0",   [142] = "PQ2_0",  [143] = "PTQ1_0",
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
