/* Turns the panels that packing.h describes back into codes and scales, a lane for each output. */
#pragma once

#include "device/cpu/kernels/strip.h"

enum { VECTOR_BYTES = 4 * LANES };

typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t SignedBytes __attribute__((vector_size(VECTOR_BYTES)));

/* What a block's groups need from outside their own words. A format sets only what it has a use for. */
typedef struct BlockHead {
    Floats scale[MAX_SPANS_IN_BLOCK], offset[MAX_SPANS_IN_BLOCK];
    Words signs[MAX_BLOCK_GROUPS];
    Words numbers[MAX_BLOCK_GROUPS * GROUP_WORDS]; /* trits, or a grid's points */
} BlockHead;

/* One group: weight = scale level + offset. The second scale and offset are set only for a span of 16. */
typedef struct Group {
    Words codes[GROUP_WORDS];
    Floats scale[2], offset[2];
} Group;

INLINE Words stored_word(const uint8_t *words, size_t index) {
    return (Words)vi_load(words + index * VECTOR_BYTES);
}

/* The bits `mask` of each byte, after moving `shift` places down, or up if that is negative. */
INLINE Words byte_field(Words x, int shift, uint32_t mask) {
    return (shift >= 0 ? x >> shift : x << -shift) & (mask * 0x01010101);
}

INLINE Words lane_field(Words x, uint32_t first, uint32_t bits) {
    return x >> first & ((1u << bits) - 1);
}

SCHEME_INLINE Words stream_word(const Scheme *scheme, const uint8_t *stream, size_t index) {
    size_t left = stream_bytes(scheme) - 4 * index;
    stream += index * VECTOR_BYTES;
    return (Words)(left == 1 ? vi_load_u8(stream) : left == 2 ? vi_load_u16(stream) : vi_load(stream));
}

/* Field `index` of a stream whose fields all have `bits` bits. */
SCHEME_INLINE Words stream_field(const Scheme *scheme, const uint8_t *stream, uint32_t index, uint32_t bits) {
    uint32_t word = index * bits / 32, first = index * bits % 32;
    Words field = stream_word(scheme, stream, word) >> first;
    if (first + bits > 32) field |= stream_word(scheme, stream, word + 1) << (32 - first);
    return (index + 1) * bits == 8 * stream_bytes(scheme) ? field : lane_field(field, 0, bits);
}

INLINE Floats lane_floats(Words x) {
    return vf_from_ints((Ints)x);
}

SCHEME_INLINE Floats scale_from_field(const Scheme *scheme, Floats d, Words field) {
    Floats base = vf_set(scheme->scale_base);
    if (scheme->scaling == SCALING_E8M0) return vf_mul(vf_from_bits((Ints)(field << 23)), base);
    if (scheme->scaling == SCALING_E4M3) {
        /* Read as a normal number, a subnormal one comes out halfway to the least normal, 2^-6. */
        Floats normal = vf_from_bits((Ints)((field << 20) + (120 << 23)));
        return vf_mul(vf_min(normal, vf_fma(normal, vf_set(2), vf_set(-0x1p-6f))), base);
    }
    if (scheme->scale_base == 0) return vf_mul(lane_floats(field), d);
    return vf_fma(lane_floats(field), vf_mul(d, vf_set(scheme->scale_step)), vf_mul(d, base));
}

SCHEME_INLINE void read_scales(const Scheme *scheme, const uint8_t *block, BlockHead *head) {
    const uint8_t *stream = block + halves_bytes(scheme) * LANES;
    Floats d = scheme->scaling == SCALING_LINEAR ? vf_load_f16(block) : vf_set(1);
    Floats dmin = scheme->has_mins ? vf_load_f16(block + 2 * LANES) : d;
    if (!scheme->scale_bits) {
        head->scale[0] = vf_mul(d, vf_set(scheme->scale_base));
        head->offset[0] = scheme->has_mins ? dmin : vf_mul(d, vf_set(-scheme->scale_base * scheme->centre));
    } else {
        uint32_t spans = scheme_spans(scheme), bits = scheme->scale_bits;
        SCHEME_UNROLL for (uint32_t i = 0; i < spans; i++) {
            head->scale[i] = scale_from_field(scheme, d, stream_field(scheme, stream, i, bits));
            if (!scheme->has_mins) continue;
            Floats min = lane_floats(stream_field(scheme, stream, spans + i, bits));
            head->offset[i] = vf_mul(min, vf_sub(vf_set(0), dmin));
        }
    }
}

