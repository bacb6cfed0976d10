/* Weight formats on the GPU. A format is one struct here and one line in format_table.cuh; the kernels that
 * pack, look up and multiply weights are shared.
 *
 * A unit holds TILE_ROWS rows of UNIT_WIDTH weights, in about the bytes that the file gives them: the codes
 * of its two spans of 128 weights, then a header per row. In each span, lane 4 g + t of a warp owns the group
 * of 32 weights from 32 t on, in rows g and g + 8. A product may take its inputs in any order, so the lane
 * feeds the tensor cores from its own group alone, and decodes one scale for 32 weights.
 *
 * A format gives:
 *   Block, WEIGHTS     the file's block, and the weights in it
 *   BITS, ZERO         a code's size (1 to 6, 8, 16 for a half, or TRITS), and the code that means 0
 *   code, weight       weight i of a block, as a code and exactly
 *   HEADER_BYTES       the rest of a row's UNIT_WIDTH weights
 *   write_header       copies it there from the row's `count` blocks
 *   Side, read_side    what a lane loads from it for one group
 *   scales, apply      decodes that, and turns pair p of the group's codes into weights
 *   FOLDS              whether decode has a shorter way, which takes two more:
 *   fold, unit_factor  the group's Fold, and what turns its results into weights */
#pragma once

#include "device/cuda/kernels/grid_formats.cuh"
#include "device/cuda/kernels/layout.h"

DEVICE float half_value(uint16_t bits) {
    return __half2float(__ushort_as_half(bits));
}

DEVICE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE uint32_t and_or(uint32_t value, uint32_t mask, uint32_t others) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(value), "r"(mask), "r"(others));
    return result;
}

static const int TRITS = 0;

/* Halves whose low ten bits count in ones, and whose bits 4 to 9 do. */
static const uint32_t TWO_1024S = 0x64006400, TWO_64S = 0x54005400;

/* Pair p's value, given one for each half of its group. */
DEVICE half2 of_pair(half2 both, int p) {
    return p < 8 ? __low2half2(both) : __high2half2(both);
}

/* Decode is bound by its arithmetic on halves, and this halves it. A code with no exponent bits is the
 * subnormal half code / 2^24, so one multiply-add makes a weight of it, less a factor that the row's whole
 * unit shares. */
struct Fold {
    half2 scale, raised_scale; /* for a code from bit 0 on, and from bit 4 on */
    half2 offset;              /* each has the group's first 16 weights' in its low half, then the others' */
};

/* Tensor cores take halves, so floats are packed as halves: one for each 16 bits that the file gives them. */
template <typename Self, typename Element> struct FloatFormat {
    typedef Element Block;
    typedef uint32_t Side;
    enum { WEIGHTS = 1, BITS = 16, ZERO = 0, HEADER_BYTES = 0, FOLDS = false };

    DEVICE uint32_t code(const Block &block, int) {
        return __half_as_ushort(__float2half_rn(Self::weight(block, 0)));
    }
    DEVICE void write_header(const Block *, uint32_t, uint8_t *, int) {}
    DEVICE Side read_side(const uint8_t *, int, int, int) { return 0; }
    DEVICE half2 scales(Side, int, int) { return as_halves(0); }
    DEVICE half2 apply(half2 codes, half2, int) { return codes; }
};

struct F32 : FloatFormat<F32, float> {
    DEVICE float weight(const float &block, int) { return block; }
};

struct F16 : FloatFormat<F16, uint16_t> {
    DEVICE float weight(const uint16_t &block, int) { return half_value(block); }
};

struct BF16 : FloatFormat<BF16, uint16_t> {
    DEVICE float weight(const uint16_t &block, int) { return __uint_as_float((uint32_t)block << 16); }
};

/* Of 32 weights, in 16 bytes. */
DEVICE uint32_t nibble_of(const uint8_t *bytes, int i) {
    return bytes[i % 16] >> (i / 16 * 4) & 15;
}

