/* Random weights. */
#include "base/size.h"
#include "device/harness.h"
#include "quant/blocks.h"
#include "quant/half.h"
#include "support/check.h"

static float uniform(Fixture *f, float low, float high) {
    return low + (high - low) * (float)random_unit(&f->random);
}

float *random_vector(Fixture *f, size_t count, float low, float high) {
    float *vector = ARENA_NEW(&f->weights, float, count);
    REQUIRE(vector);
    for (size_t i = 0; i < count; i++) vector[i] = uniform(f, low, high);
    return vector;
}

/* Where a block has its d, the RMS of its weights when that is 1, and the dmin that then centres them. */
static const struct {
    size_t d_at;
    float rms, dmin;
} units[FORMAT_COUNT] = {
#define UNIT(NAME, ...) [FORMAT_##NAME] = {offsetof(Block##NAME, d), __VA_ARGS__}
    UNIT(Q8_0, 74),    UNIT(Q4_0, 4.6f),         UNIT(Q4_1, 4.6f, -7.5f),
    UNIT(Q5_0, 9.2f),  UNIT(Q5_1, 9.2f, -15.5f), UNIT(Q2_K, 14, 1.5f),
    UNIT(Q3_K, 43),    UNIT(Q4_K, 260, 7.5f),    UNIT(Q5_K, 530, 15.5f),
    UNIT(Q6_K, 1365),  UNIT(IQ4_NL, 70),         UNIT(IQ4_XS, 1300),
    UNIT(IQ3_S, 140),  UNIT(IQ3_XXS, 150),       UNIT(IQ2_S, 50),
    UNIT(IQ2_XS, 50),  UNIT(IQ2_XXS, 50),        UNIT(IQ1_S, 7),
    UNIT(TQ1_0, 0.8f), UNIT(TQ2_0, 1.2f),        UNIT(Q1_0, 1),
    UNIT(Q2_0, 1.2f),  UNIT(PQ2_0, 1.2f),        UNIT(PTQ1_0, 0.8f),
};

static void scale_iq1_m(BlockIQ1_M *block, float scale) {
    uint16_t d = f16_from_float(scale / units[FORMAT_IQ1_S].rms);
    for (size_t i = 0; i < 4; i++)
        block->scales[i] = (uint16_t)((block->scales[i] & 0xFFF) | d >> 4 * i << 12);
}

void scale_block(Fixture *f, Format format, void *block, float rms) {
    const float e2m1_rms = 2.9f;
    float weight = rms * uniform(f, -1.73f, 1.73f), scale = copysignf(rms * uniform(f, 0.5f, 1.5f), weight);
    uint16_t *halves = (uint16_t *)((char *)block + units[format].d_at);
    switch (format) {
    case FORMAT_F32: *(float *)block = weight; break;
    case FORMAT_F16: *halves = f16_from_float(weight); break;
    case FORMAT_BF16: *halves = bf16_from_float(weight); break;
    case FORMAT_IQ1_M: scale_iq1_m(block, scale); break;
    case FORMAT_MXFP4:
        ((BlockMXFP4 *)block)->exponent = (uint8_t)(127 + ilogbf(1.4f * scale / e2m1_rms));
        break;
    case FORMAT_NVFP4:
        for (size_t i = 0; i < 4; i++)
            ((BlockNVFP4 *)block)->scales[i] =
                f16_from_float(rms * uniform(f, 0.5f, 2) / e2m1_rms / 256) >> 7;
        break;
    default:
        halves[0] = f16_from_float(scale / units[format].rms);
        if (units[format].dmin) halves[1] = f16_from_float(scale / units[format].rms * units[format].dmin);
    }
}

Matrix random_matrix(Fixture *f, Format format, uint32_t inputs, uint32_t outputs, float rms) {
    const FormatTraits *traits = format_traits(format);
    REQUIRE(inputs % traits->block_weights == 0);
    Matrix matrix = {"random", NULL, 0, format, inputs, outputs, outputs, outputs};
    size_t size = matrix_bytes(&matrix), words = ceil_div(size, 8);
    uint64_t *bits = ARENA_NEW(&f->weights, uint64_t, words);
    REQUIRE(bits && mem_grow(&f->files, &f->file_capacity, f->file_count + 1, sizeof(File *)));
    for (size_t i = 0; i < words; i++) {
        uint64_t word = random_bits(&f->random);
        memcpy(&bits[i], &word, sizeof word);
    }
    for (size_t at = 0; at < size; at += traits->block_bytes) scale_block(f, format, (char *)bits + at, rms);
    Error error;
    REQUIRE_OK(matrix.file = f->files[f->file_count++] = file_from_memory("random", bits, size, &error),
               error);
    return matrix;
}

void fixture_free(Fixture *f) {
    for (size_t i = 0; i < f->file_count; i++) file_close(f->files[i]);
    mem_free(f->files);
    program_free(&f->program);
    arena_free(&f->weights);
}