/* A digit is how many thirds its fraction has passed. Only signed bytes can be compared everywhere, and
 * moving a fraction by a half survives tripling it. */
INLINE void read_digits(Words stored, size_t count, Words *digits) {
    Bytes moved = (Bytes)stored ^ 128;
    SCHEME_UNROLL for (size_t i = 0; i < count; i++, moved += moved + moved) {
        digits[i] = (Words)(-((SignedBytes)moved > 85 - 128) - ((SignedBytes)moved > 170 - 128));
    }
}

SCHEME_INLINE void read_trits(const Scheme *scheme, const uint8_t *stored, BlockHead *head) {
    size_t whole = scheme->weights / 4 / TRITS_IN_BYTE, left = scheme->weights / 4 % TRITS_IN_BYTE;
    Words *trits = head->numbers;
    fetch_run(stored, codes_bytes(scheme) * LANES, FETCH_AHEAD);
    ROLLED for (size_t i = 0; i < whole; i++, trits += TRITS_IN_BYTE) {
        read_digits(stored_word(stored, i), TRITS_IN_BYTE, trits);
    }
    if (left > 2) {
        read_digits(stored_word(stored, whole), left, trits);
        return;
    }
    Words half = (Words)vi_load_u16(stored + whole * VECTOR_BYTES), pairs = half | half << 12;
    trits[0] = byte_field(pairs, 0, 3);
    trits[1] = byte_field(pairs, 2, 3);
}

SCHEME_INLINE size_t head_bytes(const Scheme *scheme) {
    return (size_t)(halves_bytes(scheme) + stream_bytes(scheme)) * LANES;
}

SCHEME_INLINE const uint8_t *group_words(const Scheme *scheme, const uint8_t *block, size_t group) {
    return block + head_bytes(scheme) + group * group_bytes(scheme) * LANES;
}

/* Returns the group's word of signs, and completes its extras. */
SCHEME_INLINE Words read_signs(const Scheme *scheme, const uint8_t *words, Words *extras) {
    if (!has_sign_word(scheme)) {
        Words shared = *extras >> extras_signs_at(scheme);
        return scheme->signing == SIGNS_BY_POINT ? shared * 0x11111111 : -shared;
    }
    Words signs = stored_word(words, group_points(scheme) / 4);
    if (scheme->signing == SIGNS_EACH) return signs;
    Words parity = signs;
    SCHEME_UNROLL for (uint32_t shift = 16; shift >= PARITY_BITS; shift /= 2) parity ^= parity >> shift;
    parity = lane_field(parity, 0, PARITY_BITS);
    *extras = *extras << PARITY_BITS | parity;
    return signs ^ parity;
}

SCHEME_INLINE void read_points(const Scheme *scheme, const uint8_t *words, Words extras, Words *points) {
    uint32_t high_bits = scheme->bits - 8, count = group_points(scheme);
    SCHEME_UNROLL for (uint32_t i = 0; i < count; i++) {
        Words high = lane_field(extras, extras_points_at(scheme) + i * high_bits, high_bits);
        points[i] = lane_field(stored_word(words, i / 4), 8 * (i % 4), 8) | high << 8;
    }
}

