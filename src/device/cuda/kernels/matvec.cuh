/* The core of every decode product: a block multiplies a short list of weight tiles by up to DECODE_TILE
 * rows.
 *
 * The tiles' units are dealt to the warps in equal consecutive shares. Each warp streams its share through
 * two slots of shared memory, and leaves a partial sum for each tile that it touches. Streaming starts before
 * the inputs exist, which is what hides the gap between two kernels.
 *
 * The shares depend on the matrices and the card only, and a row is one column of every tensor-core step. So
 * a row's bits are the same in any company. */
#pragma once

#include "device/cuda/kernels/product.cuh"

enum {
    MATVEC_WARPS = 16,
    MATVEC_THREADS = MATVEC_WARPS * WARP,
    MMA_ROWS = 8, /* input rows in one tensor-core step */
    MAX_BLOCK_TILES = MAX_PICKS
};

struct __align__(16) Tile {
    const uint8_t *units;
    uint32_t count;   /* of them; the rest of the block's `length` is skipped */
    uint32_t operand; /* byte offset of its inputs in the block's operand */
    uint32_t unit_bytes;
    Format format;
    uint32_t first_warp, last_warp; /* of those that share it */
};

/* How a launch uses dynamic shared memory: slots from 0, then these. */
struct Room {
    uint32_t sums, operand, bytes;
    bool staged; /* an earlier kernel has made the operand */
    bool local;  /* the operand lies in shared memory */
};

/* How the blocks that multiply one matrix, or one pair, divide it. */
struct Deal {
    uint32_t outputs; /* tiles of outputs a block */
    uint32_t blocks, warps, slot_bytes;
    uint32_t length; /* units in the longest tile */
};

/* Large cards have room for two kernels side by side. */
static inline Deal deal_warps(const Gpu *gpu, const Packed &matrix, const Packed &partner) {
    uint32_t slot_bytes = MAX(matrix.unit_bytes, partner.unit_bytes);
    uint32_t room = (gpu->shared_bytes >= 160 << 10 ? 80 : 56) << 10;
    uint32_t warps = MIN(room / (2 * slot_bytes), MATVEC_WARPS);
    return {1, 0, warps > 4 ? warps / 4 * 4 : warps, slot_bytes,
            matrix.units * MAX(matrix.planes, partner.planes)};
}

/* For blocks of `tiles` tiles, `rows` rows of sums, and an operand of `operand_rows` rows. */
static inline Room plan_room(const Gpu *gpu, uint32_t slots_bytes, uint32_t tiles, uint32_t rows,
                             uint32_t operand_rows, const Source &source) {
    enum { STATIC_BYTES = 7 << 10, MOST_UNITS_STAGED_IN_PLACE = 6 * MATVEC_WARPS };
    Room room = {slots_bytes};
    room.operand = room.sums + (tiles + MATVEC_WARPS - 1) * rows * TILE_ROWS * sizeof(float);
    uint64_t with_operand = room.operand + (uint64_t)operand_rows * source.stride;
    room.local = with_operand + STATIC_BYTES <= gpu->shared_bytes;
    room.staged = !room.local || operand_rows * source.units > MOST_UNITS_STAGED_IN_PLACE;
    room.bytes = room.local ? (uint32_t)with_operand : room.operand;
    return room;
}

/* Makes source.operand's `rows` in the decode kernels' order. */
void launch_stage_decode(Gpu *gpu, const Source *source, Rows rows);

/* A warp turns one unit of a row into halves. Within a span, the 16-byte pieces of the four groups alternate,
 * so that the four lanes that load a row read 64 bytes in a run. */
DEVICE void stage_unit(const Source &source, size_t row, uint32_t unit, uint8_t *operand) {
    float v[LANE_INPUTS];
    uint32_t lane = lane_id();
    float squares = read_source(source, row, unit, v);
    Scaling scaling = scaling_for(largest_bits(v));
    uint32_t piece = lane / 16 * 16 + lane % 4 * 4 + lane / 4 % 4;
    uint8_t *halves = operand + unit * UNIT_OPERAND_BYTES + piece * 16;
    *(uint4 *)halves = to_halves(v, scaling.apply);
    if (source.remainders) *(uint4 *)(halves + source.remainders) = to_remainders(v, scaling.apply);
    if (norms_whole_row(source)) squares = lanes_sum(squares);
    if (lane == 0)
        ((UnitScale *)(operand + source.units * UNIT_OPERAND_BYTES))[unit] = {scaling.undo, squares};
}