template <typename Block> DEVICE uint32_t five_bits_of(const Block &block, int i) {
    return nibble_of(block.q, i) | (block.high[i / 8] >> i % 8 & 1) << 4;
}

/* Of 256 weights, in 64 bytes. */
DEVICE uint32_t two_bits_of(const uint8_t *bytes, int i) {
    return bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
}

/* One half scales each block of 32. */
template <typename Self, typename FileBlock> struct ScaledFormat {
    typedef FileBlock Block;
    typedef uint16_t Side;
    enum { WEIGHTS = 32, HEADER_BYTES = 16, FOLDS = false };

    DEVICE float weight(const Block &block, int i) {
        return half_value(block.d) * (float)((int)Self::code(block, i) - Self::ZERO);
    }
    DEVICE void write_header(const Block *blocks, uint32_t count, uint8_t *headers, int row) {
        for (uint32_t i = 0; i < count; i++) ((uint16_t *)headers)[8 * row + i] = blocks[i].d;
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int span, int t) {
        return ((const uint16_t *)headers)[8 * row + 4 * span + t];
    }
    DEVICE half2 scales(Side d, int, int) { return __half2half2(__ushort_as_half(d)); }
    DEVICE half2 apply(half2 codes, half2 d, int) { return __hmul2(codes, d); }
};

struct Q8_0 : ScaledFormat<Q8_0, BlockQ8_0> {
    enum { BITS = 8, ZERO = 128 };
    DEVICE uint32_t code(const BlockQ8_0 &block, int i) { return block.q[i] + ZERO; }
};

struct Q4_0 : ScaledFormat<Q4_0, BlockQ4_0> {
    enum { BITS = 4, ZERO = 8 };
    DEVICE uint32_t code(const BlockQ4_0 &block, int i) { return nibble_of(block.q, i); }
};

struct Q5_0 : ScaledFormat<Q5_0, BlockQ5_0> {
    enum { BITS = 5, ZERO = 16 };
    DEVICE uint32_t code(const BlockQ5_0 &block, int i) { return five_bits_of(block, i); }
};

/* A code chooses one of sixteen uneven levels, which are bytes less ZERO. */
template <typename Self, typename FileBlock> struct LevelFormat : ScaledFormat<Self, FileBlock> {
    enum { BITS = 4, ZERO = 128 };

    DEVICE uint32_t levels(uint32_t nibbles) {
        return choose_levels(nibbles, {0x3F2D1801, 0x766A5D4F, 0xA6998D81, 0xF1D9C5B5});
    }
    DEVICE float weight(const FileBlock &block, int i) {
        return Self::scale(block, i / 32) * (float)((int)(levels(Self::code(block, i)) & 255) - ZERO);
    }
};

struct IQ4_NL : LevelFormat<IQ4_NL, BlockIQ4_NL> {
    DEVICE uint32_t code(const Block &block, int i) { return nibble_of(block.q, i); }
    DEVICE float scale(const Block &block, int) { return half_value(block.d); }
};

/* Packed as IQ4_NL. */
struct IQ4_XS : LevelFormat<IQ4_XS, BlockIQ4_XS> {
    enum { WEIGHTS = 256 };
    DEVICE uint32_t code(const Block &block, int i) { return nibble_of(block.q[i / 32], i % 32); }
    DEVICE float scale(const Block &block, int group) {
        int low = block.low_scales[group / 2] >> group % 2 * 4 & 15,
            high = block.high_scales[group / 4] >> group % 4 * 2 & 3;
        return half_value(block.d) * (float)((low | high << 4) - 32);
    }
    DEVICE void write_header(const Block *block, uint32_t, uint8_t *headers, int row) {
        for (int i = 0; i < 8; i++) ((half *)headers)[8 * row + i] = scale(*block, i);
    }
};