SCHEME_INLINE void read_grid(const Scheme *scheme, const uint8_t *block, BlockHead *head) {
    uint32_t bits = streamed_extras(scheme), spans = group_spans(scheme);
    Words all_extras[MAX_BLOCK_GROUPS];
    SCHEME_UNROLL for (uint32_t i = 0; i < MAX_BLOCK_GROUPS; i++) {
        all_extras[i] =
            bits ? stream_field(scheme, block + halves_bytes(scheme) * LANES, i, bits) : (Words){0};
    }
    Floats d = vf_load_f16(block);
    ROLLED for (size_t group = 0; group < MAX_BLOCK_GROUPS; group++) {
        const uint8_t *words = group_words(scheme, block, group);
        Words extras = all_extras[group];
        head->signs[group] = read_signs(scheme, words, &extras);
        read_points(scheme, words, extras, head->numbers + group * group_points(scheme));
        SCHEME_UNROLL for (uint32_t i = 0; i < spans; i++) {
            Words field = lane_field(extras, i * scheme->scale_bits, scheme->scale_bits);
            head->scale[group * spans + i] = scale_from_field(scheme, d, field);
        }
    }
}

SCHEME_INLINE void read_head(const Scheme *scheme, const uint8_t *block, BlockHead *head) {
    fetch_run(block, head_bytes(scheme), FETCH_AHEAD);
    if (scheme->coding == CODING_GRID)
        read_grid(scheme, block, head);
    else
        read_scales(scheme, block, head);
    if (scheme->coding == CODING_TRITS) read_trits(scheme, block + head_bytes(scheme), head);
}

/* Word i of the four that three stored words hold. Its bytes' top two bits may be anything. */
INLINE Words six_bit_word(const uint8_t *words, size_t i) {
    if (i < 3) return stored_word(words, i);
    return byte_field(stored_word(words, 0), 6, 3) | byte_field(stored_word(words, 1), 4, 12) |
           byte_field(stored_word(words, 2), 2, 48);
}

INLINE Words code_word(const uint8_t *words, uint32_t bits, size_t i) {
    if (bits == 8) return stored_word(words, i);
    if (bits == 3) return byte_field(six_bit_word(words, i / 2), i % 2 ? 3 : 0, 7);
    if (bits == 6) {
        Words word = six_bit_word(words + i / 4 * 3 * VECTOR_BYTES, i % 4);
        return i % 4 == 3 ? word : byte_field(word, 0, 63);
    }
    uint32_t low = bits == 5 ? 4 : bits, each = 8 / low;
    Words word = byte_field(stored_word(words, i / each), (int)(i % each * low), (1u << low) - 1);
    return bits == 5 ? word | byte_field(stored_word(words, 4), (int)i - 4, 16) : word;
}

SCHEME_INLINE void read_grid_codes(const Scheme *scheme, const BlockHead *head, size_t group, Words *codes) {
    uint32_t each = group_points(scheme) / 4;
    const Words *points = head->numbers + group * group_points(scheme);
    SCHEME_UNROLL for (uint32_t k = 0; k < GROUP_WORDS / 2; k++) {
        Words eight = (head->signs[group] << (3 - k)) & (GRID_SIGN * 0x11111111u);
        SCHEME_UNROLL for (uint32_t i = 0; i < each; i++) eight |= (Words)vi_gather(scheme->grid, points++)
                                                                   << 4 * i;
        codes[2 * k] = byte_field(eight, 0, 15);
        codes[2 * k + 1] = byte_field(eight, 4, 15);
    }
}

SCHEME_INLINE void read_group(const Scheme *scheme, const uint8_t *block, const BlockHead *head, size_t group,
                              Group *out) {
    const uint8_t *words = group_words(scheme, block, group);
    fetch_run(words, group_bytes(scheme) * LANES, FETCH_AHEAD);
    size_t spans = group_spans(scheme), first = scheme->scale_bits ? group * spans : 0;
    if (scheme->coding == CODING_GRID) {
        read_grid_codes(scheme, head, group, out->codes);
    } else {
        SCHEME_UNROLL for (size_t i = 0; i < GROUP_WORDS; i++) {
            out->codes[i] = scheme->coding == CODING_TRITS ? head->numbers[group * GROUP_WORDS + i]
                                                           : code_word(words, scheme->bits, i);
        }
    }
    SCHEME_UNROLL for (size_t i = 0; i < spans; i++) {
        out->scale[i] = head->scale[first + i];
        out->offset[i] = scheme->has_mins || !scheme->scale_bits
                             ? head->offset[first + i]
                             : vf_mul(out->scale[i], vf_set(-scheme->centre));
    }
}
