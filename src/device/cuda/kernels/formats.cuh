/* Weight formats on the GPU. A format is one struct here and one line in with_format; the kernels that pack,
 * look up and multiply weights are shared.
 *
 * A unit holds TILE_ROWS rows of UNIT_WIDTH weights, in as many bytes as the file gives them: the codes of
 * its two spans of 128 weights, then a header per row. In each span, lane 4 g + t of a warp owns the group of
 * 32 weights from 32 t on, in rows g and g + 8. A product may take its inputs in any order, so the lane feeds
 * the tensor cores from its own group alone, and decodes one scale for 32 weights.
 *
 * A format gives:
 *   Block, WEIGHTS     the file's block, and the weights in it
 *   BITS, ZERO         a code's size (4, 5, 6, 8, or 16 for a half), and the code that means 0
 *   code, weight       weight i of a block, as a code and exactly
 *   HEADER_BYTES       the rest of a row's UNIT_WIDTH weights
 *   write_header       copies it there from the row's `count` blocks
 *   Side, read_side    what a lane loads from it for one group
 *   scales, apply      decodes that, and turns pair p of the group's codes into weights */
#pragma once

#include "device/cuda/kernels/common.cuh"

extern "C" {
#include "quant/blocks.h"
}

enum { SPAN_WIDTH = 128, GROUP_WIDTH = 32 };

DEVICE float half_value(uint16_t bits) {
    return __half2float(__ushort_as_half(bits));
}

DEVICE uint32_t and_or(uint32_t value, uint32_t mask, uint32_t others) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(value), "r"(mask), "r"(others));
    return result;
}

/* Halves whose low ten bits count in ones, and whose bits 4 to 9 do. */
static const uint32_t TWO_1024S = 0x64006400, TWO_64S = 0x54005400;

