/* Routed experts in decode. Each row has its own blocks, as a few rows seldom share an expert.
 *
 * An expert's weights cannot be fetched until it has been chosen. So every block of both kernels repeats the
 * choice, as early as the scores allow, rather than wait for a kernel that makes it once. */
#include "device/cuda/kernels/choice.cuh"
#include "device/cuda/kernels/experts.cuh"
#include "device/cuda/kernels/matvec.cuh"

static_assert((int)MAX_FUSED_SCORES <= MATVEC_THREADS, "a thread takes one score");

enum { ROWS_AT_ONCE = 2 }; /* whose blocks fit on the card together */

/* A row's picks, in shared memory. */
struct Chosen {
    Pick picks[MAX_PICKS];
    const uint8_t *records[MAX_PICKS]; /* NULL at NO_SLOT */
    const uint8_t *later[MAX_PICKS];   /* the same for the row ROWS_AT_ONCE further on, if there is one */
    float scores[MAX_FUSED_SCORES];
};

DEVICE const uint8_t *record_at(const Experts &op, uint64_t offset) {
    return offset == NO_SLOT ? NULL : op.pool + offset;
}

/* The block finds the ids and records. The scores are dealt into a hand for each warp, and nothing below the
 * best of each of `picks` hands can be picked. That leaves a few candidates, which are ranked by counting. */
DEVICE void route_block(const Experts &op, size_t row, Chosen &chosen) {
    __shared__ Key candidates[MAX_FUSED_SCORES];
    __shared__ uint32_t hand_best[MATVEC_WARPS], candidate_count;
    uint32_t id = threadIdx.x, picks = op.route.picks, rank = 0;
    bool live = id < op.route.width;
    uint64_t offset = live ? __ldcg(op.table + id) : 0;
    if (live) {
        float score = chosen.scores[id] = __ldcg(op.route.scores + row * op.route.width + id);
        rank = score_rank(merit_of(op.route.op, score, id));
    }
    uint32_t best = __reduce_max_sync(ALL_LANES, rank);
    if (lane_id() == 0) hand_best[id / WARP] = best;
    if (id == 0) candidate_count = 0;
    __syncthreads();
    uint32_t bar =
        picks > MATVEC_WARPS ? 0 : __reduce_min_sync(ALL_LANES, hand_best[min(lane_id(), picks - 1)]);
    Key key = make_key(rank, id);
    live = live && rank >= bar;
    if (live) candidates[atomicAdd(&candidate_count, 1)] = key;
    __syncthreads();
    if (!live) return;
    uint32_t place = 0, count = candidate_count;
#pragma unroll 4
    for (uint32_t i = 0; i < count; i++) place += candidates[i] > key;
    if (place < picks) chosen.picks[place].id = id, chosen.records[place] = record_at(op, offset);
}

DEVICE bool has_later_row(const Experts &op) {
    return blockIdx.y + ROWS_AT_ONCE < gridDim.y && !op.routes_itself;
}

/* May run before await_inputs, so it reads past the processor's own cache. If the block
 * routes, the weights are left out. */
DEVICE Chosen &find_picks(const Experts &op, size_t row) {
    __shared__ Chosen chosen;
    if (op.routes_itself) {
        route_block(op, row, chosen);
    } else if (threadIdx.x < op.route.picks) {
        const Pick *from = op.route.out + row * op.route.picks + threadIdx.x;
        Pick pick = chosen.picks[threadIdx.x] = {__ldcg(&from->id), __ldcg(&from->weight)};
        chosen.records[threadIdx.x] = record_at(op, __ldcg(op.table + pick.id));
    } else if (has_later_row(op) && threadIdx.x - MATVEC_THREADS / 2 < op.route.picks) {
        uint32_t pick = threadIdx.x - MATVEC_THREADS / 2;
        uint32_t id = __ldcg(&op.route.out[(row + ROWS_AT_ONCE) * op.route.picks + pick].id);
        chosen.later[pick] = record_at(op, __ldcg(op.table + id));
    }
    __syncthreads();
    return chosen;
}

/* A warp brings to L2 what the block that takes this one's place will read, so that DRAM works meanwhile. */
DEVICE void prefetch_tiles(const uint8_t *record, const Packed &matrix, uint32_t first_tile, uint32_t tiles) {
    uint32_t bytes = matrix.planes * matrix.units * matrix.unit_bytes;
    if (record && matrix.outputs)
        prefetch_run(record + matrix.offset + (size_t)first_tile * bytes, tiles * bytes);
}

