/* Printable Latin-1 stands for itself. The other 68 bytes (0x00-0x20, 0x7F-0xA0, 0xAD) count up from U+0100.
 */
#include "text/tokenizer/byte_level.h"

#include "base/utf8.h"

enum { FIRST_STAND_IN = 0x100, DELETE_STAND_IN = 0x121, SOFT_HYPHEN_STAND_IN = 0x143 };

static int32_t character_of(int32_t byte) {
    if (byte <= ' ') return FIRST_STAND_IN + byte;
    if (byte >= 0x7F && byte <= 0xA0) return DELETE_STAND_IN + byte - 0x7F;
    return byte == 0xAD ? SOFT_HYPHEN_STAND_IN : byte;
}

/* -1 outside the alphabet. */
static int32_t byte_of(int32_t c) {
    if (c < 0 || c >= BYTE_LEVEL_LIMIT) return -1;
    if (c == SOFT_HYPHEN_STAND_IN) return 0xAD;
    if (c >= DELETE_STAND_IN) return c - DELETE_STAND_IN + 0x7F;
    if (c >= FIRST_STAND_IN) return c - FIRST_STAND_IN;
    return character_of(c) == c ? c : -1;
}

void byte_level_encode(Str bytes, Buffer *out) {
    char *to = buffer_extend(out, 2 * bytes.size);
    if (!to) return;
    for (size_t i = 0; i < bytes.size; i++) {
        int32_t c = character_of((uint8_t)bytes.data[i]);
        if (c >= 0x80) *to++ = (char)(0xC0 | c >> 6);
        *to++ = (char)(c >= 0x80 ? 0x80 | (c & 0x3F) : c);
    }
    buffer_truncate(out, (size_t)(to - out->data));
}

bool byte_level_decode(Str spelling, Buffer *out) {
    size_t start = out->size;
    char *to = buffer_extend(out, spelling.size);
    if (!to) return false;
    for (size_t at = 0; at < spelling.size;) {
        int32_t byte = byte_of(utf8_next(spelling, &at));
        if (byte < 0) {
            buffer_truncate(out, start);
            return false;
        }
        *to++ = (char)byte;
    }
    buffer_truncate(out, (size_t)(to - out->data));
    return true;
}
