/* A fast seeded hash, for keys and for noticing damage. The cache file depends on its exact values. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t checksum(uint64_t seed, const void *bytes, size_t size);
