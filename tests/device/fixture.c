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

void scale_block(Fixture *f, Format format, void *block, float rms) {
    float weight = rms * uniform(f, -1.73f, 1.73f), scale = copysignf(rms * uniform(f, 0.5f, 1.5f), weight);
    switch (format) {
    case FORMAT_F32: *(float *)block = weight; break;
    case FORMAT_F16: *(uint16_t *)block = f16_from_float(weight); break;
    case FORMAT_BF16: *(uint16_t *)block = bf16_from_float(weight); break;
    case FORMAT_Q8_0: ((BlockQ8_0 *)block)->d = f16_from_float(scale / 74); break;
    case FORMAT_Q4_0: ((BlockQ4_0 *)block)->d = f16_from_float(scale / 4.6f); break;
    case FORMAT_Q4_K:
        ((BlockQ4_K *)block)->d = f16_from_float(scale / 260);
        ((BlockQ4_K *)block)->dmin = f16_from_float(scale / 260 * 7.5f);
        break;
    case FORMAT_Q5_K:
        ((BlockQ5_K *)block)->d = f16_from_float(scale / 530);
        ((BlockQ5_K *)block)->dmin = f16_from_float(scale / 530 * 15.5f);
        break;
    case FORMAT_Q6_K: ((BlockQ6_K *)block)->d = f16_from_float(scale / 1365); break;
    case FORMAT_COUNT: break;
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
