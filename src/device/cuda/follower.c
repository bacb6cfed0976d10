#include "device/cuda/follower.h"

#include <string.h>

#include "device/cuda/status.h"

static size_t most_rows(const DeviceConfig *config) {
    return MIN(config->max_sequences, DECODE_TILE);
}

uint64_t follower_bytes(const Program *program, const DeviceConfig *config) {
    const Op *top = program_top(program);
    if (!top) return 0;
    return most_rows(config) * (sizeof(Draw) + sizeof(int32_t) + value_row_bytes(program, top->out) +
                                2 * value_row_bytes(program, top->in[0]));
}

bool follower_open(Follower *f, const Program *program, const DeviceConfig *config, const Compiled *compiled,
                   Error *error) {
    const Op *top = program_top(program);
    size_t rows = most_rows(config);
    if (!top) return true;
    if (!cuda_allocate_pinned(&f->pinned, follower_bytes(program, config), "results", error)) return false;
    Follow *op = &f->op;
    f->candidates = top->out;
    *op = (Follow){.candidates = compiled->values[top->out],
                   .logits = compiled->values[top->in[0]],
                   .count = value_width(program, top->out),
                   .width = value_width(program, top->in[0]),
                   .draws = (Draw *)f->pinned};
    op->earlier_picks = (Pick *)(op->draws + rows);
    op->earlier_logits = (float *)(op->earlier_picks + rows * op->count);
    op->uses = (uint32_t *)(op->earlier_logits + rows * op->width);
    op->tokens = (int32_t *)(op->uses + rows * op->width);
    size_t bytes = rows * spread_scratch_bytes(op->width);
    if (!cuda_allocate(&op->scratch, bytes + rows * sizeof *op->spread_tokens, "sampling", error))
        return false;
    op->spread_tokens = (int32_t *)(op->scratch + bytes);
    return true;
}

void follower_close(Follower *f) {
    cudaFreeHost(f->pinned);
    cudaFree(f->op.scratch);
}

void follower_launch(Follower *f, Batcher *batcher, const Draw *draws, Gpu *gpu) {
    Follow *op = &f->op;
    uint32_t rows = batcher->batch.split.total;
    for (size_t i = 0; i < rows; i++) {
        op->draws[i] = draws[i];
        if (draws[i].uses)
            memcpy(op->uses + i * op->width, draws[i].uses, draws[i].vocabulary * sizeof *op->uses);
    }
    op->sent = (const uint32_t *)batcher->pinned;
    op->batch = (uint32_t *)batcher->on_gpu;
    op->words = batcher->bytes / sizeof *op->sent;
    launch_follow(gpu, op, rows);
    gpu_note(gpu, cudaEventRecord(batcher->sent, gpu->stream));
}

void follower_read(const Follower *f, ValueId value, uint32_t row, void *out) {
    const Follow *op = &f->op;
    if (value == f->candidates)
        memcpy(out, op->earlier_picks + (size_t)row * op->count, op->count * sizeof(Pick));
    else
        memcpy(out, op->earlier_logits + (size_t)row * op->width, op->width * sizeof(float));
}
