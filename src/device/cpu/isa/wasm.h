/* WebAssembly's four lanes, with its relaxed instructions if the build has them. generic.h has the contracts.
 */
#pragma once

#include <string.h>
#include <wasm_simd128.h>

#include "device/cpu/isa/vector.h"
#include "quant/half.h"

/* The machine underneath may have only sixteen registers. */
enum { LANES = 4, WIDE_TILE_ROWS = 2, NARROW_TILE_ROWS = 4, DOT_TILE_ROWS = 2 };
enum { DOT_IS_NARROW = true, DOT_IS_SIGNED = false };

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef v128_t Ints;

#define KEEP_IN_REGISTER(x) (void)(x)

#define vi_set wasm_i32x4_splat
#define vi_load wasm_v128_load
#define vi_load_table wasm_v128_load
#define vi_load_u16 wasm_u32x4_load16x4
#define vi_add wasm_i32x4_add
#define vi_and wasm_v128_and
#define vi_shift_left wasm_i32x4_shl
#define vi_shift_right wasm_u32x4_shr
#define vi_shift_right_signed wasm_i32x4_shr
#define vf_from_bits(x) ((Floats)(x))
#define vf_to_bits(x) ((Ints)(x))
#define vf_from_ints(x) ((Floats)wasm_f32x4_convert_i32x4(x))
#define vf_set(x) ((Floats)wasm_f32x4_splat(x))
#define vf_load(from) ((Floats)wasm_v128_load(from))
#define vf_load_bf16(from) ((Floats)vi_shift_left(vi_load_u16(from), 16))
#define vf_store(to, x) wasm_v128_store(to, (Ints)(x))
#define vf_add(a, b) ((a) + (b))
#define vf_sub(a, b) ((a) - (b))
#define vf_mul(a, b) ((a) * (b))
#define vf_div(a, b) ((a) / (b))
#define vf_max(a, b) ((Floats)wasm_f32x4_pmax((Ints)(b), (Ints)(a)))
#define vf_min(a, b) ((Floats)wasm_f32x4_pmin((Ints)(b), (Ints)(a)))
#define vf_any_greater(a, b) wasm_v128_any_true((Ints)((a) > (b)))
#define dot_add(dot, levels, x) wasm_i16x8_add(dot, dot_start(levels, x))
#define dot_total(dot, factor) wasm_i32x4_dot_i16x8(dot, wasm_i16x8_splat(factor))

#ifdef __wasm_relaxed_simd__
#define vf_fma(a, b, c) ((Floats)wasm_f32x4_relaxed_madd((Ints)(a), (Ints)(b), (Ints)(c)))
#define vi_look_up wasm_i8x16_relaxed_swizzle
/* Machines agree on this only for levels under 128. */
#define dot_start(levels, x) wasm_i16x8_relaxed_dot_i8x16_i7x16(x, levels)
#else
#define vf_fma(a, b, c) ((a) * (b) + (c))
#define vi_look_up wasm_i8x16_swizzle

INLINE Ints dot_start(Ints levels, Ints x) {
    Ints even =
        wasm_i16x8_mul(vi_and(levels, wasm_i16x8_splat(255)), wasm_i16x8_shr(wasm_i16x8_shl(x, 8), 8));
    return wasm_i16x8_add(even, wasm_i16x8_mul(wasm_u16x8_shr(levels, 8), wasm_i16x8_shr(x, 8)));
}
#endif

INLINE float vf_sum(Floats x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}

INLINE float vf_largest(Floats x) {
    return MAX(MAX(x[0], x[2]), MAX(x[1], x[3]));
}

/* A small half is scaled from its integer, since arithmetic on a subnormal float is slow. */
INLINE Floats vf_load_f16(const void *from) {
    Ints half = vi_load_u16(from), rest = half & 0x7FFF;
    Ints normal = ((rest << 13) + (112 << 23)) | ((rest > 0x7BFF) & 0x7F800000);
    Ints magnitude = wasm_v128_bitselect(normal, (Ints)(vf_from_ints(rest) * 0x1p-24f), rest > 0x3FF);
    return (Floats)(magnitude | vi_shift_left(half ^ rest, 16));
}

static inline void vf_store_f16(uint16_t *to, Floats x) {
    for (size_t i = 0; i < LANES; i++) to[i] = f16_from_float(x[i]);
}

#include "device/cpu/isa/four_lanes.h"
#include "device/cpu/isa/plain_groups.h"
