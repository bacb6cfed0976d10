/* How codes lie in a unit, and how a lane turns its share of them into the tensor cores' operands.
 *
 * A group's 32 codes take BITS words. Codes 2 p and 2 p + 1 are pair p, and become one half2. Bytes lie in
 * order. So do halves, but in every other word, between those of the lane's other row. Narrower codes keep a
 * pair 16 bits apart, placed so that few shifts and masks bring it to bit 0 or bit 4 of each half. */
#pragma once

#include <type_traits>

#include "device/cuda/kernels/format_table.cuh"

template <int BITS> DEVICE void put_code(uint32_t *words, int i, uint32_t code) {
    int p = i / 2, side = i % 2 * 16;
    if constexpr (BITS == 16) {
        words[2 * p] |= code << side;
    } else if constexpr (BITS == 8) {
        words[i / 4] |= code << (i % 4 * 8);
    } else {
        for (Field field : fields_of(BITS, p).of)
            if (field.count)
                words[field.word] |= (code >> field.first & ((1 << field.count) - 1)) << (side + field.at);
    }
}

/* Lays pair p of narrow codes into the mantissas of two halves, which costs no conversion. */
template <int BITS> DEVICE half2 lay_pair(const uint32_t *words, int p, uint32_t exponents) {
    Fields fields = fields_of(BITS, p);
    for (Field field : fields.of) {
        if (!field.count) continue;
        int to = field.first + 4 * fields.raised;
        uint32_t word = words[field.word], mask = ((1u << field.count) - 1) * 0x10001 << to;
        exponents =
            and_or(to > field.at ? word << (to - field.at) : word >> (field.at - to), mask, exponents);
    }
    return as_halves(exponents);
}

/* Pair p less ZERO. */
template <typename F> DEVICE half2 get_pair(const uint32_t *words, int p) {
    constexpr int BITS = F::BITS, ZERO = F::ZERO;
    if constexpr (BITS == 16) {
        return as_halves(words[2 * p]);
    } else if constexpr (BITS == 8) {
        uint32_t bits = __byte_perm(words[p / 2], TWO_1024S, p % 2 ? 0x5352 : 0x5150);
        return __hsub2(as_halves(bits), __float2half2_rn(1024 + ZERO));
    } else if constexpr (std::is_base_of_v<FloatLevels, F>) {
        return twice_e2m1(words[p / 4], p % 4);
    } else if constexpr (ZERO >= 1 << BITS) { /* no code, so a level */
        uint32_t both =
            __byte_perm(F::levels(words[p / 4]), F::levels(words[p / 4] >> 16), 0x0400 + 0x0101 * (p % 4));
        return __hsub2(as_halves(and_or(both, 0x00FF00FF, TWO_1024S)), __float2half2_rn(1024 + ZERO));
    } else {
        bool raised = fields_of(BITS, p).raised;
        return __hsub2(lay_pair<BITS>(words, p, raised ? TWO_64S : TWO_1024S),
                       __float2half2_rn((raised ? 64 : 1024) + ZERO));
    }
}

template <typename F> constexpr bool ON_GRID = std::is_base_of_v<OnGrid, F>;

/* One lane's share of a span: a group of row g, then one of row g + 8. In memory, the lanes' words are
 * interleaved four at a time, then two, then one. A FOLDED span leaves out each row's
 * `factor`. */
template <typename F, bool FOLDED = false> struct Span {
    enum {
        WORDS = F::BITS == TRITS ? 3 : 2 * F::BITS,
        BYTES = WORDS * 4 * WARP,
        UNIT_BYTES = 2 * BYTES + TILE_ROWS * F::HEADER_BYTES
    };
    uint32_t words[WORDS];
    typename F::Side sides[2];
    decltype(F::scales({}, 0, 0)) scales[2];
    Fold folds[2];

    DEVICE int first_word(int r) { return F::BITS == 16 ? r : r * F::BITS; }

    DEVICE uint32_t word_offset(int word, uint32_t lane) {
        if (WORDS % 2 && word == WORDS - 1) return (word * WARP + lane) * 4;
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
        if (WORDS % 2)
            words[WORDS - 1] = load_as<uint32_t>(unit + span * BYTES + word_offset(WORDS - 1, lane));
        for (int r = 0; r < 2; r++)
            sides[r] = F::read_side(unit + 2 * BYTES, lane / 4 + 8 * r, span, lane % 4);
    }

    /* Apart from `load`, so that a kernel can do other work while the bytes arrive. */
    METHOD void decode_scales(int span) {
        for (int r = 0; r < 2; r++) {
            if constexpr (FOLDED)
                folds[r] = F::fold(sides[r], span, lane_id() % 4);
            else if constexpr (ON_GRID<F>)
                scales[r] = F::scales(sides[r], words + first_word(r), span);
            else
                scales[r] = F::scales(sides[r], span, lane_id() % 4);
        }
    }

    METHOD float factor(int r) const {
        if constexpr (FOLDED)
            return F::unit_factor(sides[r]);
        else
            return 1;
    }

    METHOD uint32_t weights(int r, int p) const {
        const uint32_t *group = words + first_word(r);
        if constexpr (FOLDED) {
            half2 scale = fields_of(F::BITS, p).raised ? folds[r].raised_scale : folds[r].scale;
            return as_bits(
                __hfma2(lay_pair<F::BITS>(group, p, 0), of_pair(scale, p), of_pair(folds[r].offset, p)));
        } else if constexpr (ON_GRID<F>) {
            return as_bits(__hmul2(F::pair(group, sides[r].extra, p), of_pair(scales[r], p)));
        } else if constexpr (F::BITS == TRITS) {
            return as_bits(F::apply(F::pair(words, r, sides[r], p), scales[r], p));
        } else {
            return as_bits(F::apply(get_pair<F>(group, p), scales[r], p));
        }
    }

    /* The A operand of step j < 8. B must hold pairs 2 j and 2 j + 1 of the same group of inputs. */
    METHOD uint4 fragment(int j) const {
        return {weights(0, 2 * j), weights(1, 2 * j), weights(0, 2 * j + 1), weights(1, 2 * j + 1)};
    }
};