template <typename F, int STEPS>
DEVICE void multiply_unit(const uint8_t *unit, const uint8_t *const inputs[STEPS], uint32_t remainders,
                          float sums[STEPS][2][4]) {
#pragma unroll
    for (int s = 0; s < 2; s++) {
        Span<F> span;
        span.load(unit, s);
        span.decode_scales(s);
#pragma unroll
        for (int j = 0; j < 8; j += 2) {
            uint4 even = span.fragment(j), odd = span.fragment(j + 1);
#pragma unroll
            for (int n = 0; n < STEPS; n++) {
#pragma unroll
                for (int part = 0; part < (F::BITS == 16 ? 2 : 1); part++) {
                    uint4 b = load_as<uint4>(inputs[n] + part * remainders + s * 2 * SPAN_WIDTH + j * 32);
                    mma(sums[n][0], even, b.x, b.y);
                    mma(sums[n][1], odd, b.z, b.w);
                }
            }
        }
    }
}

/* One block's product. Its threads call, in this order: set_tile for each tile, start, await_inputs,
 * load_operand, multiply, and then result as they need. */
struct Matvec {
    const Source &source;
    Tile *tiles; /* in shared memory, as is `factors` */
    float *factors;
    uint32_t length, total, share, slot_bytes, rows, warp;
    uint32_t next_tile, next_unit; /* for this warp to fetch */
    uint8_t *slots;
    float *sums; /* [tile + warp][row][TILE_ROWS]; no two partial sums have the same tile + warp */
    const uint8_t *operand;

    METHOD Matvec(const Source &inputs, const Deal &deal, const Room &room, uint32_t tile_count,
                  uint32_t row_count)
        : source(inputs) {
        extern __shared__ uint4 dynamic[];
        __shared__ Tile tile_list[MAX_BLOCK_TILES];
        __shared__ float row_factors[DECODE_TILE];
        tiles = tile_list, factors = row_factors;
        length = deal.length, total = tile_count * length, share = parts_of(total, deal.warps);
        slot_bytes = deal.slot_bytes, rows = row_count;
        warp = warp_id();
        slots = (uint8_t *)dynamic + warp * 2 * slot_bytes;
        sums = (float *)((uint8_t *)dynamic + room.sums);
        operand = (uint8_t *)dynamic + room.operand;
    }

    /* Entry i of the list is tile `tile` of the matrix that lies in `weights`. NULL skips it. */
    METHOD void set_tile(uint32_t i, const uint8_t *weights, const Packed &matrix, uint32_t tile,
                         uint32_t operand_row = 0) {
        uint32_t count = matrix.planes * matrix.units;
        tiles[i] = {weights + matrix.offset + (size_t)tile * count * matrix.unit_bytes,
                    weights ? count : 0,
                    operand_row * source.stride,
                    matrix.unit_bytes,
                    matrix.format,
                    i * length / share,
                    ((i + 1) * length - 1) / share};
    }

    METHOD uint32_t own_units(void) const { return min(share, total - min(total, warp * share)); }

    /* Starts the copy of the warp's unit i, if it has that many. */
    METHOD void fetch(uint32_t i) {
        if (i < own_units()) {
            const Tile &tile = tiles[next_tile];
            const uint8_t *from = tile.units + (next_unit * tile.unit_bytes + lane_id() * 16);
            uint32_t to = shared_address(slots + i % 2 * slot_bytes) + lane_id() * 16;
            int left = next_unit < tile.count ? (int)(tile.unit_bytes - lane_id() * 16) : 0;
#pragma unroll 1
            for (; left > 0; left -= 7 * 512, to += 7 * 512, from += 7 * 512) {
#pragma unroll
                for (int at = 0; at < 7 * 512; at += 512)
                    if (at < left) copy_async(to + at, from + at);
            }
            if (++next_unit == length) next_unit = 0, next_tile++;
        }
        commit_copies();
    }

    METHOD void start(void) {
        next_tile = warp * share / length, next_unit = warp * share % length;
        __syncthreads();
        fetch(0);
        fetch(1);
    }

