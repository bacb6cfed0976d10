#include "device/webgpu/webgpu.h"

Bound bind_buffer(const WebGpu *g, Binding binding, uint64_t bytes) {
    ShimBuffer *buffers[BINDINGS];
    memcpy((void *)buffers, (const void *)g->shared, sizeof buffers);
    buffers[binding] = shim_buffer((uint32_t)MAX(bytes, sizeof(uint32_t)));
    return (Bound){buffers[binding], shim_group(buffers)};
}

void unbind(Bound bound) {
    shim_release(bound.buffer, NULL, bound.group);
}

void queue_flush(WebGpu *g) {
    if (g->queued) shim_run(g->queue, g->queued);
    g->queued = 0;
}

static void queue_dispatch(WebGpu *g, uint32_t number, ShimGroup *group, uint32_t turn, uint32_t height) {
    const Launch *launch = &g->compiled.launches.items[number];
    ShimPipeline **pipeline = &g->pipelines[launch->shader];
    if (!height || g->broken) return;
    if (!*pipeline)
        g->broken = !(*pipeline = shim_pipeline(g->compiled.shaders.items[launch->shader].source));
    if (g->broken) return;
    uint32_t depth = launch->reach == REACH_PARTS ? g->counts.parts : launch->depth;
    g->queue[g->queued++] = (Dispatch){*pipeline, group, number, turn, {launch->columns, height, depth}};
    if (g->queued == QUEUED_DISPATCHES) queue_flush(g);
}

static uint32_t height_of(const WebGpu *g, const Launch *launch) {
    const Counts *counts = &g->counts;
    uint32_t decode = counts->rows[launch->selected][0], all = counts->rows[launch->selected][1];
    if (g->step->kind == STEP_REPLAY) return launch->reach == REACH_SEQUENCES;
    switch (launch->reach) {
    case REACH_ROWS: return all;
    case REACH_DECODE_ROWS: return decode;
    case REACH_PREFILL_ROWS: return all - decode;
    case REACH_PREFILL: return decode < all;
    case REACH_PREFILL_RUNS: return (uint32_t)ceil_div(all - decode, GEMM_SIDE);
    case REACH_EXPERT_RUNS:
        return most_expert_runs(g->program->banks[launch->bank].count,
                                (all - decode) * g->compiled.banks[launch->bank].picks);
    case REACH_TILES: return counts->tiles;
    case REACH_PREFILL_TILES: return counts->prefill_tiles;
    case REACH_SEQUENCES: return g->step->sequence_count;
    case REACH_LOGGED_ROWS: return counts->logged_rows;
    default: return 0;
    }
}

void queue_launch(WebGpu *g, uint32_t number, ShimGroup *group, uint32_t turn) {
    const Launch *launch = &g->compiled.launches.items[number];
    uint32_t decode = launch->reach == REACH_PARTS && g->step->kind != STEP_REPLAY ? g->counts.rows[0][0] : 0;
    queue_dispatch(g, number, group, turn, height_of(g, launch));
    for (uint32_t row = 0; row < decode; row += DECODE_TILE)
        for (uint32_t half = 0; half < 2; half++)
            queue_dispatch(g, number + half, group, row / DECODE_TILE, MIN(decode - row, DECODE_TILE));
}
