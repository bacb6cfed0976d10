#include "checkpoint/joined.h"

#include <math.h>

#include "base/size.h"
#include "quant/blocks.h"
#include "quant/half.h"

enum { PIECE_CODES = 1 << 14, PIECE_SCALES = PIECE_CODES / 8 };

/* Room for the blocks that PIECE_CODES bytes of codes make. */
typedef union Piece {
    BlockMXFP4 mxfp4[PIECE_CODES / 16];
    BlockNVFP4 nvfp4[PIECE_CODES / 32];
    uint16_t bf16[PIECE_CODES];
} Piece;

static bool read_part(const Tensor *tensor, uint64_t offset, void *out, size_t size, Error *error) {
    return file_read(tensor->file, tensor->offset + offset, out, size, error);
}

/* A folder puts neighbours in a byte, and a block the two halves of a run. */
static void regroup_nibbles(const uint8_t *from, size_t bytes, uint8_t *to) {
    for (size_t i = 0; i < bytes / 2; i++) {
        uint8_t low = from[i], high = from[bytes / 2 + i];
        to[2 * i] = (uint8_t)((low & 15) | high << 4);
        to[2 * i + 1] = (uint8_t)(low >> 4 | (high & 0xF0));
    }
}

/* These make blocks from `first` on, and lower `*count` to as many as they made. */

static bool make_fp4(const Joined *j, uint64_t first, size_t *count, Piece *piece, Error *error) {
    bool mx = j->format == FORMAT_MXFP4;
    size_t runs = mx ? 1 : 4, run_bytes = mx ? 16 : 8, code_bytes = runs * run_bytes;
    uint8_t codes[PIECE_CODES], scales[PIECE_SCALES];
    *count = MIN(*count, PIECE_CODES / code_bytes);
    if (!read_part(&j->codes, first * code_bytes, codes, *count * code_bytes, error) ||
        !read_part(&j->scales, first * runs, scales, *count * runs, error))
        return false;
    for (size_t i = 0; mx && i < *count; i++) {
        piece->mxfp4[i].exponent = scales[i];
        regroup_nibbles(codes + 16 * i, 16, piece->mxfp4[i].q);
    }
    for (size_t i = 0; !mx && i < *count * 4; i++) {
        piece->nvfp4[i / 4].scales[i % 4] = scales[i];
        regroup_nibbles(codes + 8 * i, 8, piece->nvfp4[i / 4].q[i % 4]);
    }
    return true;
}

/* They are floats, or else bare exponents. */
static bool read_scales(const Tensor *scales, uint64_t first, size_t count, float *out, Error *error) {
    float stored[PIECE_SCALES];
    size_t size = scales->unsupported ? 1 : format_bytes(scales->format, 1);
    if (!read_part(scales, first * size, stored, count * size, error)) return false;
    if (!scales->unsupported) format_traits(scales->format)->decode(stored, out, count);
    for (size_t i = 0; scales->unsupported && i < count; i++)
        out[i] = ldexpf(1, ((const uint8_t *)stored)[i] - 127);
    return true;
}

static float e4m3_to_float(uint8_t code) {
    return (code & 0x7F) == 0x7F ? NAN
                                 : 256 * f16_to_float((uint16_t)((code & 0x80) << 8 | (code & 0x7F) << 7));
}

/* It stays within a row. */
static bool make_bf16(const Joined *j, uint64_t first, size_t *count, Piece *piece, Error *error) {
    const uint64_t *dims = j->codes.dims;
    uint64_t row = first / dims[0], column = first % dims[0], width = j->block_inputs;
    *count = MIN(MIN(*count, dims[0] - column), MIN(PIECE_CODES, (PIECE_SCALES - 1) * width));
    uint64_t scale_row =
        row / dims[1] * ceil_div(dims[1], j->block_outputs) + row % dims[1] / j->block_outputs;
    uint64_t first_scale = scale_row * ceil_div(dims[0], width) + column / width;
    size_t scale_count = (column + *count - 1) / width - column / width + 1;
    uint8_t codes[PIECE_CODES];
    float scales[PIECE_SCALES] = {0};
    if (!read_part(&j->codes, first, codes, *count, error) ||
        !read_scales(&j->scales, first_scale, scale_count, scales, error))
        return false;
    for (size_t i = 0, run = 0; i < *count; run++)
        for (size_t end = MIN(*count, (run + 1) * width - column % width); i < end; i++)
            piece->bf16[i] = bf16_from_float(e4m3_to_float(codes[i]) * scales[run]);
    return true;
}

static bool joined_read(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    const Joined *j = (const Joined *)file;
    size_t block_bytes = format_traits(j->format)->block_bytes;
    for (size_t done = 0; done < size;) {
        Piece piece;
        size_t skip = (offset + done) % block_bytes, count = ceil_div(skip + size - done, block_bytes);
        if (!(j->format == FORMAT_BF16 ? make_bf16 : make_fp4)(j, (offset + done) / block_bytes, &count,
                                                               &piece, error))
            return false;
        size_t bytes = MIN(count * block_bytes - skip, size - done);
        memcpy((char *)out + done, (char *)&piece + skip, bytes);
        done += bytes;
    }
    return true;
}

void joined_open(Joined *joined, uint64_t bytes) {
    joined->file = (File){joined->codes.file->name, bytes, joined_read};
}