/* Makes the hidden rows. The grid is every pick's blocks by the rows. */
template <FormatSet SET>
static __global__ void __launch_bounds__(MATVEC_THREADS, SET == PACKED ? 1 : 2)
    experts_up(ARGUMENT Experts op, ARGUMENT Deal deal, uint32_t first_row, ARGUMENT Room room) {
    if (idles(room)) return;
    size_t row = first_row + blockIdx.y;
    uint32_t pick = blockIdx.x / deal.blocks;
    Matvec<1, SET> product(op.source, deal, room, blockIdx.x % deal.blocks, op.up.tiles, 1);
    bool early = op.routes_itself && op.settled && !room.staged;
    if (!early) {
        if (threadIdx.x * 4 < op.route.width) prefetch(op.table + threadIdx.x * 4);
        await_inputs();
    }
    const Chosen &chosen = find_picks(op, row);
    const uint8_t *record = chosen.records[pick];
    auto runs = [&](uint32_t run) { return Run{record, run ? op.gate : op.up, 0}; };
    product.start(runs);
    if (has_later_row(op) && warp_id() >= MATVEC_WARPS - 2)
        prefetch_tiles(chosen.later[pick], warp_id() % 2 ? op.gate : op.up, product.first_tile,
                       product.tiles);
    product.load_operand(row, 1);
    if (early) await_inputs();
    if (!record) return;
    product.multiply(runs, [] {});

    uint32_t column = product.first_tile * TILE_ROWS + threadIdx.x;
    if (threadIdx.x >= product.tiles * TILE_ROWS || column >= op.hidden.width) return;
    float gate = op.gate.outputs ? product.result(1, 0, threadIdx.x) : 0;
    const_cast<float *>(op.hidden.x)[(row * op.route.picks + pick) * op.hidden.width + column] =
        hidden_value(op, chosen.picks[pick].id, column, product.result(0, 0, threadIdx.x), gate);
}

/* A block has a run for the same outputs of every pick, and so can finish their weighted sum. */
template <FormatSet SET>
static __global__ void __launch_bounds__(MATVEC_THREADS, SET == PACKED ? 1 : 2)
    experts_down(ARGUMENT Experts op, ARGUMENT Deal deal, uint32_t first_row, ARGUMENT Room room) {
    if (idles(room)) return;
    size_t row = first_row + blockIdx.y;
    uint32_t count = op.route.picks;
    Matvec<1, SET> product(op.hidden, deal, room, blockIdx.x, op.down.tiles, 1);
    Chosen &chosen = find_picks(op, row);
    const Pick *picks = chosen.picks;
    auto runs = [&](uint32_t run) { return Run{chosen.records[run], op.down, run}; };
    product.start(runs);
    if (has_later_row(op) && warp_id() < count)
        prefetch_tiles(chosen.later[warp_id()], op.down, product.first_tile, product.tiles);
    if (op.routes_itself && warp_id() == 0)
        weigh_picks(op.route, chosen.scores, chosen.scores[picks[0].id], chosen.picks);
    await_inputs();

    uint32_t first_column = product.first_tile * TILE_ROWS;
    uint32_t columns = min(product.tiles * TILE_ROWS, op.sink.width - first_column);
    if (threadIdx.x < columns) prefetch_terms(op.sink, row, first_column + threadIdx.x);
    product.load_operand(row * count, count);
    product.multiply(runs, [] {});

    /* The slots are free by now, and take each pick's outputs. */
    float *outputs = (float *)product.shared(0);
    SinkTerms<float> terms = {};
    if (threadIdx.x < columns) terms = read_terms(op.sink, row, first_column + threadIdx.x);
#pragma unroll 1
    for (uint32_t pick = warp_id(); pick < count; pick += MATVEC_WARPS) {
#pragma unroll 1
        for (uint32_t column = lane_id(); column < columns; column += WARP) {
            float *kept = op.outputs + (row * count + pick) * op.sink.width + first_column + column;
            float y = chosen.records[pick] ? *kept = product.result(pick, 0, column) : *kept;
            outputs[pick * columns + column] =
                with_terms(op.down_terms, op.down, picks[pick].id, first_column + column, y);
        }
    }
    __syncthreads();
    if (op.routes_itself && blockIdx.x == 0 && threadIdx.x < count)
        op.route.out[row * count + threadIdx.x] = picks[threadIdx.x];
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

template <auto... kernels>
static void launch_half(Gpu *gpu, const Experts *op, const Source &source, const Deal &deal, dim3 grid,
                        Rows rows, uint32_t operand_rows, SetFinder set) {
    Room room = plan_room(gpu, &deal, 1, 1, operand_rows, source);

    if (room.staged)
        launch_stage_decode(gpu, &source, {rows.first * operand_rows, rows.count * operand_rows});
    launch_by_set<kernels...>(gpu, set, grid, room, *op, deal, rows.first);
}

void launch_experts_up(Gpu *gpu, const Experts *op, Rows rows) {
    uint32_t picks = op->route.picks;
    mark_used(gpu, KERNEL_EXPERTS, op->up.format);
    Deal up =
        deal_tiles(deal_warps(gpu, op->gate.outputs ? 2 : 1, MAX(op->up.unit_bytes, op->gate.unit_bytes)),
                   op->up, gpu->processors / picks);
    SetFinder set;
    set.add(op->up), set.add(op->gate);
    launch_half<experts_up<COMMON>, experts_up<SHORT_BLOCKED>, experts_up<PACKED>>(
        gpu, op, op->source, up, dim3(up.blocks * picks, rows.count), rows, 1, set);
}

void launch_experts_down(Gpu *gpu, const Experts *op, Rows rows) {
    uint32_t picks = op->route.picks;
    Deal down = deal_tiles(deal_warps(gpu, picks, op->down.unit_bytes), op->down, gpu->processors);
    SetFinder set;
    set.add(op->down);
    launch_half<experts_down<COMMON>, experts_down<SHORT_BLOCKED>, experts_down<PACKED>>(
        gpu, op, op->hidden, down, dim3(down.blocks, rows.count), rows, picks, set);
}
