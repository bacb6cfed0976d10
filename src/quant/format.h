/* Weight formats: one row of traits and one plain decoder each. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum Format {
    FORMAT_F32,
    FORMAT_F16,
    FORMAT_BF16,
    FORMAT_Q8_0,
    FORMAT_Q4_0,
    FORMAT_Q4_K,
    FORMAT_Q5_K,
    FORMAT_Q6_K,
    FORMAT_Q4_1,
    FORMAT_Q5_0,
    FORMAT_Q5_1,
    FORMAT_Q2_K,
    FORMAT_Q3_K,
    FORMAT_IQ4_NL,
    FORMAT_IQ4_XS,
    FORMAT_MXFP4,
    FORMAT_NVFP4,
    FORMAT_IQ3_S,
    FORMAT_IQ3_XXS,
    FORMAT_IQ2_S,
    FORMAT_IQ2_XS,
    FORMAT_IQ2_XXS,
    FORMAT_IQ1_S,
    FORMAT_IQ1_M,
    FORMAT_TQ1_0,
    FORMAT_TQ2_0,
    FORMAT_Q1_0,
    FORMAT_Q2_0,
    FORMAT_PQ2_0,
    FORMAT_PTQ1_0,
    FORMAT_COUNT
} Format;

typedef struct FormatTraits {
    const char *name; /* "Q4_K" */
    uint32_t gguf_type;
    uint32_t block_weights, block_bytes;
    /* Expands `count` weights, a whole number of blocks. `blocks` is aligned as its struct is. */
    void (*decode)(const void *blocks, float *out, size_t count);
} FormatTraits;

const FormatTraits *format_traits(Format format);
bool format_from_gguf(uint32_t gguf_type, Format *format);
/* The name of any known GGUF type, with or without a decoder; NULL for the rest. */
const char *format_gguf_name(uint32_t gguf_type);

/* `weights` is a whole number of blocks. */
static inline uint64_t format_bytes(Format format, uint64_t weights) {
    const FormatTraits *traits = format_traits(format);
    return weights / traits->block_weights * traits->block_bytes;
}
