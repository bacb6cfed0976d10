#include "device/cpu/kv_coarse.h"

#include <math.h>
#include <pthread.h>

#include "quant/grids.h"
#include "quant/half.h"

enum { GROUP = 8, PATTERNS = 512 };

typedef float Floats __attribute__((vector_size(16)));
typedef int32_t Flags __attribute__((vector_size(16)));
enum { LANES = sizeof(Floats) / sizeof(float) };

static const int8_t lloyd_levels[16] = {6,  18,  31,  44,  58,  75,  96,  127,
                                        -6, -18, -31, -44, -58, -75, -96, -127};

/* A word of levels has a signed byte for each value, the first lowest. */
static struct {
    Floats magnitudes[PATTERNS / LANES][GROUP], squares[PATTERNS / LANES];
    uint64_t patterns[PATTERNS], negatives[128];
    uint16_t lloyd_pairs[256];
} tables;

static void fill_tables(void) {
    static const uint8_t magnitudes[] = {8, 25, 43};
    for (size_t p = 0; p < PATTERNS; p++) {
        for (size_t i = 0; i < GROUP; i++) {
            uint64_t level = magnitudes[grid_iq2_xs[p] >> grid_nibble(i) & 3];
            tables.magnitudes[p / LANES][i][p % LANES] = (float)level;
            tables.squares[p / LANES][p % LANES] += (float)(level * level);
            tables.patterns[p] |= level << 8 * i;
        }
    }
    for (unsigned seven = 0; seven < 128; seven++)
        for (unsigned i = 0, signs = seven | __builtin_parity(seven) << 7; i < GROUP; i++)
            tables.negatives[seven] |= (uint64_t)(signs >> i & 1) * 255 << 8 * i;
    for (unsigned byte = 0; byte < 256; byte++)
        tables.lloyd_pairs[byte] =
            (uint16_t)((uint8_t)lloyd_levels[byte & 15] | (uint8_t)lloyd_levels[byte >> 4] << 8);
}

static void need_tables(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
}

static size_t word_bytes(KvFormat format) {
    return format == KV_VQ2 ? 2 : 4;
}

static size_t entry_bytes(KvFormat format, size_t width) {
    return ceil_div(width, GROUP) * word_bytes(format);
}

static size_t half_bytes(KvFormat format, size_t width) {
    return PAGE_TOKENS * (entry_bytes(format, width) + sizeof(uint16_t));
}

size_t coarse_page_bytes(const State *s) {
    return half_bytes(s->key_format, s->key_width) + half_bytes(s->value_format, s->value_width);
}

/* No magnitude is zero, so negating a byte carries nothing into the next. */
static uint64_t levels_of(KvFormat format, const uint8_t *word) {
    if (format == KV_VQ2) {
        uint64_t negative = tables.negatives[word[1] >> 1];
        return (tables.patterns[word[0] | (word[1] & 1) << 8] ^ negative) + (negative & 0x0101010101010101);
    }
    const uint16_t *pairs = tables.lloyd_pairs;
    return pairs[word[0]] | (uint64_t)pairs[word[1]] << 16 | (uint64_t)pairs[word[2]] << 32 |
           (uint64_t)pairs[word[3]] << 48;
}

static uint32_t lloyd_word(const float *x) {
    uint32_t word = 0;
    for (size_t i = 0; i < GROUP; i++) {
        uint32_t code = x[i] < 0 ? 8 : 0;
        for (size_t j = 0; j < 7; j++)
            code += 2 * fabsf(x[i]) > (float)(lloyd_levels[j] + lloyd_levels[j + 1]);
        word |= code << 4 * i;
    }
    return word;
}

static Floats lesser(Floats a, Floats b) {
    Flags first = a < b;
    return (Floats)((first & (Flags)a) | (~first & (Flags)b));
}

/* The count of negative levels is even. Where that of the values is odd, the sign that matters least is
 * wrong. */
