/* The IQ formats that take their weights from a grid. A lane keeps its group's fields as the file has them,
 * and looks up eight weights at a time.
 *
 * In place of codes, such a format gives:
 *   EXTRA_BYTES  what a group has besides its BITS words. The headers are every row's eight extras, then
 * every row's d read_group   copies the words from a block, and returns the extra point        weights 8 k to
 * 8 k + 7, as quant/grids.h lays them out fields       the scales of the group's two halves, as two bytes. A
 * field f stands for 2 f + 1 table, UNIT  the levels plus 128, and what they count in */
#pragma once

#include "device/cuda/kernels/common.cuh"

extern "C" {
#include "quant/blocks.h"
#include "quant/grids.h"
}

namespace card {
#define GRID_STORAGE static __device__
#include "quant/grids_iq1.h"
#include "quant/grids_iq2_iq3.h"
} // namespace card

/* The bytes of `table` that the four codes in the low half of `nibbles` choose. */
DEVICE uint32_t choose_levels(uint32_t nibbles, uint4 table) {
    uint32_t within = nibbles & 0x7777;
    return __byte_perm(__byte_perm(table.x, table.y, within), __byte_perm(table.z, table.w, within),
                       (nibbles >> 1 & 0x4444) | 0x3210);
}

DEVICE uint32_t byte_of(uint32_t word, int i) {
    return word >> 8 * i & 255;
}

DEVICE uint32_t with_signs(uint32_t point, uint32_t signs) {
    auto spread = [](uint32_t four) { return (four & 15) * 0x00204081 & 0x01010101; };
    return point | spread(signs) * GRID_SIGN | spread(signs >> 4) * (GRID_SIGN << 4);
}

DEVICE uint32_t with_even_signs(uint32_t point, uint32_t seven) {
    return with_signs(point, (seven & 127) | __popc(seven & 127) << 7);
}

DEVICE uint32_t with_one_sign(uint32_t point, uint32_t sign) {
    return point | (sign & 1) * (0x11111111u * GRID_SIGN);
}

/* From one field, or from two nibbles. */
DEVICE uint32_t same_fields(uint32_t field) {
    return field * 0x101;
}

DEVICE uint32_t nibble_fields(uint32_t byte) {
    return (byte | byte << 4) & 0xF0F;
}

struct OnGrid {};

template <typename Self, typename FileBlock, int WORDS, int EXTRA_BYTES> struct GridFormat : OnGrid {
    typedef FileBlock Block;
    struct Side {
        uint32_t extra;
        uint16_t d;
    };
    enum { WEIGHTS = 256, BITS = WORDS, ZERO = 128, HEADER_BYTES = 8 * EXTRA_BYTES + 2, FOLDS = false };

    DEVICE uint16_t block_scale(const Block &block) { return block.d; }
    DEVICE void write_header(const Block *block, uint32_t, uint8_t *headers, int row) {
        for (int group = 0; group < 8; group++) {
            uint32_t words[WORDS], extra = Self::read_group(*block, group, words);
            for (int i = 0; i < EXTRA_BYTES; i++)
                headers[(8 * row + group) * EXTRA_BYTES + i] = byte_of(extra, i);
        }
        ((uint16_t *)(headers + 8 * EXTRA_BYTES * TILE_ROWS))[row] = Self::block_scale(*block);
    }
    DEVICE Side read_side(const uint8_t *headers, int row, int span, int t) {
        Side side = {0, ((const uint16_t *)(headers + 8 * EXTRA_BYTES * TILE_ROWS))[row]};
        const uint8_t *extra = headers + (8 * row + 4 * span + t) * EXTRA_BYTES;
        if (EXTRA_BYTES == 2) side.extra = load_as<uint16_t>(extra);
        for (int i = 0; EXTRA_BYTES != 2 && i < EXTRA_BYTES; i++) side.extra |= extra[i] << 8 * i;
        return side;
    }
    DEVICE half2 scales(Side side, const uint32_t *words, int) {
        uint32_t odd = __byte_perm(Self::fields(words, side.extra), 0, 0x4140) * 2 + 0x64016401;
        return __hmul2(__hsub2(as_halves(odd), __float2half2_rn(1024)),
                       __half2half2(__ushort_as_half(side.d)));
    }
    /* Pair p of the group, before its scale. */
    DEVICE half2 pair(const uint32_t *words, uint32_t extra, int p) {
        uint32_t levels = choose_levels(Self::point(words, extra, p / 4) >> p % 2 * 16, Self::table());
        uint32_t biased = __byte_perm(levels, 0x64006400, p / 2 % 2 ? 0x5351 : 0x5250);
        return __hfma2(as_halves(biased), __float2half2_rn(Self::UNIT),
                       __float2half2_rn(-(1024 + ZERO) * Self::UNIT));
    }
    DEVICE float weight(const Block &block, int i) {
        uint32_t words[WORDS], extra = Self::read_group(block, i / 32, words);
        half2 both = pair(words, extra, i % 32 / 2);
        float scale = __half2float(__ushort_as_half(Self::block_scale(block))) *
                      (float)(2 * byte_of(Self::fields(words, extra), i / 16 % 2) + 1);
        return scale * (i % 2 ? __high2float(both) : __low2float(both));
    }
};

struct IQ2Levels {
    static constexpr float UNIT = 0.125f;
    DEVICE uint4 table(void) { return {0xAB9988, 0, 0x556778, 0}; }
};

struct IQ2_XXS : GridFormat<IQ2_XXS, BlockIQ2_XXS, 2, 0>, IQ2Levels {
    DEVICE uint32_t read_group(const Block &block, int group, uint32_t *words) {
        return memcpy(words, &block.groups[group], 8), 0;
    }
    DEVICE uint32_t point(const uint32_t *words, uint32_t, int k) {
        return with_even_signs(__ldg(card::grid_iq2_xxs + byte_of(words[0], k)), words[1] >> 7 * k);
    }
    DEVICE uint32_t fields(const uint32_t *words, uint32_t) { return same_fields(words[1] >> 28); }
};

