#include "checkpoint/onnx/recoded.h"

#include "base/size.h"
#include "quant/blocks.h"
#include "quant/half.h"

enum { PIECE_GROUPS = 256, WIDEST_GROUP = 256, PIECE_BYTES = 1 << 14 };

/* A weight is scale (code - zero). A group of them in a row shares the two. */
typedef struct Recoded {
    File file;
    Format format;
    Constant codes, scales, zeros; /* without a file, every zero is `usual_zero` */
    uint32_t bits, group, usual_zero;
    uint32_t flip;                  /* makes signed codes and zeros unsigned */
    uint64_t row_groups, row_zeros; /* a row's zeros may be padded to whole bytes */
} Recoded;

typedef union Block {
    BlockQ8_0 q8;
    BlockQ5_0 q5;
    BlockQ4_0 q4;
    BlockPQ2_0 q2;
} Block;

static int code_at(const Recoded *r, const uint8_t *packed, size_t i) {
    return (int)((packed[i * r->bits / 8] >> i * r->bits % 8 & ((1u << r->bits) - 1)) ^ r->flip);
}

static uint64_t zero_place(const Recoded *r, uint64_t group) {
    return group / r->row_groups * r->row_zeros + group % r->row_groups;
}

/* For at most PIECE_GROUPS. */
static bool read_zeros(const Recoded *r, uint64_t first, size_t count, uint8_t *zeros, Error *error) {
    memset(zeros, (int)r->usual_zero, count);
    if (!r->zeros.file) return true;
    uint8_t packed[PIECE_GROUPS + 1];
    uint64_t per_byte = 8 / r->bits, start = zero_place(r, first) / per_byte;
    if (!file_read(r->zeros.file, r->zeros.offset + start, packed,
                   zero_place(r, first + count - 1) / per_byte + 1 - start, error))
        return false;
    for (size_t i = 0; i < count; i++)
        zeros[i] = (uint8_t)code_at(r, packed, zero_place(r, first + i) - start * per_byte);
    return true;
}

static Block make_block(const Recoded *r, const uint8_t *codes, float scale, int zero) {
    Block block;
    memset(&block, 0, sizeof block);
    if (r->format == FORMAT_PQ2_0 || r->format == FORMAT_Q2_0) {
        /* These count from -1. Codes that count from -2 do so once they and the scale are mirrored. */
        block.q2.d = f16_from_float(zero == 2 ? -scale : scale);
        for (size_t i = 0; i < format_traits(r->format)->block_weights / 4; i++)
            block.q2.q[i] = zero == 2 ? (uint8_t)~codes[i] : codes[i];
        return block;
    }
    block.q8.d = f16_from_float(scale);
    for (size_t i = 0; i < 32; i++) {
        int level = code_at(r, codes, i) - zero, shift = i < 16 ? 0 : 4;
        if (r->format == FORMAT_Q8_0) {
            block.q8.q[i] = (int8_t)level;
        } else if (r->format == FORMAT_Q4_0) {
            block.q4.q[i % 16] |= (uint8_t)((level + 8) << shift);
        } else {
            block.q5.q[i % 16] |= (uint8_t)(((level + 16) & 15) << shift);
            block.q5.high[i / 8] |= (uint8_t)((level >= 0) << i % 8);
        }
    }
    return block;
}

static bool recoded_read(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    const Recoded *r = (const Recoded *)file;
    const FormatTraits *traits = format_traits(r->format);
    size_t blocks = r->group / traits->block_weights, made_bytes = blocks * traits->block_bytes,
           code_bytes = r->group * r->bits / 8;
    for (uint64_t at = offset, end = offset + size; at < end;) {
        uint64_t first = at / made_bytes;
        size_t count = MIN(ceil_div(end, made_bytes) - first, MIN(PIECE_GROUPS, PIECE_BYTES / code_bytes));
        uint8_t codes[PIECE_BYTES], zeros[PIECE_GROUPS];
        float scales[PIECE_GROUPS] = {0};
        if (!file_read(r->codes.file, r->codes.offset + first * code_bytes, codes, count * code_bytes,
                       error) ||
            !constant_floats(&r->scales, first, count, scales, error) ||
            !read_zeros(r, first, count, zeros, error))
            return false;
        for (size_t i = at % made_bytes / traits->block_bytes; i < count * blocks && at < end; i++) {
            Block block =
                make_block(r, codes + i * (code_bytes / blocks), scales[i / blocks], zeros[i / blocks]);
            size_t skip = at % traits->block_bytes, bytes = MIN(traits->block_bytes - skip, end - at);
            memcpy((char *)out + (at - offset), (char *)&block + skip, bytes);
            at += bytes;
        }
    }
    return true;
}