static uint32_t pattern_word(const float *x) {
    uint32_t signs = 0, best = 0, turned = 0;
    for (size_t i = 0; i < GROUP; i++) signs |= (uint32_t)(x[i] < 0) << i;
    float odd = (float)__builtin_parity(signs), least = INFINITY;
    for (uint32_t run = 0; run < PATTERNS / LANES; run++) {
        Floats dot = tables.magnitudes[run][0] * fabsf(x[0]), smallest = dot;
        for (size_t i = 1; i < GROUP; i++) {
            Floats term = tables.magnitudes[run][i] * fabsf(x[i]);
            dot += term, smallest = lesser(smallest, term);
        }
        Floats errors = tables.squares[run] - 2 * dot + 4 * odd * smallest;
        for (uint32_t lane = 0; lane < LANES; lane++)
            if (errors[lane] < least) least = errors[lane], best = run * LANES + lane;
    }
    least = INFINITY;
    for (uint32_t i = 0; odd > 0 && i < GROUP; i++) {
        float term = tables.magnitudes[best / LANES][i][best % LANES] * fabsf(x[i]);
        if (term < least) least = term, turned = 1 << i;
    }
    return best | ((signs ^ turned) & 127) << 9;
}

static void store_half(KvFormat format, const float *x, size_t width, uint8_t *half, size_t entry) {
    float squares = 0, dot = 0;
    for (size_t i = 0; i < width; i++) squares += x[i] * x[i];
    float factor = squares > 0 ? coarse_spread(format) * sqrtf((float)width / squares) : 0;
    uint8_t *word = half + entry * entry_bytes(format, width);
    for (size_t first = 0; first < width; first += GROUP, word += word_bytes(format)) {
        float group[GROUP] = {0};
        size_t count = MIN(width - first, GROUP);
        for (size_t i = 0; i < count; i++) group[i] = x[first + i] * factor;
        uint32_t codes = format == KV_VQ2 ? pattern_word(group) : lloyd_word(group);
        memcpy(word, &codes, word_bytes(format));
        uint64_t levels = levels_of(format, word);
        for (size_t i = 0; i < count; i++) dot += x[first + i] * (float)(int8_t)(levels >> 8 * i);
    }
    uint16_t scale = f16_from_float(dot > 0 ? fminf(squares / dot, 65504) : 0);
    memcpy(half + PAGE_TOKENS * entry_bytes(format, width) + entry * sizeof scale, &scale, sizeof scale);
}

void store_coarse(const State *s, uint8_t *page, size_t entry, const float *key, const float *value) {
    need_tables();
    store_half(s->key_format, key, s->key_width, page, entry);
    store_half(s->value_format, value, s->value_width, page + half_bytes(s->key_format, s->key_width), entry);
}

/* Eight words of eight bytes. */
static void transpose(uint64_t words[GROUP]) {
    static const uint64_t masks[] = {0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF, 0x00000000FFFFFFFF};
    for (size_t stage = 0, distance = 1; distance < GROUP; stage++, distance *= 2) {
        for (size_t i = 0; i < GROUP; i++) {
            if (i & distance) continue;
            uint64_t swapped = (words[i] >> 8 * distance ^ words[i + distance]) & masks[stage];
            words[i] ^= swapped << 8 * distance, words[i + distance] ^= swapped;
        }
    }
}

static void widen_half(KvFormat format, const uint8_t *half, const KvHalf *int8, bool keys, uint8_t *out) {
    size_t stride = entry_bytes(format, int8->width), scale_bytes = PAGE_TOKENS * sizeof(uint16_t);
    for (size_t entry = 0; entry < PAGE_TOKENS; entry += GROUP) {
        for (size_t first = 0; first < int8->width; first += GROUP) {
            const uint8_t *word = half + entry * stride + first / GROUP * word_bytes(format);
            uint64_t words[GROUP];
            for (size_t i = 0; i < GROUP; i++) words[i] = levels_of(format, word + i * stride);
            if (keys) transpose(words);
            for (size_t i = 0; i < GROUP; i++)
                memcpy(out + (keys ? (first + i) * PAGE_TOKENS + entry
                                   : (entry + i) * int8->entry_bytes + first),
                       &words[i], sizeof *words);
        }
    }
    for (size_t at = int8->scales_at; at < int8->bytes; at += scale_bytes)
        memcpy(out + at, half + PAGE_TOKENS * stride, scale_bytes);
}

void widen_coarse(const State *s, const uint8_t *page, const CodedPage *int8, uint8_t *out) {
    need_tables();
    widen_half(s->key_format, page, &int8->keys, true, out);
    widen_half(s->value_format, page + half_bytes(s->key_format, s->key_width), &int8->values, false,
               out + int8->keys.bytes);
}
