/* The core of every decode product: a block multiplies a few runs of weight tiles by up to DECODE_TILE rows.
 *
 * A run is consecutive tiles of one matrix, and is dealt to some of the warps in equal consecutive shares of
 * its units. Each warp streams its share through two slots of shared memory, and leaves a partial sum for
 * each tile that it touches. Streaming starts before the inputs exist, which is what hides the gap between
 * two kernels.
 *
 * The shares depend on the matrices and the card only, and a row is one column of every tensor-core step. So
 * a row's bits are the same in any company. */
#pragma once

#include "device/cuda/kernels/product.cuh"
#include "device/cuda/kernels/ring.cuh"

enum {
    MATVEC_WARPS = 16,
    MATVEC_THREADS = MATVEC_WARPS * WARP,
    MMA_ROWS = 8,                /* input rows in one tensor-core step */
    STATIC_BYTES = 10 << 10,     /* the most shared memory that a block takes besides its Room */
    MOST_BLOCK_TILES = MAX_PICKS /* in all its runs */
};

/* How the blocks of one product divide it. */
struct Deal {
    uint32_t blocks;
    uint32_t runs, tiles; /* of a block, and of a run */
    uint32_t run_warps;
    uint32_t warps; /* a multiple of those; with too few for all the runs, they take several in turn */
    uint32_t slot_bytes;
};

/* How a launch uses dynamic shared memory: slots from 0, then these. */
struct Room {
    uint32_t sums, operand, bytes;
    bool staged;     /* an earlier kernel has made the operand */
    bool local;      /* the operand lies in shared memory */
    uint32_t blocks; /* along the grid's first axis that have work */
    bool lean;       /* as Matvec has it */
    bool hands_over; /* the next kernel may start at once */
    bool engine;     /* the copy engine brings the weights */
};

/* Leaves the blocks and tiles to the caller. A large card keeps room for two kernels side by side. */
static inline Deal deal_warps(const Gpu *gpu, uint32_t runs, uint32_t slot_bytes) {
    uint32_t room = (gpu->shared_bytes >= 160 << 10 ? 80 : 56) << 10;
    uint32_t warps = MIN(room / (2 * slot_bytes), MATVEC_WARPS);
    if (warps > 4) warps -= warps % 4; /* the same number on each of a processor's schedulers */
    uint32_t run_warps = MAX(warps / runs, 1);
    return {0, runs, 1, run_warps, MIN(warps, runs * run_warps), slot_bytes};
}

/* Of one run. Partial sum tile + warp is unique within it, as both only rise along the run. */
SHARED_WITH_HOST uint32_t partial_sums(const Deal &deal) {
    return deal.tiles + deal.run_warps - 1;
}

/* For blocks that follow any of `deals`, with `rows` rows of sums and an operand of `operand_rows` rows. */
static inline Room plan_room(const Gpu *gpu, const Deal *deals, uint32_t deal_count, uint32_t rows,
                             uint32_t operand_rows, const Source &source) {
    enum { MOST_UNITS_STAGED_IN_PLACE = 6 * MATVEC_WARPS };
    Room room = {};
    uint32_t sums = 0;
    for (const Deal *deal = deals; deal < deals + deal_count; deal++) {
        room.sums = MAX(room.sums, deal->warps * 2 * deal->slot_bytes);
        sums = MAX(sums, deal->runs * partial_sums(*deal));
    }
    room.operand = room.sums + sums * rows * TILE_ROWS * sizeof(float);
    uint64_t with_operand = room.operand + (uint64_t)operand_rows * source.stride;
    room.local = with_operand + STATIC_BYTES <= gpu->shared_bytes;
    room.staged = !room.local || operand_rows * source.units > MOST_UNITS_STAGED_IN_PLACE;
    room.bytes = room.local ? (uint32_t)with_operand : room.operand;
    return room;
}

/* A kernel's blocks are placed while the one before it runs, and two that land on one processor take half as
 * long again. So launches alternate. One takes over half of the shared memory and has a block on every
 * processor, which leaves room for exactly one block of the next. */
template <auto kernel, typename... Arguments>
static void launch_matvec(Gpu *gpu, dim3 grid, Room room, const Arguments &...arguments) {
    bool one_wave = gpu->dependent_launch && room.lean && grid.x <= gpu->processors && grid.y == 1;
    bool follows = gpu->held_bytes && gpu->held_bytes + room.bytes + STATIC_BYTES <= gpu->shared_bytes;
    bool holds = one_wave && !follows;
    room.blocks = grid.x;
    room.hands_over = room.hands_over && one_wave && gpu->next_is_patient;
    room.engine = gpu->dependent_launch;
    if (holds) grid.x = gpu->processors, room.bytes = MAX(room.bytes, gpu->shared_bytes / 2 + 1024);
    launch<kernel>(gpu, grid, MATVEC_THREADS, room.bytes, arguments..., room);
    if (holds) gpu->held_bytes = room.bytes + STATIC_BYTES;
}