/* A code is an E2M1 float, and its level twice that. */
struct FloatLevels {
    enum { BITS = 4, ZERO = 128, FOLDS = false };

    DEVICE uint32_t levels(uint32_t nibbles) {
        return choose_levels(nibbles, {0x83828180, 0x8C888684, 0x7D7E7F80, 0x74787A7C});
    }
    DEVICE float level(uint32_t code) { return (float)((int)(levels(code) & 255) - ZERO); }
};

/* The header has each group's exponent. */
struct MXFP4 : FloatLevels {
    typedef BlockMXFP4 Block;
    typedef uint8_t Side;
    enum { WEIGHTS = 32, HEADER_BYTES = 8 };

    DEVICE float scale(uint32_t exponent) { return __uint_as_float(exponent << 23) / 2; }
    DEVICE uint32_t code(const Block &block, int i) { return nibble_of(block.q, i); }
    DEVICE float weight(const Block &block, int i) { return scale(block.exponent) * level(code(block, i)); }
    DEVICE void write_header(const Block *blocks, uint32_t count, uint8_t *headers, int row) {
        for (uint32_t i = 0; i < count; i++) headers[8 * row + i] = blocks[i].exponent;
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int span, int t) {
        return headers[8 * row + 4 * span + t];
    }
    DEVICE half2 scales(Side exponent, int, int) { return __float2half2_rn(scale(exponent)); }
    DEVICE half2 apply(half2 codes, half2 scale, int) { return __hmul2(codes, scale); }
};

/* The header has an E4M3 for each 16 weights. Seven bits up, that is a half 256 times too small. */
struct NVFP4 : FloatLevels {
    typedef BlockNVFP4 Block;
    typedef uint16_t Side;
    enum { WEIGHTS = 64, HEADER_BYTES = 16 };

    DEVICE uint8_t field(const Block &block, int run) {
        return block.scales[run] == 0x7F ? 0 : block.scales[run] & 0x7F;
    }
    DEVICE uint32_t code(const Block &block, int i) { return block.q[i / 16][i % 8] >> (i / 8 % 2 * 4) & 15; }
    DEVICE float weight(const Block &block, int i) {
        return half_value(field(block, i / 16) << 7) * 128 * level(code(block, i));
    }
    DEVICE void write_header(const Block *blocks, uint32_t count, uint8_t *headers, int row) {
        for (uint32_t i = 0; i < 4 * count; i++) headers[16 * row + i] = field(blocks[i / 4], i % 4);
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int span, int t) {
        return ((const Side *)headers)[8 * row + 4 * span + t];
    }
    DEVICE half2 scales(Side side, int, int) {
        return __hmul2(as_halves(__byte_perm(side, 0, 0x4140) << 7), __float2half2_rn(128));
    }
    DEVICE half2 apply(half2 codes, half2 pair, int p) { return __hmul2(codes, of_pair(pair, p)); }
};

/* Each block of 32 has a scale and a base. */
template <typename Self, typename FileBlock> struct BasedFormat {
    typedef FileBlock Block;
    typedef uint32_t Side;
    enum { WEIGHTS = 32, ZERO = 0, HEADER_BYTES = 32, FOLDS = false };

    DEVICE float weight(const Block &block, int i) {
        return half_value(block.d) * (float)Self::code(block, i) + half_value(block.base);
    }
    DEVICE void write_header(const Block *blocks, uint32_t count, uint8_t *headers, int row) {
        for (uint32_t i = 0; i < count; i++)
            ((ushort2 *)headers)[8 * row + i] = {blocks[i].d, blocks[i].base};
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int span, int t) {
        return ((const Side *)headers)[8 * row + 4 * span + t];
    }
    DEVICE half2 scales(Side side, int, int) { return as_halves(side); }
    DEVICE half2 apply(half2 codes, half2 pair, int) {
        return __hfma2(codes, __low2half2(pair), __high2half2(pair));
    }
};

