/* Pages in the coarse formats. An entry is a word of codes for each eight values, and the scales follow the
 * entries. Attention reads such a page by way of an int8 copy, which loses nothing. */
#pragma once

#include "device/cpu/kv_codes.h"

size_t coarse_page_bytes(const State *state);
void store_coarse(const State *state, uint8_t *page, size_t entry, const float *key, const float *value);
void widen_coarse(const State *state, const uint8_t *page, const CodedPage *int8, uint8_t *out);
