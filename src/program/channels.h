/* Shares out the hidden channels of networks and experts. The parts' outputs add up to the whole's. */
#pragma once

#include "program/builder.h"

typedef struct Portion {
    uint32_t index, count;
    uint32_t block; /* channels that stay together, because they share a scale where they are read */
} Portion;

static inline uint32_t portion_start(Portion portion, uint32_t channels) {
    return (uint32_t)((uint64_t)channels / portion.block * portion.index / portion.count) * portion.block;
}

static inline uint32_t portion_size(Portion portion, uint32_t channels) {
    uint32_t start = portion_start(portion, channels);
    portion.index++;
    return portion_start(portion, channels) - start;
}

/* The output head and a drafter stay whole. */
static inline bool op_has_channels(const Program *program, const Op *op) {
    return op->layer + 1 < program->layers && (op->kind == OP_EXPERTS || program->values[op->out].channels);
}

/* Gives each value that is to be divided its block. A refusal names the numbers of parts that would do. */
bool channels_find(const Program *program, uint32_t parts, uint32_t *blocks, Error *error);

/* A projection to channels, one from them, and a bank, which has both. */
ProjectOp channels_written(Builder *builder, ProjectOp op, Portion portion);
ProjectOp channels_read(Builder *builder, ProjectOp op, Portion portion);
ExpertBank channels_of_bank(Builder *builder, ExpertBank bank, Portion portion);
