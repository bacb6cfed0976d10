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

/* hidden = up * SiLU(gate). The grid is each pick's blocks by the rows. */
static __global__ void __launch_bounds__(MATVEC_THREADS, 2)
    experts_up(ARGUMENT Experts op, ARGUMENT Deal deal, ARGUMENT Room room, uint32_t first_row) {
    size_t row = first_row + blockIdx.y;
    uint32_t pick = blockIdx.x / deal.blocks, first_tile = blockIdx.x % deal.blocks * deal.outputs;
    uint32_t outputs = min(deal.outputs, op.up.tiles - first_tile);
    Matvec product(op.source, deal, room, 2 * outputs, 1);
    prefetch_table(op);
    if (!op.routes_itself || !op.scores_settled) await_inputs();
    const Pick *picks = find_picks(op, row);
    if (threadIdx.x < 2 * outputs)
        product.set_tile(threadIdx.x, find_record(op, picks[pick].id), threadIdx.x % 2 ? op.gate : op.up,
                         first_tile + threadIdx.x / 2);
    product.start();
    await_inputs();
    if (!product.tiles[0].count) return;
    product.load_operand(room, row, 1);
    product.multiply<1>();

    uint32_t index = threadIdx.x / TILE_ROWS * 2, column = first_tile * TILE_ROWS + threadIdx.x;
    if (index >= 2 * outputs || column >= op.hidden.width) return;
    float up = product.result(index, 0, column % TILE_ROWS),
          gate = product.result(index + 1, 0, column % TILE_ROWS);
    const_cast<float *>(op.hidden.x)[(row * op.route.picks + pick) * op.hidden.width + column] =
        up * activate(gate, ACTIVATION_SILU);
}

/* A block takes the same outputs of every pick, and so can finish their weighted sum. */
static __global__ void __launch_bounds__(MATVEC_THREADS, 2)
    experts_down(ARGUMENT Experts op, ARGUMENT Deal deal, ARGUMENT Room room, uint32_t first_row) {
    size_t row = first_row + blockIdx.y;
    uint32_t count = op.route.picks, first_tile = blockIdx.x * deal.outputs;
    uint32_t outputs = min(deal.outputs, op.down.tiles - first_tile);
    Matvec product(op.hidden, deal, room, count * outputs, 1);
    const Pick *picks = find_picks(op, row);
    if (threadIdx.x < count * outputs)
        product.set_tile(threadIdx.x, find_record(op, picks[threadIdx.x % count].id), op.down,
                         first_tile + threadIdx.x / count, threadIdx.x % count);
    product.start();
    await_inputs();
    if (op.routes_itself && blockIdx.x == 0 && threadIdx.x < count)
        op.route.out[row * count + threadIdx.x] = picks[threadIdx.x];

    uint32_t column = first_tile * TILE_ROWS + threadIdx.x;
    bool finishes = threadIdx.x < outputs * TILE_ROWS && column < op.sink.width;
    if (finishes) prefetch_terms(op.sink, row, column);
    product.load_operand(room, row * count, count);
    product.multiply<1>();
    if (!finishes) return;

    SinkTerms terms = read_terms(op.sink, row, column);
    float sum = 0;
    for (uint32_t pick = 0, index = threadIdx.x / TILE_ROWS * count; pick < count; pick++, index++) {
        float *kept = op.outputs + (row * count + pick) * op.sink.width + column;
        float y = product.tiles[index].count ? *kept = product.result(index, 0, column % TILE_ROWS) : *kept;
        sum = fmaf(picks[pick].weight, y, sum);
    }
    write_sink(op.sink, row, column, sum, terms, false);
}

/* Spreads `tiles` output tiles over `blocks` blocks or more, where each output takes `per_output` tiles. */
static Deal deal_outputs(Deal deal, uint32_t tiles, uint32_t per_output, uint32_t blocks) {
    enum { MOST_TILES = 32 };
    deal.outputs = MAX(MIN(parts_of(tiles, MAX(blocks, 1)), MOST_TILES / per_output), 1);
    deal.blocks = parts_of(tiles, deal.outputs);
    return deal;
}

void launch_experts_decode(Gpu *gpu, const Experts *op, Rows rows) {
    uint32_t picks = op->route.picks;
    mark_used(gpu, KERNEL_EXPERTS, op->up.format);
    Deal deal = deal_warps(gpu, op->up, op->gate);
    deal = deal_outputs(deal, op->up.tiles, 2, gpu->processors / picks);
    Room room = plan_room(gpu, deal.warps * 2 * deal.slot_bytes, 2 * deal.outputs, 1, 1, op->source);
    if (room.staged) launch_stage_decode(gpu, &op->source, rows);
    launch<experts_up>(gpu, dim3(picks * deal.blocks, rows.count), MATVEC_THREADS, room.bytes, *op, deal,
                       room, rows.first);

    deal = deal_outputs(deal_warps(gpu, op->down, op->down), op->down.tiles, picks, gpu->processors);
    room = plan_room(gpu, deal.warps * 2 * deal.slot_bytes, picks * deal.outputs, 1, picks, op->hidden);
    if (room.staged) launch_stage_decode(gpu, &op->hidden, {rows.first * picks, rows.count * picks});
    launch<experts_down>(gpu, dim3(deal.blocks, rows.count), MATVEC_THREADS, room.bytes, *op, deal, room,
                         rows.first);
}
