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
    if (unit >= source.units) return;
    float v[LANE_INPUTS];
    float squares = read_unit(source, row, unit, v);
    stage_unit(source, unit, v, squares, source.operand + row * source.stride);
}

void launch_stage_decode(Gpu *gpu, const Source *source, Rows rows) {
    launch<stage_decode>(gpu, dim3(rows.count, parts_of(source->units, STAGE_WARPS)), STAGE_WARPS * WARP, 0,
                         *source, rows.first);
}

enum { UPCOMING_UNITS = 2 };

struct Deals {
    Deal of[MAX_SEGMENTS];
};

/* The warps' shares of one matrix of the next product. */
struct Shares {
    const uint8_t *matrix;
    uint32_t count, of_block;
    uint32_t block_bytes, share_bytes, unit_bytes, total_bytes;
};

/* DRAM would idle from the time that this product's warps run out of weights until the next one's have their
 * inputs. So each that ends brings to L2 what some warp of the next will want once its slots are used. */
struct Upcoming {
    Shares of[2];
};

DEVICE void prefetch_upcoming(const Upcoming &upcoming, uint32_t warp, uint32_t warps) {
#pragma unroll 1
    for (; warp < upcoming.of[0].count + upcoming.of[1].count; warp += warps) {
        bool second = warp >= upcoming.of[0].count;
        const Shares &s = upcoming.of[second];
        uint32_t share = second ? warp - upcoming.of[0].count : warp;
        uint32_t start = share / s.of_block * s.block_bytes + share % s.of_block * s.share_bytes;
        uint32_t from = start + 2 * s.unit_bytes;
        uint32_t end = min(from + UPCOMING_UNITS * s.unit_bytes, min(start + s.share_bytes, s.total_bytes));
        if (from < end) prefetch_run(s.matrix + from, end - from);
    }
}

/* Each row of a product in parts has its own weights. */
SHARED_WITH_HOST uint32_t rows_together(const Product &op) {
    return op.parts ? 1 : DECODE_TILE;
}

/* The grid is every segment's blocks by the tiles of rows. A segment with a gate matrix has two runs. */
template <int STEPS, FormatSet SET>
static __global__ void __launch_bounds__(MATVEC_THREADS, SET == PACKED ? 1 : 2)
    matvec(ARGUMENT Product op, ARGUMENT Deals deals, ARGUMENT Upcoming upcoming, Rows rows,
           ARGUMENT Room room) {
    if (idles(room)) return;
    uint32_t which = 0, block = blockIdx.x;
#pragma unroll 1
    for (; block >= deals.of[which].blocks; which++) block -= deals.of[which].blocks;
    const Segment &segment = op.segments[which];
    const Sink &sink = segment.sink;
    uint32_t together = rows_together(op), first_row = rows.first + blockIdx.y * together;
    const uint8_t *weights = op.weights + (op.parts ? first_row % op.parts * op.part_bytes : 0);
    Matvec<STEPS, SET> product(op.source, deals.of[which], room, block, segment.matrix.tiles,
                               min(rows.count - blockIdx.y * together, together));
    auto runs = [&](uint32_t run) { return Run{weights, run ? segment.gate : segment.matrix, 0}; };
    prefetch_source(op.source);
    product.start(runs);
    await_inputs();

    uint32_t first_column = product.first_tile * TILE_ROWS;
    uint32_t columns = min(product.tiles * TILE_ROWS, sink.width - first_column);
    if (threadIdx.x < columns) prefetch_terms(sink, first_row, first_column + threadIdx.x);
    product.load_operand(first_row, product.rows);
    /* DRAM would idle again while the warps work through the units that are on the card. Any sooner, this
     * would hold up the operand. */
    product.look_ahead(2 + UPCOMING_UNITS, 2 + 2 * UPCOMING_UNITS);

    product.multiply(runs, [&] {
        prefetch_upcoming(upcoming, product.warp * room.blocks + blockIdx.x, MATVEC_WARPS * room.blocks);
    });

#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < product.rows * columns; i += MATVEC_THREADS) {
        uint32_t row = product.rows == 1 ? 0 : i / columns, column = i - row * columns;
        SinkTerms<float> terms = read_terms(sink, first_row + row, first_column + column);
        if (segment.gate.outputs) terms.gate = product.result(1, row, column) * segment.gate.scale;
        write_sink(sink, first_row + row, first_column + column,
                   product.result(0, row, column) * segment.matrix.scale, terms,
                   segment.gate.outputs || sink.gate);
    }
}

