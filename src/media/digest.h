/* SHA-256. Cached state is shared between clients by the digests of their media, so a collision must not be
 * something that one of them can arrange. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { DIGEST_WORDS = 8 };

typedef struct Digest {
    uint32_t words[DIGEST_WORDS];
} Digest;

Digest digest_of(const void *bytes, size_t size);
