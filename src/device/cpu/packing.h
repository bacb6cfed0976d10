/* How the CPU keeps weights: in panels, which take exactly the bytes that the file's rows do.
 *
 * A panel interleaves as many matrix rows as a vector has 32-bit lanes, so that each lane sums one output and
 * nothing is summed across lanes. Float weights are [input][lane], in their own width.
 *
 * A quantised panel is a run of blocks, whose layout follows from the format's Scheme. Each half, word or
 * byte named below is stored [lane]. A block is:
 *     d, then dmin   halves, if the format has them
 *     the stream     small fields from the lowest bit up, in words and a last half or byte: the scales, then
 *                    the mins; or for a grid, each group's extras
 *     the groups     of 32 weights, which are eight words c[i] of four codes, one to a byte
 *
 * With CODING_BITS a group is squeezed into `bits` words s[j], in every byte alike:
 *     1, 2, 4, 8 bits   each s[j] takes the next 8 / bits of the c[i], lowest first
 *     5 bits            four words for the low four bits, then one for the top bits
 *     6 bits            s[j] = c[j] for j < 3, with bits 2 j and 2 j + 1 of c[3] on top; then the rest alike
 *     3 bits            the same, of the four words c[2 j] | c[2 j + 1] << 3
 *
 * With CODING_TRITS the block's code words go five to a stored word, each of whose bytes is a fraction of 256
 * with the codes as its first digits in base 3. If only two are left, they are squeezed to two bits each, and
 * bytes 2 and 3 of that word move into the high nibbles of a half.
 *
 * With CODING_GRID a group is the low bytes of its points, then a word of signs if weights have their own:
 * bit k of a nibble is for the k-th eight weights, among which the nibbles lie as a point's do. The group's
 * extras are its scales, its points' high bits, and the signs that weights share. With SIGNS_EVEN the lowest
 * four bits of the extras are not in the stream: each flips one sign, and is found again as the parity of its
 * eight. */
#pragma once

#include "quant/scheme.h"

enum { GROUP_WEIGHTS = 32, GROUP_WORDS = 8, MAX_BLOCK_GROUPS = MAX_BLOCK_WEIGHTS / GROUP_WEIGHTS };
enum { TRITS_IN_BYTE = 5, PARITY_BITS = 4 };

#define FLOAT_FORMATS(X) X(F32, f32) X(F16, f16) X(BF16, bf16)

static inline bool format_is_quantised(Format format) {
    return format_traits(format)->block_weights > 1;
}

SCHEME_INLINE uint32_t block_groups(const Scheme *scheme) {
    return scheme->weights / GROUP_WEIGHTS;
}

SCHEME_INLINE uint32_t group_spans(const Scheme *scheme) {
    return GROUP_WEIGHTS / scheme->span;
}

SCHEME_INLINE uint32_t group_points(const Scheme *scheme) {
    return GROUP_WEIGHTS / scheme->point_weights;
}

SCHEME_INLINE bool has_sign_word(const Scheme *scheme) {
    return scheme->signing == SIGNS_EACH || scheme->signing == SIGNS_EVEN;
}

/* Where a grid group's extras have their points' high bits, and where their shared signs. */
SCHEME_INLINE uint32_t extras_points_at(const Scheme *scheme) {
    return group_spans(scheme) * scheme->scale_bits;
}

SCHEME_INLINE uint32_t extras_signs_at(const Scheme *scheme) {
    return extras_points_at(scheme) + group_points(scheme) * (scheme->bits - 8);
}

SCHEME_INLINE uint32_t shared_signs(const Scheme *scheme) {
    return has_sign_word(scheme) ? 0 : scheme->signing == SIGNS_BY_POINT ? group_points(scheme) : 1;
}

SCHEME_INLINE uint32_t streamed_extras(const Scheme *scheme) {
    return extras_signs_at(scheme) + shared_signs(scheme) - (scheme->signing == SIGNS_EVEN ? PARITY_BITS : 0);
}

/* These four are for one lane. */
SCHEME_INLINE uint32_t halves_bytes(const Scheme *scheme) {
    return 2 * (scheme->scaling == SCALING_LINEAR) + 2 * scheme->has_mins;
}

SCHEME_INLINE uint32_t stream_bytes(const Scheme *scheme) {
    if (scheme->coding == CODING_GRID) return block_groups(scheme) * streamed_extras(scheme) / 8;
    return scheme_spans(scheme) * scheme->scale_bits * (1 + scheme->has_mins) / 8;
}

/* Not for trits, whose groups share words. */
SCHEME_INLINE uint32_t group_bytes(const Scheme *scheme) {
    return scheme->coding == CODING_GRID ? group_points(scheme) + 4 * has_sign_word(scheme)
                                         : 4 * scheme->bits;
}

SCHEME_INLINE uint32_t codes_bytes(const Scheme *scheme) {
    if (scheme->coding != CODING_TRITS) return block_groups(scheme) * group_bytes(scheme);
    return (scheme->weights + TRITS_IN_BYTE - 1) / TRITS_IN_BYTE;
}

/* Interleaves `lanes` consecutive rows, a multiple of four, each of `inputs` weights as the file has them. */
void pack_panel(Format format, uint32_t inputs, uint32_t lanes, const void *rows, void *panel);