    METHOD void load_operand(const Room &room, size_t first_row, uint32_t count) {
        uint8_t *local = const_cast<uint8_t *>(operand);
        const uint8_t *staged = source.operand + first_row * source.stride;
        if (!room.staged) {
#pragma unroll 1
            for (uint32_t row = 0, unit = warp;; unit += MATVEC_WARPS) {
                for (; unit >= source.units; unit -= source.units) row++;
                if (row >= count) break;
                stage_unit(source, first_row + row, unit, local + row * source.stride);
            }
        } else if (room.local) {
            for (uint32_t at = threadIdx.x * 16; at < count * source.stride; at += MATVEC_THREADS * 16)
                copy_async(shared_address(local + at), staged + at);
            commit_copies();
            await_copies<0>();
        } else {
            operand = staged;
        }
        __syncthreads();
    }

    METHOD const UnitScale *unit_scales(uint32_t offset) const {
        return (const UnitScale *)(operand + (offset + source.units * UNIT_OPERAND_BYTES));
    }

    /* The last warps, which have the least else to do, find the rows' norms. */
    METHOD void find_factors(void) {
        uint32_t row = MATVEC_WARPS - 1 - warp;
        if (row >= rows) return;
        float factor = 1;
        if (norms_whole_row(source)) {
            float squares = 0;
#pragma unroll 1
            for (uint32_t unit = lane_id(); unit < source.units; unit += WARP)
                squares += unit_scales(row * source.stride)[unit].squares;
            factor = norm_factor(lanes_sum(squares), source.norm);
        }
        if (lane_id() == 0) factors[row] = factor;
    }

    template <int STEPS> METHOD void multiply(void) {
        uint32_t g = lane_id() / 4, t = lane_id() % 4, count = own_units();
        uint32_t index = warp * share / length, place = warp * share % length;
        float sum[STEPS][4] = {};
#pragma unroll 1
        for (uint32_t i = 0; i < count; i++) {
            const Tile &tile = tiles[index];
            uint32_t unit = place < source.units ? place : place - source.units;
            const uint8_t *inputs[STEPS]; /* columns beyond the last row repeat it */
#pragma unroll
            for (int n = 0; n < STEPS; n++)
                inputs[n] = operand + (tile.operand + min(MMA_ROWS * n + g, rows - 1) * source.stride +
                                       unit * UNIT_OPERAND_BYTES + t * 16);
            float part[STEPS][2][4] = {};
            await_copies<1>();
            __syncwarp();
            if (place < tile.count)
                with_format<true>(tile.format, [&](auto format) {
                    multiply_unit<decltype(format), STEPS>(slots + i % 2 * slot_bytes, inputs,
                                                           source.remainders, part);
                });
            __syncwarp();
            fetch(i + 2);

#pragma unroll
            for (int c = 0; c < 2 * STEPS; c++) {
                uint32_t row = min(c / 2 * MMA_ROWS + 2 * t + c % 2, rows - 1);
                float scale = unit_scales(tile.operand + row * source.stride)[unit].scale;
#pragma unroll
                for (int j = c % 2; j < 4; j += 2)
                    sum[c / 2][j] = fmaf(part[c / 2][0][j] + part[c / 2][1][j], scale, sum[c / 2][j]);
            }
            if (++place < length && i + 1 < count) continue;
#pragma unroll
            for (int j = 0; j < 4 * STEPS; j++) {
                uint32_t row = j / 4 * MMA_ROWS + 2 * t + j % 2;
                if (row < rows)
                    sums[((index + warp) * rows + row) * TILE_ROWS + j / 2 % 2 * 8 + g] = sum[j / 4][j % 4];
                sum[j / 4][j % 4] = 0;
            }
            place = 0, index++;
        }
        find_factors();
        __syncthreads();
    }

    METHOD float result(uint32_t index, uint32_t row, uint32_t column) const {
        float y = 0;
#pragma unroll 4
        for (uint32_t w = tiles[index].first_warp; w <= tiles[index].last_warp; w++)
            y += sums[((index + w) * rows + row) * TILE_ROWS + column];
        return y * factors[row];
    }
};

/* A norm's weights are cold, and would otherwise be fetched from DRAM after the wait. */
DEVICE void prefetch_source(const Source &source) {
    if (!source.norm.weight) return;
    for (uint32_t i = threadIdx.x * LANE_INPUTS; i < source.norm.group; i += MATVEC_THREADS * LANE_INPUTS)
        prefetch(source.norm.weight + i);
}