/* Gives the blocks about equal bytes, and each processor the same number of blocks: one, if that is enough.
 * Returns how many there are. */
static uint32_t deal_segments(const Gpu *gpu, const Product *op, Deals *deals) {
    enum { MOST_TILES = 20 }; /* bounds the partial sums of DECODE_TILE rows */
    uint32_t fewest = 0, blocks = 0;
    for (uint32_t i = 0; i < op->segment_count; i++) {
        const Segment &segment = op->segments[i];
        Deal &deal = deals->of[i];
        deal = deal_warps(gpu, segment.gate.outputs ? 2 : 1,
                          MAX(segment.matrix.unit_bytes, segment.gate.unit_bytes));
        blocks += deal.blocks = segment.matrix.tiles;
        fewest += parts_of(segment.matrix.tiles, MOST_TILES / deal.runs);
    }
    while (blocks > round_up(fewest, MAX(gpu->processors / MAX(op->parts, 1), 1))) {
        uint32_t lightest = 0, least = UINT32_MAX;
        for (uint32_t i = 0; i < op->segment_count; i++) {
            const Deal &deal = deals->of[i];
            uint32_t tiles = (deal.tiles + 1) * deal.runs,
                     bytes = tiles * op->segments[i].matrix.planes * deal.slot_bytes;
            if (tiles <= MOST_TILES && bytes < least) lightest = i, least = bytes;
        }
        Deal &deal = deals->of[lightest];
        blocks -= deal.blocks;
        blocks += deal.blocks = parts_of(op->segments[lightest].matrix.tiles, ++deal.tiles);
    }
    return blocks;
}

/* Of the two largest matrices, if the product has one wave of blocks. */
static Upcoming find_upcoming(const Gpu *gpu, const Product *op) {
    Upcoming upcoming = {};
    Deals deals = {};

    if (!op || deal_segments(gpu, op, &deals) > gpu->processors) return upcoming;
    for (uint32_t i = 0; i < 2 * op->segment_count; i++) {
        const Deal &deal = deals.of[i / 2];
        const Packed &m = i % 2 ? op->segments[i / 2].gate : op->segments[i / 2].matrix;
        uint32_t units = deal.tiles * m.planes * m.units, share = parts_of(units, deal.run_warps);
        Shares shares = {op->weights + m.offset,    deal.blocks * deal.run_warps, deal.run_warps,
                         units * m.unit_bytes,      share * m.unit_bytes,         m.unit_bytes,
                         (uint32_t)packed_bytes(&m)};
        Shares &smaller = upcoming.of[upcoming.of[1].total_bytes < upcoming.of[0].total_bytes];
        if (share > 2 && shares.total_bytes > smaller.total_bytes) smaller = shares;
    }
    return upcoming;
}

void launch_product_decode(Gpu *gpu, const Product *op, Rows rows) {
    uint32_t most = MOST_GRID_ROWS / MAX(op->parts, 1);
    for (; rows.count > most; rows.first += most, rows.count -= most)
        launch_product_decode(gpu, op, {rows.first, most});
    SetFinder set;
    for (const Segment *s = op->segments; s < op->segments + op->segment_count; s++) {
        mark_used(gpu, KERNEL_MATVEC, s->matrix.format);
        set.add(s->matrix), set.add(s->gate);
    }
    Deals deals = {};
    if (op->parts) rows = {rows.first * op->parts, rows.count * op->parts};
    dim3 grid(deal_segments(gpu, op, &deals), parts_of(rows.count, rows_together(*op)));
    uint32_t tile_rows = MIN(rows.count, rows_together(*op));
    Room room = plan_room(gpu, deals.of, op->segment_count, tile_rows, tile_rows, op->source);

    room.hands_over = true;
    Upcoming upcoming = find_upcoming(gpu, grid.y == 1 ? gpu->next_product : NULL);
    if (room.staged) launch_stage_decode(gpu, &op->source, rows);
    if (tile_rows > MMA_ROWS)
        launch_matvec<matvec<2, PACKED>>(gpu, grid, room, *op, deals, upcoming, rows);
    else
        launch_by_set<matvec<1, COMMON>, matvec<1, SHORT_BLOCKED>, matvec<1, PACKED>>(
            gpu, set, grid, room, *op, deals, upcoming, rows);
}
