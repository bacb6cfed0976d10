/* Encoders: floats to the blocks of a weight format. */
#pragma once

#include "quant/format.h"

/* Encodes `count` weights, a whole number of blocks, aiming at the least squared error. `blocks` is aligned
 * as its struct is. The bytes depend on each block's own weights alone, so callers may split the work freely.
 * Returns false, with `blocks` partly written, if a weight is not finite or is too large for the format.
 * The formats after Q6_K have no encoder, and always give false. */
bool format_encode(Format format, const float *in, void *blocks, size_t count);