/* Finds a set for a lean kernel. */
struct SetFinder {
    bool common = true, short_blocked = true;

    void add(const Packed &matrix) {
        common = common && set_has<COMMON>(matrix.format);
        short_blocked = short_blocked && set_has<SHORT_BLOCKED>(matrix.format);
    }
};

/* Launches whichever of three kernels, one for each set, suits. */
template <auto common, auto short_blocked, auto general, typename... Arguments>
static void launch_by_set(Gpu *gpu, SetFinder set, dim3 grid, Room room, const Arguments &...arguments) {
    room.lean = room.local && (set.common || set.short_blocked);
    if (!room.lean)
        launch_matvec<general>(gpu, grid, room, arguments...);
    else if (set.common)
        launch_matvec<common>(gpu, grid, room, arguments...);
    else
        launch_matvec<short_blocked>(gpu, grid, room, arguments...);
}

/* A block without work keeps its place until the next kernel's blocks have theirs. */
DEVICE bool idles(const Room &room) {
    enum { PLACING_CYCLES = 3000 };
    start_next(room.hands_over);
    if (blockIdx.x < room.blocks) return false;
    await_inputs();
    for (long long start = clock64(); clock64() - start < PLACING_CYCLES;) __nanosleep(100);
    return true;
}

/* Makes source.operand's `rows` in the decode kernels' order. */
void launch_stage_decode(Gpu *gpu, const Source *source, Rows rows);

/* A warp turns one unit of a row into halves. Within a span, the 16-byte pieces of the four groups alternate,
 * so that the four lanes that load a row read 64 bytes in a run. */
DEVICE void stage_unit(const Source &source, uint32_t unit, const float v[LANE_INPUTS], float squares,
                       uint8_t *operand) {
    uint32_t lane = lane_id();
    Scaling scaling = scaling_for(largest_bits(v));
    uint32_t piece = lane / 16 * 16 + lane % 4 * 4 + lane / 4 % 4;
    uint8_t *halves = operand + unit * UNIT_OPERAND_BYTES + piece * 16;
    *(uint4 *)halves = to_halves(v, scaling.apply);
    if (source.remainders) *(uint4 *)(halves + source.remainders) = to_remainders(v, scaling.apply);
    if (norms_whole_row(source)) squares = lanes_sum(squares);
    if (lane == 0)
        ((UnitScale *)(operand + source.units * UNIT_OPERAND_BYTES))[unit] = {scaling.undo, squares};
}

/* The sums lack the `factors` of their weight rows. Calls `release` once all of the unit is in registers. */
template <typename F, int STEPS, typename Release>
DEVICE void multiply_unit(const uint8_t *unit, const uint8_t *const inputs[STEPS], uint32_t remainders,
                          float sums[STEPS][2][4], float factors[2], Release release) {
#pragma unroll
    for (int s = 0; s < 2; s++) {
        Span<F, F::FOLDS> span;
        span.load(unit, s);
        span.decode_scales(s);
        if (s == 1) release();
        for (int r = 0; r < 2; r++) factors[r] = span.factor(r);
#pragma unroll
        for (int j = 0; j < 8; j += 2) {
            uint4 even = span.fragment(j), odd = span.fragment(j + 1);
#pragma unroll
            for (int i = 0; i < (F::BITS == 16 ? 2 : 1) * STEPS; i++) {
                uint4 b =
                    load_as<uint4>(inputs[i % STEPS] + i / STEPS * remainders + s * 2 * SPAN_WIDTH + j * 32);
                mma(sums[i % STEPS][0], even, b.x, b.y);
                mma(sums[i % STEPS][1], odd, b.z, b.w);
            }
        }
    }
}

/* What a kernel says of each run. */
struct Run {
    const uint8_t *weights; /* where `matrix` counts its offset from; NULL skips the run */
    const Packed &matrix;
    uint32_t operand_row;
};

/* One block's product, for STEPS * MMA_ROWS rows at most. A lean one has a small SET of formats and an
 * operand in shared memory, and so takes few enough registers to share its processor. Threads call, in this
 * order: start, await_inputs, load_operand, multiply, and then result as they need. `runs` is a function from
 * a run's number to its Run. */
