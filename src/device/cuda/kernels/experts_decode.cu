/* Routed experts in decode. Each row has its own blocks, as a few rows seldom share an expert.
 *
 * An expert's weights cannot be fetched until it has been chosen. So every block of both kernels repeats the
 * choice, as early as the scores allow, rather than wait for a kernel that makes it once. */
#include "device/cuda/kernels/choice.cuh"
#include "device/cuda/kernels/matvec.cuh"

/* May run before await_inputs, so it reads past the processor's own cache. */
DEVICE const Pick *find_picks(const Experts &op, size_t row) {
    __shared__ float scores[MAX_FUSED_SCORES];
    __shared__ Pick picks[MAX_PICKS];
    const Choice &route = op.route;
    if (op.routes_itself) {
        for (uint32_t i = threadIdx.x; i < route.width; i += MATVEC_THREADS)
            scores[i] = __ldcg(route.scores + row * route.width + i);
        __syncthreads();
        if (warp_id() == 0) route_row(route, scores, picks);
    } else if (threadIdx.x < route.picks) {
        const Pick *pick = route.out + row * route.picks + threadIdx.x;
        picks[threadIdx.x] = {__ldcg(&pick->id), __ldcg(&pick->weight)};
    }
    __syncthreads();
    return picks;
}

DEVICE const uint8_t *find_record(const Experts &op, int32_t expert) {
    uint64_t offset = __ldcg(op.table + expert);
    return offset == NO_SLOT ? NULL : op.pool + offset;
}

DEVICE void prefetch_table(const Experts &op) {
    if (threadIdx.x * 4 < op.route.width) prefetch(op.table + threadIdx.x * 4);
}

/* hidden = up * SiLU(gate). The grid is the blocks of an expert, by the picks, by the rows. */
template <bool LOCAL>
static __global__ void __launch_bounds__(MATVEC_THREADS, LOCAL ? 2 : 1)
    experts_up(ARGUMENT Experts op, ARGUMENT Deal deal, ARGUMENT Room room, uint32_t first_row) {
    size_t row = first_row + blockIdx.z;
    Matvec<1, LOCAL> product(op.source, deal, room, blockIdx.x, op.up.tiles, 1);
    prefetch_table(op);
    if (!op.routes_itself || !op.scores_settled) await_inputs();
    const uint8_t *record = find_record(op, find_picks(op, row)[blockIdx.y].id);
    auto runs = [&](uint32_t run) { return Run{record, run ? op.gate : op.up, 0}; };
    product.start(runs);
    await_inputs();
    if (!record) return;
    product.load_operand(row, 1);
    product.multiply(runs);

    uint32_t column = product.first_tile * TILE_ROWS + threadIdx.x;
    if (threadIdx.x >= product.tiles * TILE_ROWS || column >= op.hidden.width) return;
    const_cast<float *>(op.hidden.x)[(row * op.route.picks + blockIdx.y) * op.hidden.width + column] =
        product.result(0, 0, threadIdx.x) * activate(product.result(1, 0, threadIdx.x), ACTIVATION_SILU);
}

/* A block has a run for the same outputs of every pick, and so can finish their weighted sum. */
template <bool LOCAL>
static __global__ void __launch_bounds__(MATVEC_THREADS, LOCAL ? 2 : 1)
    experts_down(ARGUMENT Experts op, ARGUMENT Deal deal, ARGUMENT Room room, uint32_t first_row) {
    __shared__ const uint8_t *records[MAX_PICKS];
    size_t row = first_row + blockIdx.y;
    uint32_t count = op.route.picks;
    Matvec<1, LOCAL> product(op.hidden, deal, room, blockIdx.x, op.down.tiles, 1);
    const Pick *picks = find_picks(op, row);
    if (threadIdx.x < count) records[threadIdx.x] = find_record(op, picks[threadIdx.x].id);
    __syncthreads();
    auto runs = [&](uint32_t run) { return Run{records[run], op.down, run}; };
    product.start(runs);
    await_inputs();
    if (op.routes_itself && blockIdx.x == 0 && threadIdx.x < count)
        op.route.out[row * count + threadIdx.x] = picks[threadIdx.x];

    uint32_t first_column = product.first_tile * TILE_ROWS;
    uint32_t columns = min(product.tiles * TILE_ROWS, op.sink.width - first_column);
    if (threadIdx.x < columns) prefetch_terms(op.sink, row, first_column + threadIdx.x);
    product.load_operand(row * count, count);
    product.multiply(runs);

    /* The slots are free by now, and take each pick's outputs. */
    float *outputs = (float *)product.shared(0);
    SinkTerms<float> terms = {};
    if (threadIdx.x < columns) terms = read_terms(op.sink, row, first_column + threadIdx.x);
#pragma unroll 1
    for (uint32_t pick = warp_id(); pick < count; pick += MATVEC_WARPS) {
#pragma unroll 1
        for (uint32_t column = lane_id(); column < columns; column += WARP) {
            float *kept = op.outputs + (row * count + pick) * op.sink.width + first_column + column;
            outputs[pick * columns + column] =
                records[pick] ? *kept = product.result(pick, 0, column) : *kept;
        }
    }
    __syncthreads();
    if (threadIdx.x >= columns) return;
    float sum = 0;
#pragma unroll 4
    for (uint32_t pick = 0; pick < count; pick++)
        sum = fmaf(picks[pick].weight, outputs[pick * columns + threadIdx.x], sum);
    write_sink(op.sink, row, first_column + threadIdx.x, sum, terms, false);
}

/* Spreads a matrix over `blocks` blocks, or more if a block would have too many tiles. */
static Deal deal_tiles(Deal deal, const Packed &matrix, uint32_t blocks) {
    enum { MOST_TILES = MATVEC_THREADS / TILE_ROWS };
    deal.tiles = MAX(MIN(parts_of(matrix.tiles, MAX(blocks, 1)), MOST_TILES / deal.runs), 1);
    deal.blocks = parts_of(matrix.tiles, deal.tiles);
    return deal;
}

template <auto local, auto general>
static void launch_half(Gpu *gpu, const Experts *op, const Source &source, const Deal &deal, dim3 grid,
                        Rows rows, uint32_t operand_rows) {
    Room room = plan_room(gpu, &deal, 1, 1, operand_rows, source);
    if (room.staged)
        launch_stage_decode(gpu, &source, {rows.first * operand_rows, rows.count * operand_rows});
    if (room.local)
        launch<local>(gpu, grid, MATVEC_THREADS, room.bytes, *op, deal, room, rows.first);
    else
        launch<general>(gpu, grid, MATVEC_THREADS, room.bytes, *op, deal, room, rows.first);
}

void launch_experts_decode(Gpu *gpu, const Experts *op, Rows rows) {
    uint32_t picks = op->route.picks;
    mark_used(gpu, KERNEL_EXPERTS, op->up.format);
    Deal up = deal_tiles(deal_warps(gpu, 2, MAX(op->up.unit_bytes, op->gate.unit_bytes)), op->up,
                         gpu->processors / picks);
    launch_half<experts_up<true>, experts_up<false>>(gpu, op, op->source, up,
                                                     dim3(up.blocks, picks, rows.count), rows, 1);
    Deal down = deal_tiles(deal_warps(gpu, picks, op->down.unit_bytes), op->down, gpu->processors);
    launch_half<experts_down<true>, experts_down<false>>(gpu, op, op->hidden, down,
                                                         dim3(down.blocks, rows.count), rows, picks);
}
