#include "state/checksum.h"

#include <string.h>

enum { LANES = 4 }; /* independent chains, so that the multiplications overlap */

static uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9E3779B97F4A7C15u;
    state = (state ^ state >> 32) * 0xD6E8FEB86659FD93u;
    return state ^ state >> 29;
}

uint64_t checksum(uint64_t seed, const void *bytes, size_t size) {
    uint64_t lanes[LANES], words[LANES];
    for (int i = 0; i < LANES; i++) lanes[i] = mix(seed, (uint64_t)i + 1);
    for (size_t at = 0; at < size; at += sizeof words) {
        if (size - at >= sizeof words)
            memcpy(words, (const char *)bytes + at, sizeof words);
        else
            memcpy(memset(words, 0, sizeof words), (const char *)bytes + at, size - at);
        for (int i = 0; i < LANES; i++) lanes[i] = mix(lanes[i], words[i]);
    }
    uint64_t sum = size;
    for (int i = 0; i < LANES; i++) sum = mix(sum, lanes[i]);
    return sum;
}
