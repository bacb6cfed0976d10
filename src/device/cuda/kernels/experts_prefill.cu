/* Routed experts in prefill: the entries are sorted by expert, and each group of them is one run of a
 * product. An entry's bits do not depend on its place in the order, which atomics decide. */
#include "device/cuda/kernels/experts.cuh"
#include "device/cuda/kernels/gemm.cuh"

enum { SORT_THREADS = 1024, SHARED_COUNTERS = 4096, COMBINE_THREADS = 256 };

static uint32_t most_groups(uint32_t experts, uint64_t entries, uint32_t tokens) {
    return (uint32_t)(entries / tokens + MIN(experts, entries));
}

/* The groups, the order, and a counter for each expert. */
uint64_t expert_groups_bytes(uint32_t experts, uint64_t entries) {
    return most_groups(experts, entries, NARROW_TOKENS) * sizeof(ExpertGroup) +
           (entries + experts) * sizeof(uint32_t);
}

/* A counting sort in one block. */
static __global__ void __launch_bounds__(SORT_THREADS)
    sort_entries(const Pick *picks, Rows entries, uint32_t experts, uint32_t tokens, ExpertGroup *groups,
                 uint32_t group_count, uint32_t *order) {
    __shared__ uint32_t shared_counters[SHARED_COUNTERS];
    uint32_t *counters = experts <= SHARED_COUNTERS ? shared_counters : order + entries.count;
    await_inputs();
    for (uint32_t i = threadIdx.x; i < experts; i += SORT_THREADS) counters[i] = 0;
    for (uint32_t i = threadIdx.x; i < group_count; i += SORT_THREADS) groups[i] = {};
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < entries.count; i += SORT_THREADS)
        atomicAdd(counters + picks[entries.first + i].id, 1);
    __syncthreads();
    for (uint32_t base = 0, entries_before = 0, groups_before = 0; threadIdx.x < WARP && base < experts;
         base += WARP) {
        uint32_t expert = base + threadIdx.x, count = expert < experts ? counters[expert] : 0;
        uint32_t own_groups = parts_of(count, tokens);
        uint32_t end = entries_before + sum_up_to_lane(count),
                 group_end = groups_before + sum_up_to_lane(own_groups);
        if (expert < experts) counters[expert] = end - count;
        for (uint32_t i = 0; i < own_groups; i++)
            groups[group_end - own_groups + i] = {
                expert, {end - count + i * tokens, min(count - i * tokens, tokens)}};
        entries_before = __shfl_sync(ALL_LANES, end, WARP - 1);
        groups_before = __shfl_sync(ALL_LANES, group_end, WARP - 1);
    }
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < entries.count; i += SORT_THREADS)
        order[atomicAdd(counters + picks[entries.first + i].id, 1)] = entries.first + i;
}

static __global__ void combine_experts(ARGUMENT Experts op, uint32_t first_row) {
    size_t row = first_row + blockIdx.x, entry = row * op.route.picks;
    uint32_t column = blockIdx.y * COMBINE_THREADS + threadIdx.x;
    await_inputs();
    if (column >= op.sink.width) return;
    SinkTerms<float> terms = read_terms(op.sink, row, column);
    float sum = 0;
#pragma unroll 8
    for (size_t at = entry; at < entry + op.route.picks; at++) {
        Pick pick = op.route.out[at];
        float y = op.outputs[at * op.sink.width + column];
        sum = fmaf(pick.weight, with_terms(op.down_terms, op.down, pick.id, column, y), sum);
    }
    write_sink(op.sink, row, column, sum, terms, false);
}

/* `up` and `gate` have a row for each entry. */
static __global__ void finish_hidden(ARGUMENT Experts op, const float *up, const float *gate,
                                     uint32_t first_entry) {
    size_t entry = first_entry + blockIdx.x;
    uint32_t column = blockIdx.y * COMBINE_THREADS + threadIdx.x;
    size_t at = entry * op.hidden.width + column;
    await_inputs();
    if (column >= op.hidden.width) return;
    const_cast<float *>(op.hidden.x)[at] =
        hidden_value(op, op.route.out[entry].id, column, up[at], op.gate.outputs ? gate[at] : 0);
}

static Sink plain_sink(float *out, uint32_t width) {
    Sink sink = {out};
    sink.width = width;
    return sink;
}

static void launch_hidden(Gpu *gpu, const Experts *op, Gemm gemm, Rows entries) {
    uint32_t width = op->hidden.width;
    if (!op->raw) {
        gemm.sink = plain_sink(const_cast<float *>(op->hidden.x), width);
        gemm.sink.activation = op->op.activation;
        return launch_gemm(gpu, &gemm);
    }
    float *up = op->raw, *gate = up + (size_t)(entries.first + entries.count) * width;
    gemm.gate = {}, gemm.sink = plain_sink(up, width);
    launch_gemm(gpu, &gemm);
    gemm.matrix = op->gate, gemm.sink = plain_sink(gate, width);
    if (op->gate.outputs) launch_gemm(gpu, &gemm);
    launch<finish_hidden>(gpu, dim3(entries.count, parts_of(width, COMBINE_THREADS)), COMBINE_THREADS, 0, *op,
                          up, gate, entries.first);
}

void launch_experts_prefill(Gpu *gpu, const Experts *op, Rows rows) {
    uint32_t experts = op->route.width, picks = op->route.picks;
    Rows entries = {rows.first * picks, rows.count * picks};
    Gemm gemm = {op->pool, op->up, op->gate, op->source.operand, op->source.stride};
    bool common = format_is_common(op->gate.format) && format_is_common(op->up.format) &&
                  format_is_common(op->down.format);
    gemm.tokens = common && entries.count / experts <= 3 * NARROW_TOKENS / 2 ? NARROW_TOKENS : WIDE_TOKENS;
    gemm.group_count = most_groups(experts, entries.count, gemm.tokens);
    ExpertGroup *groups = (ExpertGroup *)op->groups;
    uint32_t *order = (uint32_t *)(groups + gemm.group_count);
    launch<sort_entries>(gpu, 1, SORT_THREADS, 0, op->route.out, entries, experts, gemm.tokens, groups,
                         gemm.group_count, order);
    gemm.groups = groups, gemm.order = order, gemm.table = op->table, gemm.entries_per_row = picks;
    launch_stage_prefill(gpu, &op->source, rows);
    launch_hidden(gpu, op, gemm, entries);

    gemm.matrix = op->down, gemm.gate = {}, gemm.entries_per_row = 1;
    gemm.operand = op->hidden.operand, gemm.stride = op->hidden.stride;
    gemm.sink = plain_sink(op->outputs, op->sink.width);
    launch_stage_prefill(gpu, &op->hidden, entries);
    launch_gemm(gpu, &gemm);
    launch<combine_experts>(gpu, dim3(rows.count, parts_of(op->sink.width, COMBINE_THREADS)), COMBINE_THREADS,
                            0, *op, rows.first);
}