/* Tensor cores take halves, so floats are packed as halves: one for each 16 bits that the file gives them. */
template <typename Self, typename Element> struct FloatFormat {
    typedef Element Block;
    typedef uint32_t Side;
    enum { WEIGHTS = 1, BITS = 16, ZERO = 0, HEADER_BYTES = 0 };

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

/* One half scales each block of 32. */
template <typename Self, typename FileBlock> struct ScaledFormat {
    typedef FileBlock Block;
    typedef uint16_t Side;
    enum { WEIGHTS = 32, HEADER_BYTES = 16 };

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
    DEVICE uint32_t code(const BlockQ4_0 &block, int i) { return block.q[i % 16] >> (i / 16 * 4) & 15; }
};

/* Each group has a six-bit scale and minimum. The header is the block's own first 16 bytes. */
template <typename Self, typename FileBlock> struct AffineFormat {
    typedef FileBlock Block;
    typedef uint4 Side;
    enum { WEIGHTS = 256, ZERO = 0, HEADER_BYTES = 16 };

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
    DEVICE void write_header(const Block *block, uint32_t, uint8_t *headers, int row) {
        ((uint4 *)headers)[row] = load_as<uint4>(block);
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int, int) { return ((const uint4 *)headers)[row]; }
    DEVICE half2 scales(Side side, int span, int t) {
        half2 pair = __hsub2(as_halves(scale_and_min(side, span, t) | TWO_1024S), as_halves(TWO_1024S));
        return __hmul2(pair, as_halves(side.x));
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

/* The headers are every row's 16 scales, then every row's d. */
struct Q6_K {
    typedef BlockQ6_K Block;
    typedef ushort2 Side;
    enum { WEIGHTS = 256, BITS = 6, ZERO = 32, HEADER_BYTES = 18 };

    DEVICE uint32_t code(const Block &block, int i) {
        int h = i / 128, p = i / 32 % 4, j = i % 32;
        return (block.low[64 * h + 32 * (p % 2) + j] >> (p / 2 * 4) & 15) |
               (block.high[32 * h + j] >> 2 * p & 3) << 4;
    }
    DEVICE float weight(const Block &block, int i) {
        return half_value(block.d) * (float)block.scales[i / 16] * (float)((int)code(block, i) - ZERO);
    }
    DEVICE void write_header(const Block *block, uint32_t, uint8_t *headers, int row) {
        for (int i = 0; i < 16; i++) headers[16 * row + i] = (uint8_t)(block->scales[i] + 128);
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
    DEVICE half2 apply(half2 codes, half2 pair, int p) {
        return __hmul2(codes, p < 8 ? __low2half2(pair) : __high2half2(pair));
    }
};

/* Calls `use` with a value of the format's struct. Once PACKED, every float format is F16. */
#pragma nv_exec_check_disable
template <bool PACKED = false, typename Use> SHARED_WITH_HOST void with_format(Format format, Use use) {
    switch (format) {
    case FORMAT_F32:
        if constexpr (!PACKED) return use(F32());
        [[fallthrough]];
    case FORMAT_BF16:
        if constexpr (!PACKED) return use(BF16());
        [[fallthrough]];
    case FORMAT_F16: return use(F16());
    case FORMAT_Q8_0: return use(Q8_0());
    case FORMAT_Q4_0: return use(Q4_0());
    case FORMAT_Q4_K: return use(Q4_K());
    case FORMAT_Q5_K: return use(Q5_K());
    case FORMAT_Q6_K: return use(Q6_K());
    default: return; /* the device refuses these */
    }
}

/* ---- Codes ----
 * A group's 32 codes take BITS words. Codes 2 p and 2 p + 1 are pair p, and become one half2. Bytes lie in
 * order. So do halves, but in every other word, between those of the lane's other row. Narrower codes keep a
 * pair 16 bits apart: their low nibbles in words 0 to 3, and the bits above in the words after, placed so
 * that one shift brings them next to the nibbles of two pairs. */

struct HighBits {
    int word, shift;
};

template <int BITS> DEVICE HighBits high_bits_of(int p) {
    constexpr int SIZE = BITS > 4 ? BITS - 4 : 1, PER_BYTE = 4 / SIZE;
    int couple = p / 2 % (2 * PER_BYTE);
    return {4 + p / 2 / (2 * PER_BYTE), couple % PER_BYTE * SIZE + couple / PER_BYTE * 8};
}

template <int BITS> DEVICE void put_code(uint32_t *words, int i, uint32_t code) {
    int p = i / 2, side = i % 2 * 16;
    if constexpr (BITS == 16) {
        words[2 * p] |= code << side;
    } else if constexpr (BITS == 8) {
        words[i / 4] |= code << (i % 4 * 8);
    } else {
        words[p / 4] |= (code & 15) << (side + p % 4 * 4);
        HighBits high = high_bits_of<BITS>(p);
        if constexpr (BITS > 4) words[high.word] |= code >> 4 << (side + high.shift + p % 2 * 4);
    }
}

/* Pair p less ZERO. The codes are laid into the mantissas of two halves, which costs no conversion. */
template <int BITS, int ZERO> DEVICE half2 get_pair(const uint32_t *words, int p) {
    if constexpr (BITS == 16) {
        return as_halves(words[2 * p]);
    } else if constexpr (BITS == 8) {
        uint32_t bits = __byte_perm(words[p / 2], TWO_1024S, p % 2 ? 0x5352 : 0x5150);
        return __hsub2(as_halves(bits), __float2half2_rn(1024 + ZERO));
    } else {
        int odd = p % 2;
        uint32_t bits = odd ? TWO_64S : TWO_1024S;
        if constexpr (BITS > 4) {
            HighBits high = high_bits_of<BITS>(p);
            uint32_t word = words[high.word], mask = ((1u << BITS) - 16) * 0x10001;
            bits = and_or(high.shift < 4 ? word << (4 - high.shift) : word >> (high.shift - 4),
                          mask << 4 * odd, bits);
        }
        bits = and_or(words[p / 4] >> (p / 2 % 2 * 8), 0x000F000Fu << 4 * odd, bits);
        return __hsub2(as_halves(bits), __float2half2_rn((odd ? 64 : 1024) + ZERO));
    }
}

/* One lane's share of a span: a group of row g, then one of row g + 8. In memory, the lanes' words are
 * interleaved four at a time, and two at a time for any that remain. */
template <typename F> struct Span {
    enum {
        WORDS = 2 * F::BITS,
        BYTES = WORDS * 4 * WARP,
        UNIT_BYTES = 2 * BYTES + TILE_ROWS * F::HEADER_BYTES
    };
    uint32_t words[WORDS];
    typename F::Side sides[2];
    half2 scales[2];

    DEVICE int first_word(int r) { return F::BITS == 16 ? r : r * F::BITS; }

    DEVICE uint32_t word_offset(int word, uint32_t lane) {
        return word / 4 * 16 * WARP + lane * (word < WORDS / 4 * 4 ? 16 : 8) + word % 4 * 4;
    }

    METHOD void load(const uint8_t *unit, int span) {
        uint32_t lane = lane_id();
#pragma unroll
        for (int i = 0; i < WORDS; i += 4) {
            const uint8_t *from = unit + span * BYTES + word_offset(i, lane);
            if (i + 4 <= WORDS) {
                uint4 four = load_as<uint4>(from);
                words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
            } else {
                uint2 two = load_as<uint2>(from);
                words[i] = two.x, words[i + 1] = two.y;
            }
        }
        for (int r = 0; r < 2; r++)
            sides[r] = F::read_side(unit + 2 * BYTES, lane / 4 + 8 * r, span, lane % 4);
    }

    /* Apart from `load`, so that a kernel can do other work while the bytes arrive. */
    METHOD void decode_scales(int span) {
        for (int r = 0; r < 2; r++) scales[r] = F::scales(sides[r], span, lane_id() % 4);
    }

    METHOD uint32_t weights(int r, int p) const {
        return as_bits(F::apply(get_pair<F::BITS, F::ZERO>(words + first_word(r), p), scales[r], p));
    }

    /* The A operand of step j < 8. B must hold pairs 2 j and 2 j + 1 of the same group of inputs. */
    METHOD uint4 fragment(int j) const {
        return {weights(0, 2 * j), weights(1, 2 * j), weights(0, 2 * j + 1), weights(1, 2 * j + 1)};
    }
};
