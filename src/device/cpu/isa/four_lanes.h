/* What vectors of four lanes do one lane at a time. generic.h and neon.h include this after their types. */
#pragma once

/* The first `count` lanes, at most all of them. The others are zero. */
static inline Floats vf_load_part(const float *from, size_t count) {
    if (count == LANES) return vf_load(from);
    Floats x = {0};
    memcpy(&x, from, count * sizeof *from);
    return x;
}

static inline void vf_store_part(float *to, size_t count, Floats x) {
    memcpy(to, &x, count * sizeof *to);
}

INLINE Ints vi_load_u8(const void *from) {
    const uint8_t *bytes = from;
    return (Ints){bytes[0], bytes[1], bytes[2], bytes[3]};
}

/* The entries that a stored vector numbers. */
INLINE Ints vi_gather(const uint32_t *table, const void *numbers) {
    const uint32_t *at = numbers;
    return (Ints){table[at[0]], table[at[1]], table[at[2]], table[at[3]]};
}