struct IQ2_XS : GridFormat<IQ2_XS, BlockIQ2_XS, 2, 1>, IQ2Levels {
    DEVICE uint32_t read_group(const Block &block, int group, uint32_t *words) {
        return memcpy(words, block.q + 4 * group, 8), block.scales[group];
    }
    DEVICE uint32_t point(const uint32_t *words, uint32_t, int k) {
        uint32_t q = words[k / 2] >> k % 2 * 16;
        return with_even_signs(__ldg(card::grid_iq2_xs + (q & 511)), q >> 9);
    }
    DEVICE uint32_t fields(const uint32_t *, uint32_t extra) { return nibble_fields(extra); }
};

struct IQ2_S : GridFormat<IQ2_S, BlockIQ2_S, 2, 2>, IQ2Levels {
    DEVICE uint32_t read_group(const Block &block, int group, uint32_t *words) {
        memcpy(words, block.points + 4 * group, 4), memcpy(words + 1, block.signs + 4 * group, 4);
        return block.high_points[group] | block.scales[group] << 8;
    }
    DEVICE uint32_t point(const uint32_t *words, uint32_t extra, int k) {
        uint32_t index = byte_of(words[0], k) | (extra >> 2 * k & 3) << 8;
        return with_signs(__ldg(card::grid_iq2_s + index), words[1] >> 8 * k);
    }
    DEVICE uint32_t fields(const uint32_t *, uint32_t extra) { return nibble_fields(extra >> 8); }
};

struct IQ3_XXS : GridFormat<IQ3_XXS, BlockIQ3_XXS, 3, 0> {
    static constexpr float UNIT = 0.5f;
    DEVICE uint4 table(void) { return {0x8E8A8682, 0x9F9A9692, 0x72767A7E, 0x61666A6E}; }
    DEVICE uint32_t read_group(const Block &block, int group, uint32_t *words) {
        return memcpy(words, block.points + 8 * group, 8), memcpy(words + 2, block.rest[group], 4), 0;
    }
    DEVICE uint32_t point(const uint32_t *words, uint32_t, int k) {
        auto four = [&](int i) { return __ldg(card::grid_iq3_xxs + byte_of(words[i / 4], i % 4)); };
        return with_even_signs(four(2 * k) | four(2 * k + 1) << 4, words[2] >> 7 * k);
    }
    DEVICE uint32_t fields(const uint32_t *words, uint32_t) { return same_fields(words[2] >> 28); }
};

struct IQ3_S : GridFormat<IQ3_S, BlockIQ3_S, 3, 2> {
    static constexpr float UNIT = 1;
    DEVICE uint4 table(void) { return {0x87858381, 0x8F8D8B89, 0x797B7D7F, 0x71737577}; }
    DEVICE uint32_t read_group(const Block &block, int group, uint32_t *words) {
        memcpy(words, block.points + 8 * group, 8), memcpy(words + 2, block.signs + 4 * group, 4);
        return block.high_points[group] | (block.scales[group / 2] >> group % 2 * 4 & 15) << 8;
    }
    DEVICE uint32_t point(const uint32_t *words, uint32_t extra, int k) {
        auto four = [&](int i) {
            return __ldg(card::grid_iq3_s + (byte_of(words[i / 4], i % 4) | (extra >> i & 1) << 8));
        };
        return with_signs(four(2 * k) | four(2 * k + 1) << 4, words[2] >> 8 * k);
    }
    DEVICE uint32_t fields(const uint32_t *, uint32_t extra) { return same_fields(extra >> 8); }
};

struct IQ1Levels {
    static constexpr float UNIT = 0.125f;
    DEVICE uint4 table(void) { return {0x898179, 0, 0x877F77, 0}; }
};

struct IQ1_S : GridFormat<IQ1_S, BlockIQ1_S, 1, 2>, IQ1Levels {
    DEVICE uint32_t read_group(const Block &block, int group, uint32_t *words) {
        return memcpy(words, block.points + 4 * group, 4), block.rest[group];
    }
    DEVICE uint32_t point(const uint32_t *words, uint32_t extra, int k) {
        return with_one_sign(__ldg(card::grid_iq1 + (byte_of(words[0], k) | (extra >> 3 * k & 7) << 8)),
                             extra >> 15);
    }
    DEVICE uint32_t fields(const uint32_t *, uint32_t extra) { return same_fields(extra >> 12 & 7); }
};

struct IQ1_M : GridFormat<IQ1_M, BlockIQ1_M, 1, 3>, IQ1Levels {
    DEVICE uint16_t block_scale(const Block &block) {
        uint32_t d = 0;
        for (int i = 0; i < 4; i++) d |= block.scales[i] >> 12 << 4 * i;
        return d;
    }
    DEVICE uint32_t read_group(const Block &block, int group, uint32_t *words) {
        memcpy(words, block.points + 4 * group, 4);
        return block.rest[2 * group] | block.rest[2 * group + 1] << 8 |
               (block.scales[group / 2] >> group % 2 * 6 & 63) << 16;
    }
    DEVICE uint32_t point(const uint32_t *words, uint32_t extra, int k) {
        uint32_t rest = extra >> 4 * k;
        return with_one_sign(__ldg(card::grid_iq1 + (byte_of(words[0], k) | (rest & 7) << 8)), rest >> 3);
    }
    DEVICE uint32_t fields(const uint32_t *, uint32_t extra) { return (extra >> 16 & 7) | extra >> 19 << 8; }
};