/* Leaves F32 if no format will do. */
static bool choose_format(Recoded *r, Error *error) {
    uint8_t least = UINT8_MAX, most = 0, zeros[PIECE_GROUPS];
    uint64_t groups = r->zeros.file ? r->scales.count : 1;
    for (uint64_t first = 0, count; first < groups; first += count) {
        if (!read_zeros(r, first, count = MIN(groups - first, PIECE_GROUPS), zeros, error)) return false;
        for (size_t i = 0; i < count; i++) least = MIN(least, zeros[i]), most = MAX(most, zeros[i]);
    }
    bool centred = least == most && most == 1u << (r->bits - 1);
    if (r->bits == 8)
        r->format = centred ? FORMAT_Q8_0 : FORMAT_F32;
    else if (r->bits == 4)
        r->format = centred ? FORMAT_Q4_0 : FORMAT_Q5_0;
    else
        r->format = least < 1 || most > 2 || r->group == 32 ? FORMAT_Q4_0
                    : r->group == 64                        ? FORMAT_Q2_0
                                                            : FORMAT_PQ2_0;
    return true;
}

/* How many codes a constant holds, or 0 if it is of no type that does. */
static uint64_t codes_in(const Constant *constant, uint64_t bits) {
    if (!constant || !constant->file) return 0;
    if (constant->type == ONNX_U8) return constant->count * 8 / bits;
    return bits == 4 && (constant->type == ONNX_U4 || constant->type == ONNX_I4) ? constant->count : 0;
}

bool recoded_open(const Graph *graph, const Packed *packed, Arena *arena, Tensor *tensor, Error *error) {
    const Node *node = packed->node;
    const Constant *codes = packed->codes;
    Constant *scales = node->in[packed->scales]->constant, *zeros = node->in[packed->zeros]->constant;
    uint64_t bits = packed->bits, rows = packed->rows, group = node_integer(node, "block_size", 128);
    Format format;
    if ((bits != 2 && bits != 4 && bits != 8) || group < 32 || group > WIDEST_GROUP || (group & (group - 1)))
        return graph_refuse(graph, node->name, "has a bit width or a block size that Weir cannot read",
                            error);
    if (!constant_format(scales, &format) || !rows || scales->count % rows ||
        codes_in(codes, bits) != scales->count * group)
        return graph_refuse(graph, node->name, "does not have rows of whole blocks", error);

    Recoded *r = ARENA_NEW(arena, Recoded, 1);
    if (!r) return fail_memory(error);
    *r = (Recoded){.codes = *codes,
                   .scales = *scales,
                   .bits = (uint32_t)bits,
                   .group = (uint32_t)group,
                   .usual_zero = codes->type == ONNX_U4 ? 0 : 1u << (bits - 1),
                   .flip = codes->type == ONNX_I4 ? 8 : 0,
                   .row_groups = scales->count / rows};
    r->row_zeros = codes->type == ONNX_U8 ? ceil_div(r->row_groups, 8 / bits) * (8 / bits) : r->row_groups;
    if (node->input_names[packed->zeros].size &&
        (!zeros || zeros->type != codes->type || codes_in(zeros, bits) != rows * r->row_zeros))
        return graph_refuse(graph, node->name, "has zero points that are not packed as its codes are", error);
    if (zeros) r->zeros = *zeros, zeros->claimed = true;
    scales->claimed = true;
    if (!choose_format(r, error)) return false;
    if (r->format == FORMAT_F32)
        return graph_refuse(graph, node->name, "has 8-bit codes that are not centred", error);
    r->file = (File){codes->file->name, format_bytes(r->format, scales->count * group), recoded_read};
    *tensor = (Tensor){.format = r->format, .dims = {r->row_groups * group, rows, 1, 1, 1}, .file = &r->file};
    return true;
}
