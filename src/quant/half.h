/* IEEE half precision and bfloat16, in portable C. Narrowing rounds to nearest, ties to even. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float f16_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7FFF;
    if (rest >= 0x7C00) return float_from_bits(sign | 0x7F800000 | (rest << 13));
    if (rest < 0x0400) return float_from_bits(sign | float_to_bits((float)rest / 16777216.0f));
    return float_from_bits(sign | ((rest << 13) + (112u << 23)));
}

static inline uint16_t f16_from_float(float value) {
    uint32_t bits = float_to_bits(value), sign = (bits >> 16) & 0x8000, rest = bits & 0x7FFFFFFF;
    if (rest > 0x7F800000) return (uint16_t)(sign | 0x7E00);
    if (rest >= 0x477FF000) return (uint16_t)(sign | 0x7C00);
    /* Adding 0.5 leaves a subnormal half, already rounded, in the low bits. */
    if (rest < 0x38800000) return (uint16_t)(sign | (float_to_bits(float_from_bits(rest) + 0.5f) & 0x7FF));
    return (uint16_t)(sign | ((rest - (112u << 23) + 0xFFF + ((rest >> 13) & 1)) >> 13));
}

static inline float bf16_to_float(uint16_t half) {
    return float_from_bits((uint32_t)half << 16);
}

static inline uint16_t bf16_from_float(float value) {
    uint32_t bits = float_to_bits(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) return (uint16_t)((bits >> 16) | 0x40);
    return (uint16_t)((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}
