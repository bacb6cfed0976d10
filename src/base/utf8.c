#include "base/utf8.h"

int32_t utf8_next(Str s, size_t *at) {
    uint8_t lead = (uint8_t)s.data[(*at)++];
    if (lead < 0x80) return lead;
    if (lead < 0xC2 || lead > 0xF4) return UTF8_INVALID;
    int following = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    int32_t code_point = lead & (0x3F >> following);
    /* The second byte's range is what rules out overlong forms, surrogates and values past the end. */
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (; following > 0; following--, low = 0x80, high = 0xBF) {
        if (*at == s.size) return UTF8_INCOMPLETE;
        uint8_t byte = (uint8_t)s.data[*at];
        if (byte < low || byte > high) return UTF8_INVALID;
        code_point = code_point << 6 | (byte & 0x3F);
        ++*at;
    }
    return code_point;
}

size_t utf8_valid_size(Str s) {
    size_t valid = 0;
    for (size_t at = 0; at < s.size && utf8_next(s, &at) >= 0;) valid = at;
    return valid;
}

void utf8_append(Buffer *buffer, int32_t code_point) {
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    int following = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    uint8_t bytes[4] = {leads[following] | code_point >> 6 * following};
    for (int i = 1; i <= following; i++) bytes[i] = 0x80 | (code_point >> 6 * (following - i) & 0x3F);
    buffer_append(buffer, bytes, following + 1);
}

void utf8_append_repaired(Buffer *buffer, Str s) {
    while (s.size) {
        size_t at = utf8_valid_size(s);
        buffer_append(buffer, s.data, at);
        if (at == s.size) return;
        utf8_next(s, &at);
        utf8_append(buffer, UTF8_REPLACEMENT);
        s = str_slice(s, at, s.size);
    }
}
