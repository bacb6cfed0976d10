#include "text/tokenizer/character_map.h"

#include "base/utf8.h"

/* The map is the trie's size in bytes, its units, and the replacements, each ending in NUL. A node's unit
 * holds the byte that leads to it, and an offset: XORed with the node's index and a byte, it gives that
 * byte's child. The child for 0 is a leaf, which holds where the replacement starts. */
enum { UNIT_BYTES = 4, HAS_LEAF = 1 << 8, OFFSET_IS_WIDE = 1 << 9, OFFSET_SHIFT = 10 };
static const uint32_t IS_LEAF = 1u << 31;

static uint32_t word_at(Str map, size_t index) {
    uint32_t word;
    memcpy(&word, map.data + index * UNIT_BYTES, sizeof word);
    return word;
}

static uint32_t unit_at(Str map, uint32_t index) {
    return index < word_at(map, 0) / UNIT_BYTES ? word_at(map, (size_t)index + 1) : UINT32_MAX;
}

static uint32_t offset_of(uint32_t unit) {
    return unit >> OFFSET_SHIFT << (unit & OFFSET_IS_WIDE ? 8 : 0);
}

static Str replacements_of(Str map) {
    return str_slice(map, (size_t)word_at(map, 0) + UNIT_BYTES, map.size);
}

bool character_map_check(Str map, Error *error) {
    bool sound = map.size > UNIT_BYTES && word_at(map, 0) < map.size - UNIT_BYTES &&
                 map.data[map.size - 1] == '\0' &&
                 utf8_valid_size(replacements_of(map)) == replacements_of(map).size;
    return sound || fail(error, ERROR_BAD_MODEL, "the precompiled character map is damaged");
}

Str character_map_find(Str map, Str text) {
    Str replacements = replacements_of(map);
    uint32_t children = offset_of(unit_at(map, 0));
    for (size_t i = 0; i < text.size && text.data[i]; i++) {
        uint32_t byte = (uint8_t)text.data[i], node = children ^ byte, unit = unit_at(map, node);
        if ((unit & (IS_LEAF | UINT8_MAX)) != byte) break;
        children = node ^ offset_of(unit);
        if (!(unit & HAS_LEAF)) continue;
        uint32_t at = unit_at(map, children) & ~IS_LEAF;
        if (at >= replacements.size || utf8_is_continuation(replacements.data[at])) break;
        return str_from(replacements.data + at);
    }
    return (Str){0};
}
