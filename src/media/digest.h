/* SHA-256. Cached state is shared between clients by the digests of their media, so a collision must not be
 * something that one of them can arrange. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { DIGEST_WORDS = 8 };

typedef struct Digest {
    uint32_t words[DIGEST_WORDS];
} Digest;

Digest digest_of(const void *bytes, size_t size);

static inline bool digest_equal(const Digest *a, const Digest *b) {
    return memcmp(a, b, sizeof *a) == 0;
}
