#include "base/base64.h"

void base64_encode(Str bytes, Buffer *out) {
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t left = bytes.size - at;
        uint32_t group = 0;
        char digits[4];
        for (size_t i = 0; i < 3; i++) group = group << 8 | (i < left ? (uint8_t)bytes.data[at + i] : 0);
        for (size_t i = 0; i < 4; i++) digits[i] = i <= left ? alphabet[group >> (18 - 6 * i) & 63] : '=';
        buffer_append(out, digits, sizeof digits);
    }
}

static int digit_value(char c) {
    if (c >= 'A' && c <= 'Z') return c - 'A';
    if (c >= 'a' && c <= 'z') return c - 'a' + 26;
    if (c >= '0' && c <= '9') return c - '0' + 52;
    return c == '+' || c == '-' ? 62 : c == '/' || c == '_' ? 63 : -1;
}

bool base64_decode(Str text, Buffer *out) {
    uint32_t bits = 0, count = 0;
    bool padded = false;
    for (size_t at = 0; at < text.size; at++) {
        char c = text.data[at];
        padded |= c == '=';
        if (c == '=' || c == ' ' || (c >= '\t' && c <= '\r')) continue;
        int value = digit_value(c);
        if (value < 0 || padded) return false;
        bits = bits << 6 | (uint32_t)value;
        if ((count += 6) >= 8) buffer_add_byte(out, (char)(bits >> (count -= 8)));
    }
    return count != 6; /* one digit alone is no byte */
}