struct Q4_1 : BasedFormat<Q4_1, BlockQ4_1> {
    enum { BITS = 4 };
    DEVICE uint32_t code(const Block &block, int i) { return nibble_of(block.q, i); }
};

struct Q5_1 : BasedFormat<Q5_1, BlockQ5_1> {
    enum { BITS = 5 };
    DEVICE uint32_t code(const Block &block, int i) { return five_bits_of(block, i); }
};

/* Each group has a six-bit scale and minimum. The header is the block's own first 16 bytes. */
template <typename Self, typename FileBlock> struct AffineFormat {
    typedef FileBlock Block;
    typedef uint4 Side;
    enum { WEIGHTS = 256, ZERO = 0, HEADER_BYTES = 16, FOLDS = true };

    DEVICE uint32_t nibble(const Block &block, int i) {
        return block.q[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15;
    }
    /* Scale in the low half, minimum in the high one. */
    DEVICE uint32_t scale_and_min(Side side, int span, int t) {
        uint32_t bytes = __byte_perm(side.y, side.z, 0x0400 + 0x0101 * t), nibbles = side.w >> 8 * t & 0xFF;
        return span ? (nibbles * 0x1001 & 0x000F000F) | (bytes >> 2 & 0x00300030) : bytes & 0x003F003F;
    }
    DEVICE float weight(const Block &block, int i) {
        uint32_t pair = scale_and_min(load_as<uint4>(&block), i / SPAN_WIDTH, i / GROUP_WIDTH % 4);
        return half_value(block.d) * (float)(pair & 63) * (float)Self::code(block, i) -
               half_value(block.dmin) * (float)(pair >> 16);
    }
    /* `fold` divides by d. Where that is as good as zero, the groups' scales are zeroed instead. */
    DEVICE void write_header(const Block *block, uint32_t, uint8_t *headers, int row) {
        Side side = load_as<uint4>(block);
        if (fabsf(half_value(block->dmin)) >= fabsf(half_value(block->d)) * 0x1p24f) {
            uint32_t d = half_value(block->dmin) == 0 ? __half_as_ushort(1.0f) : block->dmin;
            side = {(side.x & 0xFFFF0000) | d, 0, side.z, side.w & 0xF0F0F0F0};
        }
        ((uint4 *)headers)[row] = side;
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int, int) { return ((const uint4 *)headers)[row]; }
    DEVICE half2 integers(Side side, int span, int t) {
        return __hsub2(as_halves(scale_and_min(side, span, t) | TWO_1024S), as_halves(TWO_1024S));
    }
    DEVICE half2 scales(Side side, int span, int t) {
        return __hmul2(integers(side, span, t), as_halves(side.x));
    }
    DEVICE float unit_factor(Side side) { return __low2float(as_halves(side.x)) * 0x1p15f; }
    DEVICE Fold fold(Side side, int span, int t) {
        float minimum = -__high2float(as_halves(side.x)) * reciprocal(unit_factor(side));
        half2 pair = __hmul2(integers(side, span, t), __floats2half2_rn(0x1p9f, minimum));
        return {__low2half2(pair), __hmul2(__low2half2(pair), __float2half2_rn(0x1p-4f)), __high2half2(pair)};
    }
    DEVICE half2 apply(half2 codes, half2 pair, int) {
        return __hfma2(codes, __low2half2(pair), __hneg2(__high2half2(pair)));
    }
};

struct Q4_K : AffineFormat<Q4_K, BlockQ4_K> {
    enum { BITS = 4 };
    DEVICE uint32_t code(const BlockQ4_K &block, int i) { return nibble(block, i); }
};

struct Q5_K : AffineFormat<Q5_K, BlockQ5_K> {
    enum { BITS = 5 };
    DEVICE uint32_t code(const BlockQ5_K &block, int i) {
        return nibble(block, i) | (block.high[i % 32] >> (i / 32) & 1) << 4;
    }
};

/* Each 16 weights have a signed scale. The headers are every row's 16 scales, then every row's d. */
template <typename Self, typename FileBlock> struct SignedFormat {
    typedef FileBlock Block;
    typedef ushort2 Side;
    enum { WEIGHTS = 256, HEADER_BYTES = 18, FOLDS = true };

    DEVICE float weight(const Block &block, int i) {
        return half_value(block.d) * (float)Self::scale(block, i / 16) *
               (float)((int)Self::code(block, i) - Self::ZERO);
    }
    DEVICE void write_header(const Block *block, uint32_t, uint8_t *headers, int row) {
        for (int i = 0; i < 16; i++) headers[16 * row + i] = (uint8_t)(Self::scale(*block, i) + 128);
        ((uint16_t *)(headers + 16 * TILE_ROWS))[row] = block->d;
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int span, int t) {
        const uint16_t *pairs = (const uint16_t *)headers;
        return {pairs[8 * row + 4 * span + t], pairs[8 * TILE_ROWS + row]};
    }
    DEVICE half2 scales(Side side, int, int) {
        half2 pair = __hsub2(as_halves(__byte_perm(side.x, TWO_1024S, 0x5150)), __float2half2_rn(1024 + 128));
        return __hmul2(pair, __half2half2(__ushort_as_half(side.y)));
    }
    DEVICE float unit_factor(Side side) { return half_value(side.y) * 0x1p16f; }
    DEVICE Fold fold(Side side, int, int) {
        const uint32_t TWO_16384S = 0x74007400; /* whose low bits count in sixteens */
        half2 raised =
            __hsub2(as_halves(__byte_perm(side.x, TWO_16384S, 0x5150)), __float2half2_rn(16384 + 16 * 128));
        return {__hmul2(raised, __float2half2_rn(16)), raised,
                __hmul2(raised, __float2half2_rn(Self::ZERO * -0x1p-20f))};
    }
    DEVICE half2 apply(half2 codes, half2 pair, int p) { return __hmul2(codes, of_pair(pair, p)); }
};

struct Q6_K : SignedFormat<Q6_K, BlockQ6_K> {
    enum { BITS = 6, ZERO = 32 };
    DEVICE uint32_t code(const Block &block, int i) {
        int h = i / 128, p = i / 32 % 4, j = i % 32;
        return (block.low[64 * h + 32 * (p % 2) + j] >> (p / 2 * 4) & 15) |
               (block.high[32 * h + j] >> 2 * p & 3) << 4;
    }
    DEVICE int scale(const Block &block, int i) { return block.scales[i]; }
};

struct Q3_K : SignedFormat<Q3_K, BlockQ3_K> {
    enum { BITS = 3, ZERO = 4 };
    DEVICE uint32_t code(const Block &block, int i) {
        return two_bits_of(block.q, i) | (block.high[i % 32] >> i / 32 & 1) << 2;
    }
    DEVICE int scale(const Block &block, int i) {
        return ((block.low_scales[i % 8] >> i / 8 * 4 & 15) | (block.high_scales[i % 4] >> i / 4 * 2 & 3)
                                                                  << 4) -
               32;
    }
};

/* Each 16 weights have a scale and a minimum in one byte. The headers are every row's 16 bytes, then every
 * row's d and dmin. */
struct Q2_K {
    typedef BlockQ2_K Block;
    typedef uint2 Side;
    enum { WEIGHTS = 256, BITS = 2, ZERO = 0, HEADER_BYTES = 20, FOLDS = false };
    struct Scales {
        half2 scales, mins;
    };

    DEVICE uint32_t code(const Block &block, int i) { return two_bits_of(block.q, i); }
    DEVICE float weight(const Block &block, int i) {
        uint8_t both = block.scales[i / 16];
        return half_value(block.d) * (float)(both & 15) * (float)code(block, i) -
               half_value(block.dmin) * (float)(both >> 4);
    }
    DEVICE void write_header(const Block *block, uint32_t, uint8_t *headers, int row) {
        for (int i = 0; i < 16; i++) headers[16 * row + i] = block->scales[i];
        ((ushort2 *)(headers + 16 * TILE_ROWS))[row] = {block->d, block->dmin};
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int span, int t) {
        return {((const uint16_t *)headers)[8 * row + 4 * span + t],
                ((const uint32_t *)headers)[4 * TILE_ROWS + row]};
    }
    DEVICE Scales scales(Side side, int, int) {
        uint32_t bytes = __byte_perm(side.x, 0, 0x4140);
        half2 scales = __hsub2(as_halves(and_or(bytes, 0x000F000F, TWO_1024S)), as_halves(TWO_1024S));
        half2 mins = __hsub2(as_halves(and_or(bytes, 0x00F000F0, TWO_64S)), as_halves(TWO_64S));
        return {__hmul2(scales, __low2half2(as_halves(side.y))),
                __hmul2(mins, __high2half2(as_halves(side.y)))};
    }
    DEVICE half2 apply(half2 codes, Scales s, int p) {
        return __hfma2(codes, of_pair(s.scales, p), __hneg2(of_pair(s.mins, p)));
    }
};

/* Weight = d (code - 1). The header has a d for each RUN weights. */
template <typename Self, typename FileBlock, int BLOCK_WEIGHTS, int RUN = SPAN_WIDTH> struct TernaryFormat {
    typedef FileBlock Block;
    typedef uint16_t Side;
    enum {
        WEIGHTS = BLOCK_WEIGHTS,
        BITS = 2,
        ZERO = 1,
        RUNS = UNIT_WIDTH / RUN,
        HEADER_BYTES = 2 * RUNS,
        FOLDS = false
    };

    DEVICE float weight(const Block &block, int i) {
        return half_value(block.d) * (float)((int)Self::code(block, i) - 1);
    }
    DEVICE void write_header(const Block *blocks, uint32_t count, uint8_t *headers, int row) {
        for (uint32_t i = 0; i * RUN < count * WEIGHTS; i++)
            ((Side *)headers)[RUNS * row + i] = blocks[i * RUN / WEIGHTS].d;
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int span, int t) {
        return ((const Side *)headers)[RUNS * row + (span * SPAN_WIDTH + t * GROUP_WIDTH) / RUN];
    }
    DEVICE half2 scales(Side d, int, int) { return __half2half2(__ushort_as_half(d)); }
    DEVICE half2 apply(half2 codes, half2 d, int) { return __hmul2(codes, d); }
};

struct Q2_0 : TernaryFormat<Q2_0, BlockQ2_0, 64, 64> {
    DEVICE uint32_t code(const Block &block, int i) { return block.q[i / 4] >> i % 4 * 2 & 3; }
};

/* The next is packed as this one. */
struct PQ2_0 : TernaryFormat<PQ2_0, BlockPQ2_0, 128> {
    DEVICE uint32_t code(const Block &block, int i) { return block.q[i / 4] >> i % 4 * 2 & 3; }
};

struct TQ2_0 : TernaryFormat<TQ2_0, BlockTQ2_0, 256> {
    DEVICE uint32_t code(const Block &block, int i) { return two_bits_of(block.q, i); }
};

template <typename Block> DEVICE uint32_t trit_of(const Block &block, uint32_t i) {
    const uint8_t *bytes = block.first;
    uint32_t count = sizeof block.first;
    if (i >= 5 * count) {
        i -= 5 * count, bytes = block.second, count = sizeof block.second;
        if (i >= 5 * count) i -= 5 * count, bytes = block.last, count = sizeof block.last;
    }
    const uint64_t POWERS_OF_3 = 0x511B090301;
    return (uint8_t)(bytes[i % count] * (POWERS_OF_3 >> i / count * 8)) * 3 >> 8;
}

/* Five codes go into a byte, as the first digits in base 3 of a fraction of 256. A group has three pairs of
 * such bytes, for its first 15 pairs of codes. For each span, the header has d and then each group's last
 * pair. */
template <typename Self, typename FileBlock, int BLOCK_WEIGHTS>
struct TritFormat : TernaryFormat<Self, FileBlock, BLOCK_WEIGHTS> {
    typedef uint32_t Side;
    enum { BITS = TRITS, HEADER_BYTES = 8, DIGITS = 5, LAST_PAIR = 15 };

    DEVICE uint32_t code(const FileBlock &block, int i) { return trit_of(block, i); }

    /* Of a lane's three words, the last is shared by its two rows. */
    DEVICE int place_of(int r, int pair_of_bytes) {
        return pair_of_bytes < 2 ? 2 * r + pair_of_bytes : 4 + r;
    }

    DEVICE void pack_group(const FileBlock &block, int first, int r, uint32_t *words) {
#pragma unroll
        for (int byte = 0; byte < 6; byte++) {
            uint32_t number = 0, place = 2 * place_of(r, byte / 2) + byte % 2;
            for (int k = 0; k < DIGITS; k++)
                number = 3 * number + code(block, first + 2 * (byte / 2 * DIGITS + k) + byte % 2);
            words[place / 4] |= (number * 256 + 242) / 243 << place % 4 * 8;
        }
    }
    DEVICE void write_header(const FileBlock *blocks, uint32_t count, uint8_t *headers, int row) {
        for (uint32_t first = 0; first < count * BLOCK_WEIGHTS; first += SPAN_WIDTH) {
            const FileBlock &block = blocks[first / BLOCK_WEIGHTS];
            uint32_t side = block.d;
            for (int i = 0; i < 8; i++)
                side |= code(block, first % BLOCK_WEIGHTS + i / 2 * GROUP_WIDTH + 2 * LAST_PAIR + i % 2)
                        << (16 + 2 * i);
            ((Side *)headers)[2 * row + first / SPAN_WIDTH] = side;
        }
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int span, int) {
        return ((const Side *)headers)[2 * row + span];
    }
    DEVICE half2 scales(Side side, int, int) {
        return __low2half2(as_halves(side));
    }

    /* Tripling a fraction brings its next digit into the byte above. */
    DEVICE half2 pair(const uint32_t *words, int r, Side side, int p) {
        int place = place_of(r, p / DIGITS), digit = p % DIGITS;
        uint32_t codes;
        if (p == LAST_PAIR) {
            uint32_t last = side >> (16 + lane_id() % 4 * 4);
            codes = and_or((last & 15) * 0x4001, 0x00030003, TWO_1024S);
        } else {
            uint32_t fractions = __byte_perm(words[place / 2], 0, place % 2 ? 0x4342 : 0x4140);
            fractions = fractions * (uint32_t)(0x511B090301 >> 8 * digit & 255) & 0x00FF00FF;
            codes = __byte_perm(3 * fractions, TWO_1024S, 0x5351);
        }
        return __hsub2(as_halves(codes), __float2half2_rn(1024 + 1));
    }
};

struct PTQ1_0 : TritFormat<PTQ1_0, BlockPTQ1_0, 128> {};

/* Packed as that one. */
struct TQ1_0 : TritFormat<TQ1_0, BlockTQ1_0, 256> {};

/* The same header, for weights of d (2 code - 1). */
struct Q1_0 : TernaryFormat<Q1_0, BlockQ1_0, 128> {
    enum { BITS = 1, ZERO = 0 };
    DEVICE uint32_t code(const Block &block, int i) { return block.q[i / 8] >> i % 8 & 1; }
    DEVICE float weight(const Block &block, int i) {
        return code(block, i) ? half_value(block.d) : -half_value(block.d);
    }
    DEVICE half2 apply(half2 codes, half2 d, int) { return __hfma2(codes, __hadd2(d, d), __hneg2(d)); }
};
