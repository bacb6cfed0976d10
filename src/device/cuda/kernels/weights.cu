/* The two kernels that read weights in the file's layout: packing, and the embedding lookup. */
#include "device/cuda/kernels/span.cuh"

/* The group from input `first` on, of the row whose blocks these are. */
template <typename F>
DEVICE void pack_group(const typename F::Block *blocks, uint32_t first, uint32_t inputs, int r,
                       uint32_t *words, uint32_t *overflow) {
    words += Span<F>::first_word(r);
    if constexpr (F::BITS == TRITS) {
        if (first < inputs) F::pack_group(blocks[first / F::WEIGHTS], first % F::WEIGHTS, r, words);
    } else if constexpr (ON_GRID<F>) {
        F::read_group(blocks[first / F::WEIGHTS], first % F::WEIGHTS / GROUP_WIDTH, words);
    } else {
#pragma unroll
        for (int i = 0; i < GROUP_WIDTH; i++) {
            if (first + i >= inputs) continue;
            const typename F::Block &block = blocks[(first + i) / F::WEIGHTS];
            uint32_t code = F::code(block, (first + i) % F::WEIGHTS);
            if constexpr (F::BITS == 16) {
                float exact = F::weight(block, 0), rounded = half_value(code);
                if (isinf(rounded) && !isinf(exact)) *overflow = 1;
                if (blockIdx.z == 1) code = __half_as_ushort(__float2half_rn(exact - rounded));
            }
            put_code<F::BITS>(words, i, code);
        }
    }
}

/* The grid is the tiles, by the units, by the planes. A warp packs one span. Rows and inputs beyond the
 * matrix become zeros. */
template <typename F>
static __global__ void pack(const typename F::Block *blocks, uint32_t rows, uint32_t inputs, uint8_t *tiles,
                            uint32_t *overflow) {
    uint32_t lane = lane_id(), span = threadIdx.x / WARP, row_blocks = inputs / F::WEIGHTS;
    uint32_t first_row = blockIdx.x * TILE_ROWS, first_input = blockIdx.y * UNIT_WIDTH;
    uint8_t *unit = tiles + (((size_t)blockIdx.x * gridDim.z + blockIdx.z) * gridDim.y + blockIdx.y) *
                                Span<F>::UNIT_BYTES;

    uint32_t words[Span<F>::WORDS] = {};
#pragma unroll
    for (int r = 0; r < 2; r++) {
        uint32_t row = first_row + lane / 4 + 8 * r;
        uint32_t group = first_input + span * SPAN_WIDTH + lane % 4 * GROUP_WIDTH;
        if (row < rows) pack_group<F>(blocks + (size_t)row * row_blocks, group, inputs, r, words, overflow);
    }
#pragma unroll
    for (int i = 0; i < Span<F>::WORDS; i++)
        *(uint32_t *)(unit + span * Span<F>::BYTES + Span<F>::word_offset(i, lane)) = words[i];

    uint8_t *headers = unit + 2 * Span<F>::BYTES;
    for (int i = threadIdx.x; i < TILE_ROWS * F::HEADER_BYTES; i += blockDim.x) headers[i] = 0;
    __syncthreads();
    uint32_t row = first_row + threadIdx.x;
    if (threadIdx.x < TILE_ROWS && row < rows)
        F::write_header(blocks + (size_t)row * row_blocks + first_input / F::WEIGHTS,
                        min(inputs - first_input, UNIT_WIDTH) / F::WEIGHTS, headers, threadIdx.x);
}

bool format_has_kernels(Format format) {
    return set_has<IN_FILES>(format);
}

Packed packed_shape(const Matrix *matrix) {
    Packed packed = {0, matrix->format, matrix->inputs, matrix->outputs};
    packed.scale = matrix_scale(matrix);
    packed.tiles = parts_of(matrix->outputs, TILE_ROWS);
    packed.planes = matrix->format == FORMAT_F32 ? 2 : 1;
    packed.units = parts_of(matrix->inputs, UNIT_WIDTH);
    with_format(matrix->format, [&](auto format) { packed.unit_bytes = Span<decltype(format)>::UNIT_BYTES; });
    return packed;
}

void launch_pack(Gpu *gpu, const Packed *shape, const void *file_rows, uint32_t rows, uint8_t *tiles,
                 uint32_t *overflow) {
    with_format(shape->format, [&](auto format) {
        typedef decltype(format) F;
        launch<pack<F>>(gpu, dim3(parts_of(rows, TILE_ROWS), shape->units, shape->planes), 2 * WARP, 0,
                        (const typename F::Block *)file_rows, rows, shape->inputs, tiles, overflow);
    });
}

enum { EMBED_THREADS = 256 };

template <typename F> static __global__ void embed(ARGUMENT Embed op, const BatchRow *rows) {
    await_inputs();
    const BatchRow &row = rows[blockIdx.x];
    int32_t token = op.by < BY_TOKEN    ? row.position.axis[op.by]
                    : op.by == BY_TOKEN ? row.token
                                        : max(row.token, 0);
    uint32_t i = blockIdx.y * EMBED_THREADS + threadIdx.x;
    if (token < 0 || i >= op.width) return;
    const typename F::Block *blocks = (const typename F::Block *)op.table;
    op.out[(size_t)blockIdx.x * op.width + i] =
        op.part ? 0
                : op.scale * F::weight(blocks[((size_t)(token + op.shift) * op.width + i) / F::WEIGHTS],
                                       i % F::WEIGHTS);
}

void launch_embed(Gpu *gpu, const Embed *op, const Batch *batch) {
    mark_used(gpu, KERNEL_EMBED, op->format);
    with_format(op->format, [&](auto format) {
        launch<embed<decltype(format)>>(gpu, dim3(batch->split.total, parts_of(op->width, EMBED_THREADS)),
                                        EMBED_THREADS, 0, *op, batch->rows);
    });
}