template <int STEPS, FormatSet SET> struct Matvec {
    const Source &source;
    const Deal &deal;
    const Room &room;
    uint32_t first_tile, tiles, rows, warp;
    const uint8_t *operand;

    /* The warp's share of its current run. */
    uint32_t run, part, unit_bytes;
    uint32_t count = 0, tile, place; /* its units, and where the first lies */
    const uint8_t *next;             /* the unit to fetch next */
    Ring ring;

    DEVICE uint8_t *shared(uint32_t offset) { return dynamic_shared() + offset; }

    DEVICE float *factors(void) {
        __shared__ float of_rows[DECODE_TILE];
        return of_rows;
    }

    /* The first and last partial sum of each tile. */
    DEVICE uchar2 *ranges(void) {
        __shared__ uchar2 of_tiles[MOST_BLOCK_TILES];
        return of_tiles;
    }

    METHOD Matvec(const Source &source, const Deal &deal, const Room &room, uint32_t block,
                  uint32_t matrix_tiles, uint32_t rows)
        : source(source), deal(deal), room(room), first_tile(block * deal.tiles),
          tiles(min(deal.tiles, matrix_tiles - first_tile)), rows(rows), warp(warp_id()),
          operand(shared(room.operand)), run(warp < deal.warps ? warp / deal.run_warps : deal.runs),
          part(warp % deal.run_warps) {}

    METHOD void start_run(Run r) {
        uint32_t length = r.matrix.planes * source.units, total = tiles * length, bytes = r.matrix.unit_bytes;
        uint32_t share = parts_of(total, deal.run_warps), first = min(part * share, total);
        unit_bytes = bytes;
        count = r.weights ? min(share, total - first) : 0;
        tile = first / length, place = first % length;
        next = r.weights + r.matrix.offset + ((size_t)first_tile * length + first) * bytes;
#pragma unroll 1
        for (uint32_t i = 0; i < 2; i++, next += bytes) ring.fetch(i, next, bytes, i < count);
    }

    template <typename Runs> METHOD void start(Runs runs) {
        ring.open(warp, deal.slot_bytes, room.engine);
        if (run < deal.runs) start_run(runs(run));
    }

    /* Brings the share's units from `first` up to `end` as far as L2. */
    METHOD void look_ahead(uint32_t first, uint32_t end) const {
        if (count > first)
            prefetch_run(next + (first - 2) * unit_bytes, (min(count, end) - first) * unit_bytes);
    }

    /* The time goes in waiting for loads. So a warp reads several units at once, where no norm or gate takes
     * the registers. */
    METHOD void stage_rows(size_t first_row, uint32_t row_count) const {
        enum { BATCH = 3 };
        bool plain = !source.norm.weight && !source.gate;
        uint32_t total = row_count * source.units, held = 0;
        float v[BATCH][LANE_INPUTS];
        auto row_of = [&](uint32_t at) { return row_count == 1 ? 0 : at / source.units; };

#pragma unroll 1
        for (uint32_t at = warp; at < total; at += MATVEC_WARPS) {
            uint32_t row = row_of(at), unit = at - row * source.units;
            float squares = 0;
            if (!plain) {
                squares = read_unit(source, first_row + row, unit, v[0]);
                memset(v[1], 0, sizeof v - sizeof v[0]);
            } else if (held++ % BATCH == 0) {
#pragma unroll
                for (uint32_t i = 0, own = at; i < BATCH; i++, own += MATVEC_WARPS)
                    if (own < total)
                        load_unit(source, first_row + row_of(own), own - row_of(own) * source.units, v[i]);
            }
            stage_unit(source, unit, v[0], squares, shared(room.operand) + row * source.stride);
#pragma unroll
            for (int i = 1; i < BATCH; i++) memcpy(v[i - 1], v[i], sizeof v[i]);
        }
    }

    METHOD void load_operand(size_t first_row, uint32_t row_count) {
        uint8_t *local = shared(room.operand);
        const uint8_t *staged = source.operand + first_row * source.stride;
        if (!room.staged) {
            stage_rows(first_row, row_count);
        } else if (SET != PACKED || room.local) {
#pragma unroll 1
            for (uint32_t at = threadIdx.x * 16; at < row_count * source.stride; at += MATVEC_THREADS * 16)
                copy_async(shared_address(local + at), staged + at);
            commit_copies();
            await_copies<0>();
        } else {
            operand = staged;
        }
        __syncthreads();
    }

    METHOD const UnitScale *unit_scales(uint32_t row) const {
        return (const UnitScale *)(operand + (row * source.stride + source.units * UNIT_OPERAND_BYTES));
    }

    METHOD float *partial_sum(uint32_t index, uint32_t row) const {
        return (float *)shared(room.sums) + (index * rows + row) * TILE_ROWS;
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
                squares += unit_scales(row)[unit].squares;
            factor = norm_factor(lanes_sum(squares), source.norm);
        }
        if (lane_id() == 0) factors()[row] = factor;
    }

    /* Adds `units` units of the current tile, from operand unit `unit` on, to `sum`. */
    template <typename F>
    METHOD void multiply_units(uint32_t operand_row, uint32_t unit, uint32_t units, float sum[STEPS][4]) {
        enum { BYTES = Span<F>::UNIT_BYTES };
        uint32_t g = lane_id() / 4, t = lane_id() % 4;
        const uint8_t *inputs[STEPS]; /* columns beyond the last row repeat it */
        const UnitScale *scales[2 * STEPS];
#pragma unroll
        for (int n = 0; n < STEPS; n++) {
            inputs[n] = operand + ((operand_row + min(MMA_ROWS * n + g, rows - 1)) * source.stride +
                                   unit * UNIT_OPERAND_BYTES + t * 16);
            for (int c = 0; c < 2; c++)
                scales[2 * n + c] = unit_scales(operand_row + min(MMA_ROWS * n + 2 * t + c, rows - 1)) + unit;
        }
#pragma unroll 1
        for (uint32_t end = count - units; count > end; count--, next += BYTES, ring.turn++) {
            float parts[STEPS][2][4] = {}, factors[2];
            multiply_unit<F, STEPS>(ring.await(), inputs, source.remainders, parts, factors, [&] {
                __syncwarp();
                ring.fetch(2, next, BYTES, count > 2);
            });
#pragma unroll
            for (int c = 0; c < 2 * STEPS; c++) {
                float scale = scales[c]++->scale;
#pragma unroll
                for (int j = c % 2; j < 4; j += 2)
                    sum[c / 2][j] =
                        fmaf(parts[c / 2][0][j] + parts[c / 2][1][j], scale * factors[j / 2], sum[c / 2][j]);
                if (c % 2) inputs[c / 2] += UNIT_OPERAND_BYTES;
            }
        }
    }

    METHOD void multiply_run(Run r) {
        uint32_t length = r.matrix.planes * source.units;
#pragma unroll 1
        for (; count > 0; tile++, place = 0) {
            uint32_t index = run * partial_sums(deal) + tile + part;
            uchar2 &range = ranges()[run * deal.tiles + tile];
            if (lane_id() == 0 && place == 0) range.x = index;
            if (lane_id() == 0 && place + count >= length) range.y = index;
            float sum[STEPS][4] = {};
#pragma unroll 1
            while (count > 0 && place < length) { /* plane by plane */
                uint32_t unit = place < source.units ? place : place - source.units;
                uint32_t units = min(count, source.units - unit);
                place += units;
                with_format<SET>(r.matrix.format, [&](auto format) {
                    multiply_units<decltype(format)>(r.operand_row, unit, units, sum);
                });
            }
#pragma unroll
            for (int j = 0; j < 4 * STEPS; j++) {
                uint32_t row = j / 4 * MMA_ROWS + lane_id() % 4 * 2 + j % 2;
                if (row < rows) partial_sum(index, row)[j / 2 % 2 * 8 + lane_id() / 4] = sum[j / 4][j % 4];
            }
        }
    }

    /* Each warp calls `done` when it has no more weights to fetch. */
    template <typename Runs, typename Done> METHOD void multiply(Runs runs, Done done) {
#pragma unroll 1
        while (run < deal.runs) {
            multiply_run(runs(run));
            if (deal.runs * deal.run_warps == deal.warps) break;
            run += deal.warps;
            if (run < deal.runs) start_run(runs(run));
        }
        done();
        find_factors();
        __syncthreads();
    }

    /* `column` counts from the start of the run. */
    METHOD float result(uint32_t of_run, uint32_t row, uint32_t column) const {
        enum { BATCH = 4 }; /* loads in flight */
        uchar2 range = ranges()[of_run * deal.tiles + column / TILE_ROWS];
        float y = 0;
#pragma unroll 1
        for (uint32_t first = range.x; first <= range.y; first += BATCH) {
#pragma unroll
            for (uint32_t index = first; index < first + BATCH; index++)
                y += index <= range.y ? partial_sum(index, row)[column % TILE_ROWS] : 0;
        }
        return y * factors()[row];
    }
};

/* A norm's weights may be cold, and would then come from DRAM after the wait. */
DEVICE void prefetch_source(const Source &source) {
    if (!source.norm.weight) return;
#pragma unroll 1
    for (uint32_t i = threadIdx.x * LANE_INPUTS; i < source.norm.group; i += MATVEC_THREADS * LANE_INPUTS)
        prefetch(source.norm.weight + i);
}
