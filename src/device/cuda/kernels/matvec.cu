/* Decode products of dense matrices. */
#include "device/cuda/kernels/matvec.cuh"

bool source_takes_norm(uint32_t group, uint32_t width) {
    return group == width || (group >= LANE_INPUTS && group <= UNIT_WIDTH && (group & (group - 1)) == 0);
}

/* Rows start 64 bytes apart modulo 128, so that two of them fill the banks of shared memory. */
Source source_shape(uint32_t width, bool fine) {
    Source source = {};
    source.width = width, source.units = parts_of(width, UNIT_WIDTH);
    uint32_t coarse = (uint32_t)round_up(source.units * (UNIT_OPERAND_BYTES + sizeof(UnitScale)), 128);
    source.remainders = fine ? coarse : 0;
    source.stride = coarse + (fine ? source.units * UNIT_OPERAND_BYTES : 0) + 64;
    return source;
}

enum { STAGE_WARPS = 4 };

static __global__ void stage_decode(ARGUMENT Source source, uint32_t first_row) {
    size_t row = first_row + blockIdx.x;
    uint32_t unit = blockIdx.y * STAGE_WARPS + warp_id();
    await_inputs();
    if (unit < source.units) stage_unit(source, row, unit, source.operand + row * source.stride);
}

void launch_stage_decode(Gpu *gpu, const Source *source, Rows rows) {
    launch<stage_decode>(gpu, dim3(rows.count, parts_of(source->units, STAGE_WARPS)), STAGE_WARPS * WARP, 0,
                         *source, rows.first);
}

struct Deals {
    Deal of[MAX_SEGMENTS];
};

/* The grid is every segment's blocks by the tiles of rows. A gated segment's list alternates its matrices. */
template <int STEPS>
static __global__ void __launch_bounds__(MATVEC_THREADS, 3 - STEPS)
    matvec(ARGUMENT Product op, ARGUMENT Deals deals, ARGUMENT Room room, Rows rows) {
    uint32_t which = 0, block = blockIdx.x;
    for (; block >= deals.of[which].blocks; which++) block -= deals.of[which].blocks;
    const Segment &segment = op.segments[which];
    const Deal &deal = deals.of[which];
    uint32_t paired = segment.gate.outputs != 0, first_tile = block * deal.outputs;
    uint32_t outputs = min(deal.outputs, segment.matrix.tiles - first_tile);
    uint32_t first_row = rows.first + blockIdx.y * DECODE_TILE;
    uint32_t row_count = min(rows.count - blockIdx.y * DECODE_TILE, DECODE_TILE);

    Matvec product(op.source, deal, room, outputs << paired, row_count);
    if (threadIdx.x < outputs << paired)
        product.set_tile(threadIdx.x, op.weights, threadIdx.x & paired ? segment.gate : segment.matrix,
                         first_tile + (threadIdx.x >> paired));
    prefetch_source(op.source);
    product.start();
    await_inputs();

    uint32_t columns = min(outputs * TILE_ROWS, segment.sink.width - first_tile * TILE_ROWS);
    if (threadIdx.x < columns) prefetch_terms(segment.sink, first_row, first_tile * TILE_ROWS + threadIdx.x);
    product.load_operand(room, first_row, row_count);
    product.multiply<STEPS>();

#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < row_count * columns; i += MATVEC_THREADS) {
        uint32_t row = row_count == 1 ? 0 : i / columns, own = i - row * columns;
        uint32_t index = own / TILE_ROWS << paired, column = first_tile * TILE_ROWS + own;
        SinkTerms terms = read_terms(segment.sink, first_row + row, column);
        if (paired) terms.gate = product.result(index + 1, row, own % TILE_ROWS);
        write_sink(segment.sink, first_row + row, column, product.result(index, row, own % TILE_ROWS), terms,
                   paired || segment.sink.gate);
    }
}

static uint32_t matrices_of(const Segment &segment) {
    return segment.gate.outputs ? 2 : 1;
}

/* Gives the blocks about equal bytes, and each processor the same number of blocks: one, if that is enough.
 * Returns how many there are. */
static uint32_t deal_segments(const Gpu *gpu, const Product *op, Deals *deals) {
    enum { MOST_TILES = 20 }; /* bounds the partial sums of DECODE_TILE rows */
    uint32_t fewest = 0, blocks = 0;
    for (uint32_t i = 0; i < op->segment_count; i++) {
        const Segment &segment = op->segments[i];
        deals->of[i] = deal_warps(gpu, segment.matrix, segment.gate);
        blocks += deals->of[i].blocks = segment.matrix.tiles;
        fewest += parts_of(segment.matrix.tiles, MOST_TILES / matrices_of(segment));
    }
    while (blocks > round_up(fewest, gpu->processors)) {
        uint32_t lightest = 0, least = UINT32_MAX;
        for (uint32_t i = 0; i < op->segment_count; i++) {
            const Segment &segment = op->segments[i];
            uint32_t outputs = deals->of[i].outputs + 1;
            uint32_t bytes =
                outputs * matrices_of(segment) * segment.matrix.planes * segment.matrix.unit_bytes;
            if (outputs * matrices_of(segment) <= MOST_TILES && bytes < least) lightest = i, least = bytes;
        }
        Deal &deal = deals->of[lightest];
        blocks -= deal.blocks;
        blocks += deal.blocks = parts_of(op->segments[lightest].matrix.tiles, ++deal.outputs);
    }
    return blocks;
}

void launch_product_decode(Gpu *gpu, const Product *op, Rows rows) {
    Deals deals = {};
    dim3 grid(deal_segments(gpu, op, &deals), parts_of(rows.count, DECODE_TILE));
    uint32_t slots_bytes = 0, tiles = 0, tile_rows = MIN(rows.count, DECODE_TILE);
    for (uint32_t i = 0; i < op->segment_count; i++) {
        mark_used(gpu, KERNEL_MATVEC, op->segments[i].matrix.format);
        slots_bytes = MAX(slots_bytes, deals.of[i].warps * 2 * deals.of[i].slot_bytes);
        tiles = MAX(tiles, deals.of[i].outputs * matrices_of(op->segments[i]));
    }
    Room room = plan_room(gpu, slots_bytes, tiles, tile_rows, tile_rows, op->source);
    if (room.staged) launch_stage_decode(gpu, &op->source, rows);
    if (tile_rows <= MMA_ROWS)
        launch<matvec<1>>(gpu, grid, MATVEC_THREADS, room.bytes, *op, deals, room, rows);
    else
        launch<matvec<2>>(gpu, grid, MATVEC_THREADS, room.bytes, *op, deals, room, rows);
}
